"""Cut ink into its connected marks, and describe each so that like marks have close descriptions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

THIN_CUT = 0.25
"""The ink level at which a rendering is cut: the highest that breaks no hairline of Computer Modern at 300 dpi."""
IDENTICAL = 1e-4
"""The distance between two copies of one glyph, which is rounding alone."""

_GRID = 14  # Cells a side. A letter is about 28 pixels high, and its strokes 2 wide.
_SPAN = 2.3  # The grid reaches this many standard deviations from a mark's centre.
_THINNEST = 2.2  # Pixels added to each deviation, so that a rule or a dot is not magnified into noise.
_LEAST_BLUR = 1.1  # Pixels, so that a stroke's thickness, which degradation changes most, counts for little.
_BLUR_STEPS = 20  # To a pixel of a mark's size.
_SIZE_WEIGHT = 0.9  # Puts a letter as far from its script size as from most other letters.
_SMALLEST_MASS = 2.0  # Solid pixels. The dot of a 5 pt i has 7.
_MOST_INK = 1_000_000  # Pixels. Describing one takes 80 bytes, and describing a mark 20 kB.
_MOST_DESCRIBED = 3000


@dataclass(frozen=True, eq=False)
class Marks:
    """Each array has a row for each mark."""

    centres: np.ndarray
    """As x + iy."""
    boxes: np.ndarray
    """Left, top, right and bottom."""
    spreads: np.ndarray
    """The second moments xx, xy and yy."""
    shapes: np.ndarray
    """The mark scaled onto a small grid, as a unit vector, and then the logarithms of its width and height."""
    pixels: np.ndarray
    """For each mark an array of its own, 3 × its pixels: x, y and ink."""

    def __len__(self) -> int:
        return len(self.centres)

    def take(self, rows: np.ndarray | Sequence[int]) -> "Marks":
        return Marks(*(array[rows] for array in vars(self).values()))

    def mapped(self, linear: np.ndarray) -> "Marks":
        """The marks as they would be after a 2 × 2 map."""
        if not len(self):
            return self
        pixels = np.hstack(list(self.pixels))
        pixels[:2] = linear @ pixels[:2]
        return describe(pixels, [own.shape[1] for own in self.pixels])

    @property
    def thickness(self) -> np.ndarray:
        """The smaller of the variances across and down. Dots and rules have under 3, and most letters over 10."""
        return np.minimum(self.spreads[:, 0], self.spreads[:, 2])

    @property
    def is_bar(self) -> np.ndarray:
        """Whether each is a level rule, such as a minus or a fraction's bar. Blur thickens one to a variance of 2."""
        xx, xy, yy = self.spreads.T
        return (xx > 6) & (xx > 4 * yy) & (yy * xx - xy**2 < 2.5 * xx) & (np.abs(xy) < 0.1 * xx)

    def has_roof(self, mark: int) -> bool:
        """Whether a mark ends on the right in a rule along its top, as a root's sign does."""
        (x, y, _), (left, top, right, bottom) = self.pixels[mark], self.boxes[mark]
        width = right - left
        return bool(min(width, bottom - top) > 20 and y[x > right - 1 - 0.25 * width].max() < top + 5 + 0.03 * width)


def join(parts: Iterable[Marks]) -> Marks:
    return Marks(*map(np.concatenate, zip(*(vars(marks).values() for marks in parts), strict=True)))


def rendering_marks(ink: np.ndarray, bold: bool) -> Marks:
    """The marks of `Rendering.ink`. `bold` is as it looks once its alpha is dropped."""
    return find_marks((ink > 0).view(np.uint8), 0) if bold else find_marks(ink, THIN_CUT * 255)


