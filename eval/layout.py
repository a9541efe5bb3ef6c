"""From a page's glyphs to the symbols that a reader sees, each on its line."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from formula_kit.render.glyphs import RULE, UPRIGHT_RULE, Glyph

# Codes in the font of large symbols: the pieces that stack into tall delimiters, and the operators.
_PIECES = frozenset([0x0C, 0x0D, *range(0x30, 0x44), *range(0x74, 0x7A), 0x7E, 0x7F])
_OPERATORS = range(0x46, 0x62)
_HANGING = {"\\sqrt", "\\widehat", "\\widetilde", "\\overbrace", "\\underbrace"}
_JOINED = {("\\lceil", "\\lfloor"): "[", ("\\rceil", "\\rfloor"): "]", ("\\uparrow", "\\downarrow"): "\\updownarrow"}
_AXIS = 0.25
# In points. An accent stands closer than this to its letter.
_LINE_DISTANCE = 6
_TOUCHING = 0.1


class Layout(NamedTuple):
    """Symbols in reading order, then the rules."""

    symbols: list[Glyph]
    lines: list[int]
    """The line of each symbol."""
    rules_from: int


class Extent(NamedTuple):
    """How far a page's glyphs reach. Its picture starts at the left edge or the origin, whichever comes first."""

    left: float
    top: float
    bottom: float


def extent(glyphs: Sequence[Glyph]) -> Extent:
    if not glyphs:
        return Extent(0, 0, 0)
    return Extent(min(0, *(g.left for g in glyphs)), min(g.top for g in glyphs), max(g.bottom for g in glyphs))


def lay_out(glyphs: Sequence[Glyph]) -> Layout:
    rules = [glyph for glyph in glyphs if glyph.name in (RULE, UPRIGHT_RULE)]
    characters = _operators_first(_join_pieces(glyphs[: len(glyphs) - len(rules)]))
    lines = _lines(characters, rules)
    rule_lines = [lines[_nearest(rule, characters)] if any(lines) else 0 for rule in rules]
    return Layout(characters + rules, lines + rule_lines, len(characters))


def _nearest(rule: Glyph, characters: list[Glyph]) -> int:
    gaps = [
        max(0, glyph.left - rule.right, rule.left - glyph.right)
        + max(0, glyph.top - rule.bottom, rule.top - glyph.bottom)
        for glyph in characters
    ]
    return gaps.index(min(gaps))


def _join_pieces(glyphs: Sequence[Glyph]) -> list[Glyph]:
    """Make one symbol of a tall delimiter or a long arrow's shaft, whose size decides how many glyphs it takes."""
    joined: list[Glyph] = []
    for glyph in glyphs:
        last = joined[-1] if joined else None
        if last and last.large in _PIECES and glyph.large in _PIECES and _stacked(last, glyph):
            name = _JOINED.get((last.name, glyph.name), glyph.name if last.name in ("|", "\\|") else last.name)
            joined[-1] = last._replace(name=name, bottom=glyph.bottom)
        elif last and last.name == glyph.name == "-" and last.baseline == glyph.baseline and _overlap(last, glyph):
            joined[-1] = last._replace(right=glyph.right)
        else:
            joined.append(glyph)
    # A large symbol hangs from its baseline and is centred on the axis. Give it the baseline of its neighbours.
    return [
        glyph
        if glyph.large is None or glyph.name in _HANGING
        else glyph._replace(baseline=(glyph.top + glyph.bottom) / 2 + _AXIS * glyph.size)
        for glyph in joined
    ]


def _stacked(upper: Glyph, lower: Glyph) -> bool:
    return abs(upper.left - lower.left) < _TOUCHING and abs(upper.bottom - lower.top) < _TOUCHING


def _overlap(first: Glyph, second: Glyph) -> bool:
    return first.left < second.left < first.right - _TOUCHING


def _operators_first(glyphs: list[Glyph]) -> list[Glyph]:
    """TeX writes a limit that stands over its operator before it, and one that stands beside it after it."""
    ordered: list[Glyph] = []
    for glyph in glyphs:
        place = start = len(ordered)
        if glyph.large in _OPERATORS:
            while start and ordered[start - 1].size < glyph.size and 0 <= glyph.top - ordered[start - 1].bottom < 9:
                start -= 1
                if abs(ordered[start].left + ordered[-1].right - glyph.left - glyph.right) < 2:
                    place = start
        ordered.insert(place, glyph)
    return ordered


def _lines(characters: list[Glyph], rules: list[Glyph]) -> list[int]:
    """Each character's line.

    A line ends where all that follows lies below all that came before, and no bar or limit ties the two together.
    """
    lowest = list(accumulate((glyph.bottom for glyph in characters), max))
    highest = list(accumulate((glyph.top for glyph in reversed(characters)), min))[::-1]
    last_text = max((index for index, glyph in enumerate(characters) if _is_text(glyph)), default=-1)
    lines, line = [], 0
    top_baseline, has_text = math.inf, False  # Of the line so far.
    for index, glyph in enumerate(characters):
        if index and lowest[index - 1] <= highest[index] and glyph.left < characters[index - 1].right:
            above, below = lowest[index - 1], highest[index]
            apart = glyph.baseline - top_baseline >= _LINE_DISTANCE
            between = [rule for rule in rules if above <= rule.top and rule.bottom <= below]
            is_fraction = any(spans(rule, characters[index - 1]) and spans(rule, glyph) for rule in between)
            # Scripts and limits stack too, but a line has a symbol of the text's size, or a fraction.
            ends = has_text or any(rule.bottom < above for rule in rules)
            begins = index <= last_text or any(rule.top > below for rule in rules)
            if apart and ends and begins and not is_fraction:
                line, top_baseline, has_text = line + 1, math.inf, False
        top_baseline, has_text = min(top_baseline, glyph.baseline), has_text or _is_text(glyph)
        lines.append(line)
    return lines


def _is_text(glyph: Glyph) -> bool:
    return glyph.size > 9


def spans(rule: Glyph, glyph: Glyph) -> bool:
    return rule.left <= (glyph.left + glyph.right) / 2 <= rule.right
