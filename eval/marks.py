"""Where a failure's wrong symbols are in its pictures, kept small because a scorecard holds every failure's."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from formula_kit.eval.layout import Extent
from formula_kit.eval.symbols import Matching
from formula_kit.render.glyphs import PIXELS_A_POINT, Glyph

MOST_MARKS = 60
_BOX = struct.Struct("4i")


@dataclass(frozen=True, slots=True)
class Marks:
    """The marks on one picture."""

    kinds: tuple[str, ...]
    names: tuple[str, ...]
    boxes: bytes
    """Left, top, width and height in pixels. The top counts from the picture's middle."""

    def placed(self, height: int) -> list[tuple[str, str, int, int, int, int]]:
        """Each mark's kind, symbol and box, in a picture of this height."""
        rows = zip(self.kinds, self.names, _BOX.iter_unpack(self.boxes), strict=True)
        return [(kind, name, left, top + height // 2, width, tall) for kind, name, (left, top, width, tall) in rows]


def mark(matching: Matching) -> tuple[Marks, Marks]:
    """The reference's marks and the prediction's."""
    return _side(matching, 0, matching.missing), _side(matching, 1, matching.extra)


def _side(matching: Matching, side: int, unpaired: Sequence[Glyph]) -> Marks:
    marked = [("wrong", pair[side]) for pair in matching.replaced]
    marked += [("moved", pair[side]) for pair in matching.misplaced]
    marked = [*marked, *(("lone", glyph) for glyph in unpaired)][:MOST_MARKS]
    return Marks(
        tuple(kind for kind, _ in marked),
        tuple(glyph.name for _, glyph in marked),
        b"".join(_box(glyph, matching.extents[side]) for _, glyph in marked),
    )


def _box(glyph: Glyph, extent: Extent) -> bytes:
    """dvipng crops a picture to its ink above and below, so only the middle has a known place."""
    middle = (extent.top + extent.bottom) / 2
    lengths = glyph.left - extent.left, glyph.top - middle, glyph.right - glyph.left, glyph.bottom - glyph.top
    return _BOX.pack(*(round(length * PIXELS_A_POINT) for length in lengths))