def find_marks(ink: np.ndarray, cut: float, linear: np.ndarray | None = None) -> Marks:
    """The marks of ink above `cut`, as they would be after the 2 × 2 map `linear`.

    What is far too much for a formula, such as a halftone, has none.
    """
    inked = ink > cut
    if np.count_nonzero(inked) > _MOST_INK:
        inked[:] = False
    count, labels = cv2.connectedComponents(inked.view(np.uint8))
    where = np.flatnonzero(inked)
    owner: np.ndarray = labels.ravel()[where] - 1
    weight = ink.ravel()[where].astype(np.float64)
    magnified = 1 if linear is None else max(np.linalg.det(linear), 1)
    heavy = np.bincount(owner, weight, count - 1) * magnified >= _SMALLEST_MASS * weight.max(initial=0)
    heavy &= np.count_nonzero(heavy) <= _MOST_DESCRIBED
    kept = heavy[owner]
    owner = (heavy.cumsum() - 1).astype(np.int16)[owner[kept]]
    order = np.argsort(owner, kind="stable")
    y, x = np.divmod(where[kept][order], ink.shape[1])
    pixels = np.stack([x, y, weight[kept][order]])
    if linear is not None:
        pixels[:2] = linear @ pixels[:2]
    return describe(pixels, np.bincount(owner).tolist())


def describe(pixels: np.ndarray, counts: Sequence[int]) -> Marks:
    """The marks whose pixels (3 × n: x, y and ink) stand one after another, with these numbers of them."""
    count = len(counts)
    if not count:
        widths = (4, 3, _GRID**2 + 2)
        boxes, spreads, shapes = (np.zeros((0, width), np.float32) for width in widths)
        return Marks(np.zeros(0, complex), boxes, spreads, shapes, np.zeros(0, object))
    ends = np.cumsum(counts)
    starts, owner = ends - counts, np.repeat(np.arange(count), counts)
    points, weight = pixels[:2], pixels[2]
    mass = np.add.reduceat(weight, starts)
    centres = np.add.reduceat(points * weight, starts, axis=1) / mass
    x, y = points - np.repeat(centres, counts, axis=1)
    spreads = np.column_stack([np.add.reduceat(weight * term, starts) / mass for term in (x * x, x * y, y * y)])
    sizes = np.sqrt(spreads[:, ::2] + _THINNEST**2)
    # Pixels are counted on a finer grid, which is then blurred down, so that a shift of a pixel changes little.
    fine = 3 * _GRID
    column, row = (
        (offset * (fine / 2 / _SPAN / sizes[:, axis])[owner] + fine / 2).clip(0, fine - 1).astype(np.intp)
        for axis, offset in enumerate((x, y))
    )
    grids = np.bincount((owner * fine + row) * fine + column, weight, count * fine**2).astype(np.float32)
    across, down = _blurs()[np.rint(sizes.T * _BLUR_STEPS).clip(0, len(_blurs()) - 1).astype(np.intp)]
    grids = (down.swapaxes(1, 2) @ grids.reshape(-1, fine, fine) @ across).reshape(-1, _GRID**2)
    grids /= np.linalg.norm(grids, axis=1, keepdims=True)
    shapes = np.hstack([grids, _SIZE_WEIGHT * np.log(sizes, dtype=np.float32)])
    corners = np.minimum.reduceat(points, starts, axis=1), np.maximum.reduceat(points, starts, axis=1) + 1
    own = np.empty(count, object)
    for mark, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        own[mark] = pixels[:, start:end]
    return Marks(centres[0] + 1j * centres[1], np.vstack(corners).T, spreads, shapes, own)


def distances(first: Marks, second: Marks, size_weight: float = 1.0) -> np.ndarray:
    """Squared distances between descriptions: first × second. Different symbols are mostly over 0.05 apart."""
    left = first.shapes.copy()
    left[:, -2:] *= size_weight
    lengths = [1 + size_weight * np.square(marks.shapes[:, -2:]).sum(axis=1) for marks in (first, second)]
    result = (-2 * left) @ second.shapes.T
    result += lengths[0][:, None]
    result += lengths[1]
    return result


@cache
def _blurs() -> np.ndarray:
    """For each size of mark, the matrix from the fine grid to the coarse one. Those over 5 pixels share the last."""
    offsets = (np.arange(3 * _GRID)[:, None] + 0.5) / 3 - (np.arange(_GRID) + 0.5)
    cells = 2 * _SPAN / _GRID * np.maximum(np.arange(5 * _BLUR_STEPS) / _BLUR_STEPS, _THINNEST)
    return np.exp(-0.5 * (offsets / np.maximum(_LEAST_BLUR / cells, 0.75)[:, None, None]) ** 2).astype(np.float32)
