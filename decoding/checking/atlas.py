"""What each symbol looks like in the competition's rendering, so that a mark in an image can be named."""

import string
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from formula_kit.decoding.checking.marks import Marks, find_marks, join
from formula_kit.latex import normalize
from formula_kit.latex.table import ATOMS, COMMANDS, Kind, Mode
from formula_kit.parallel import batched
from formula_kit.render import render_batch
from formula_kit.render.glyphs import PIXELS_A_POINT

SIZES = (10, 7, 5)
"""In points: text, scripts, and their scripts."""
ACCENTS = (r"\hat", r"\bar", r"\tilde", r"\vec", r"\dot", r"\ddot", r"\check", r"\breve", r"\acute", r"\grave")
FAINT = 0.25
"""Where the marks of a rendering with its alpha are cut."""

_STYLES = dict(zip(SIZES, ("", r"\scriptstyle", r"\scriptscriptstyle"), strict=True))
_CHARACTERS = string.ascii_letters + string.digits + "+-=()[]<>/|,.;:!?*"
_ALPHABETS = {
    r"\mathrm": string.ascii_letters,
    r"\mathbf": string.ascii_letters + string.digits,
    r"\mathcal": string.ascii_uppercase,
    r"\mathbb": string.ascii_uppercase,
    r"\mathfrak": string.ascii_letters,
    r"\mathsf": string.ascii_uppercase,
}
_PARTS_OF_OTHERS = {r"\not", r"\mapstochar", r"\lhook", r"\rhook", r"\joinrel", r"\relbar", r"\Relbar", r"\surd"}
_PARTS_OF_OTHERS |= {r"\ldotp", r"\cdotp", r"\mathellipsis", r"\arrowvert", r"\Arrowvert", r"\bracevert", r"\idotsint"}
_PARTS_OF_OTHERS |= {r"\intop", r"\ointop", r"\smallint", r"\centerdot"}
_CELL = 64  # Pixels for a symbol. A word gets several cells.
_INSET = 12
_ROW = 150


@dataclass(frozen=True)
class Entry:
    """A symbol at one size."""

    latex: str
    size: int
    parts: range
    """Its rows among the atlas's marks, whose centres are measured from the start of its baseline."""


@dataclass(frozen=True)
class Atlas:
    marks: Marks
    entries: list[Entry]
    """The entry of each mark."""


def rendering_marks(ink: np.ndarray, bold: bool) -> Marks:
    """The marks of `Rendering.ink`. `bold` is as it looks once its alpha is dropped."""
    return find_marks((ink > 0).view(np.uint8), 0) if bold else find_marks(ink, FAINT * 255)


@cache
def atlas(bold: bool) -> Atlas:
    """Common symbols come first, so that they win where two spellings look the same."""
    kept: list[Marks] = []
    entries: list[Entry] = []
    known = set()
    for symbols, ink in _rows():
        marks = rendering_marks(ink, bold)
        starts = np.cumsum([_CELL] + [_cells(latex) * _CELL for latex, _ in symbols])
        cell = np.searchsorted(starts, marks.centres[:, 0], side="right") - 1
        baseline = np.flatnonzero(ink[:, :_INSET].any(axis=1))[-1]
        for index, (latex, size) in enumerate(symbols):
            parts = marks.take(cell == index)
            look = size, np.sort(parts.spreads.round(2), axis=0).tobytes(), np.sort(parts.centres[:, 1]).tobytes()
            if len(parts) and look not in known:
                known.add(look)
                kept.append(replace(parts, centres=parts.centres - (starts[index] + _INSET, baseline)))
                entries += [Entry(latex, size, range(len(entries), len(entries) + len(parts)))] * len(parts)
    return Atlas(join(kept), entries)


@cache
def _rows() -> list[tuple[list[tuple[str, int]], np.ndarray]]:
    """Symbols are set many to a picture, each in a cell of its own, after a square that shows the baseline."""
    rows = list(batched(_symbols(), _ROW))
    formulas = [r"{\rlap{\rule{1pt}{1pt}}" + _skip(_CELL + _INSET) + "".join(map(_cell, row)) + "}" for row in rows]
    return [(row, drawn.ink) for row, drawn in zip(rows, render_batch(formulas), strict=True)]


def _cell(symbol: tuple[str, int]) -> str:
    latex, size = symbol
    body = latex + r"{\phantom{x}}" if latex in ACCENTS else latex
    return rf"\rlap{{${_STYLES[size]} {body}$}}" + _skip(_cells(latex) * _CELL)


def _skip(pixels: int) -> str:
    return rf"\kern{pixels / PIXELS_A_POINT:.5f}pt"


def _cells(latex: str) -> int:
    command = COMMANDS.get(latex)
    return 3 if command and (command.kind is Kind.FUNCTION or not command.bare) else 2 if len(latex) > 6 else 1


def _symbols() -> Iterator[tuple[str, int]]:
    commands = [
        name
        for name, command in COMMANDS.items()
        if command.kind in ATOMS and not command.args and command.works_in(Mode.MATH)
        if name not in _PARTS_OF_OTHERS and not name.startswith((r"\text", r"\var" + "lim", r"\dots"))
        if command.mode is Mode.MATH or not name[1:].isalpha() or name.endswith("dots")
    ]
    commands = list(dict.fromkeys(map(normalize, commands)))
    greek = commands[: commands.index(r"\Omega") + 1]
    styled = [f"{font}{{{letter}}}" for font, letters in _ALPHABETS.items() for letter in letters]
    styled += [rf"\boldsymbol{{{letter}}}" for letter in (*greek, *string.ascii_letters, r"\ell", r"\nabla")]
    for size in SIZES[:2]:
        yield from ((latex, size) for latex in (*_CHARACTERS, *commands, *ACCENTS, *styled))
    common = (r"\infty", r"\prime", r"\partial", r"\pm", r"\ell", r"\hbar", r"\times", r"\cdot", r"\dagger", r"\top")
    yield from ((latex, SIZES[2]) for latex in (*_CHARACTERS, *greek, *common))
