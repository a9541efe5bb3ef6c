"""Each glyph's identity and position, read from the DVI file with matplotlib's reader."""

import struct
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

RULE = "rule"
"""The name of a horizontal line, such as a fraction's bar."""
UPRIGHT_RULE = "vertical rule"
PIXELS_A_POINT = 300 / 72.27
# Some 20,000 glyphs. A page of that many is a loop, and not worth reading.
MAX_PAGE_BYTES = 100_000

_POST = b"\xf8"
_POSTAMBLE_HEAD = 29
_POINT = 2**16
# How a letter is spelt in each family of fonts, and the family whose other characters it shares.
_FAMILIES = {
    "cmmi": ("%s", "cmmi"),
    "cmr": (r"\mathrm{%s}", "cmr"),
    "cmsy": (r"\mathcal{%s}", "cmsy"),
    "msbm": (r"\mathbb{%s}", "msbm"),
    "msam": ("%s", "msam"),
    "cmex": ("%s", "cmex"),
    "cmbx": (r"\mathbf{%s}", "cmr"),
    "cmti": (r"\mathit{%s}", "cmr"),
    "cmss": (r"\mathsf{%s}", "cmr"),
    "cmtt": (r"\mathtt{%s}", "cmr"),
    "eufm": (r"\mathfrak{%s}", "cmr"),
    "cmmib": (r"\boldsymbol{%s}", "cmmi"),
    "cmbsy": (r"\boldsymbol{%s}", "cmsy"),
}
# matplotlib finds fonts through one helper process, which can't serve two threads.
_READER = threading.Lock()


@dataclass(frozen=True)
class Page:
    """One page of a DVI file, and what must come before it: the preamble and the fonts."""

    head: bytes = field(repr=False)
    body: bytes = field(repr=False)


class Glyph(NamedTuple):
    """A character or a rule. Lengths are TeX points from the page's origin, and `y` grows downwards."""

    name: str
    """Its LaTeX, the same at every size."""
    left: float
    right: float
    top: float
    bottom: float
    baseline: float
    size: float = 0.0
    """Of its font."""
    large: int | None = None
    """Its code in the font of large operators, delimiters and their pieces, if it comes from there."""


def split_pages(dvi: bytes) -> dict[int, Page]:
    """The pages by TeX's page number, found from the pointers that run backwards through the file."""
    post_post = len(dvi.rstrip(b"\xdf")) - 6
    post = int.from_bytes(dvi[post_post + 1 : post_post + 5], "big")
    if dvi[post : post + 1] != _POST:  # TeX was stopped.
        return {}
    head = dvi[: 15 + dvi[14]] + dvi[post + _POSTAMBLE_HEAD : post_post]
    pages: dict[int, Page] = {}
    end, (start,) = post, struct.unpack_from(">i", dvi, post + 1)
    while 0 <= start < end:
        number, previous = struct.unpack_from(">i36xi", dvi, start + 1)
        if end - start <= MAX_PAGE_BYTES:
            pages.setdefault(number, Page(head, dvi[start:end]))
        end, start = start, previous
    return pages


def read_glyphs(pages: Sequence[Page | None]) -> list[list[Glyph] | None]:
    """Each page's glyphs in TeX's order, with the rules last. None for no page, or for one that can't be read."""
    by_head: dict[bytes, dict[Page, None]] = {}
    for page in filter(None, pages):
        by_head.setdefault(page.head, {})[page] = None
    found: dict[Page, list[Glyph]] = {}
    with _READER:
        for head, group in by_head.items():
            # Reading stops at a page that uses a font of its own or `\mag`. Such a formula is set alone.
            found.update(zip(group, _read(head + b"".join(page.body for page in group) + _POST), strict=False))
    return [found.get(page) if page else None for page in pages]


def _read(dvi: bytes) -> Iterator[list[Glyph]]:
    from matplotlib.dviread import Dvi

    shapes: dict[tuple[Any, ...], tuple[str, float, float, float, int | None]] = {}
    with tempfile.NamedTemporaryFile(prefix="formula-kit-", suffix=".dvi") as file:
        file.write(dvi)
        file.flush()
        with Dvi(file.name, None) as reader:
            try:
                for page in reader:
                    glyphs = []
                    for x, y, font, code, width in page.text:
                        key = font.texname, font.size, code
                        name, height, depth, size, large = shapes.get(key) or shapes.setdefault(key, _shape(font, code))
                        left, baseline = x / _POINT, y / _POINT
                        box = left, left + width / _POINT, baseline - height, baseline + depth
                        glyphs.append(Glyph(name, *box, baseline, size, large))
                    yield glyphs + [_rule(*(length / _POINT for length in box)) for box in page.boxes]
            except (ValueError, FileNotFoundError):
                return


def _shape(font: Any, code: int) -> tuple[str, float, float, float, int | None]:
    family = font.texname.decode("latin-1").rstrip("0123456789")
    # The only accessor that matplotlib has kept from 3.9 to 3.11.
    height, depth = font._height_depth_of(code)
    if (family, code) == ("cmsy", 0):  # The minus sign claims the height of a plus, and TeX ignores that in arrows.
        height, depth = 0.3 * font.size * _POINT, -0.2 * font.size * _POINT
    return _name(family, code), height / _POINT, depth / _POINT, font.size, code if family == "cmex" else None


def _rule(x: float, y: float, height: float, width: float) -> Glyph:
    return Glyph(RULE if width >= height else UPRIGHT_RULE, x, x + width, y - height, y, y)


def _name(family: str, code: int) -> str:
    if family not in _FAMILIES or code > 127:
        return f"{family} {code}"
    spelling, like = _FAMILIES[family]
    name = _names()[like][code]
    if name == "?":
        name = chr(code)
        if name.isdigit() and like == "cmmi":
            return rf"\mathnormal{{{name}}}"
        if name.isalpha():
            return spelling % name
    return name if family == like else spelling % name


@cache
def _names() -> dict[str, list[str]]:
    _, *fonts = Path(__file__).with_name("glyph_names.txt").read_text(encoding="utf-8").split("\nfont ")
    return {family: names for family, *names in map(str.split, fonts)}
