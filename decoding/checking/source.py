"""An answer as a list of tokens to edit, with the glyphs that each token drew."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Levenshtein

from formula_kit.latex import ParseError, symbol_count, tokenize
from formula_kit.latex.normal import normal_form
from formula_kit.latex.table import COMMANDS, Kind
from formula_kit.render.glyphs import PIXELS_A_POINT, RULE, UPRIGHT_RULE, Glyph

MATRIX_BRACKETS = {
    "pmatrix": ("(", ")"),
    "bmatrix": ("[", "]"),
    "vmatrix": ("|", "|"),
    "Bmatrix": (r"\{", r"\}"),
    "Vmatrix": (r"\|", r"\|"),
}
STYLED = re.compile(r"(\\[a-zA-Z]+)\{(.+)\}")
"""A letter in a font, as glyphs and the atlas name it."""
_SEVERAL = {
    r"\cdots": [r"\cdot"] * 3,
    r"\ldots": ["."] * 3,
    r"\dots": ["."] * 3,
    r"\vdots": ["."] * 3,
    r"\ddots": ["."] * 3,
    r"\neq": [r"\not", "="],
    r"\iint": [r"\int"] * 2,
    r"\iiint": [r"\int"] * 3,
    r"\mid": ["|"],
    r"\to": [r"\rightarrow"],
    r"\begin{cases}": [r"\{"],
    r"\binom": ["("],
    **{rf"\begin{{{name}}}": [pair[0]] for name, pair in MATRIX_BRACKETS.items()},
    **{rf"\end{{{name}}}": [pair[1]] for name, pair in MATRIX_BRACKETS.items()},
}
_HOLLOW = re.compile(r"(?:(?<!\\)\{|&|\\\\|\\begin\{\w+\})\s*(?:\}|&|\\\\|\\end\b)")
# What is left when an edit has taken out all that a script, an accent, a fraction, a row or a matrix held.
_TIDYING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<!\\)[_^]\{\}|\\[dt]?frac\{\}\{\}|\\(?:sqrt|math[a-z]{2,4}|text|hat|bar|tilde|vec|d?dot)\{\}", " "),
        (r"\\[dt]?frac(?:\{\}\{([^{}]*)\}|\{([^{}]*)\}\{\})", r" \1\2 "),
        (r"\\begin\{\w+\}(?:&|\\\\)*\\end\{\w+\}|&+(?=\\\\|\\end\b)|\\\\(?=\\\\|\\end\b)", " "),
        (r"(\\begin\{\w+\})\\\\", r"\1"),
        (r"\\mathrm\{([a-zA-Z]+)\}\\mathrm\{([a-zA-Z]+)\}", r"\\mathrm{\1\2}"),
    )
]

Splice = tuple[int, int, str]
"""Replace the tokens from the first index up to the second with the text."""


@dataclass(frozen=True)
class Placed:
    """A token's ink, in the rendering's pixels."""

    token: int
    name: str
    left: float
    right: float
    top: float
    bottom: float
    baseline: float
    size: int
    large: bool


class Source:
    """Every script is in braces and superscripts come first, which is the order in which TeX draws them."""

    def __init__(self, latex: str, glyphs: Sequence[Glyph]) -> None:
        """Raises `ParseError` for a formula that the parser doesn't know."""
        self.tokens = _in_drawing_order(_fused(tokenize(normal_form(latex))))
        self.closers = _closers(self.tokens)
        self.openers = {closer: opener for opener, closer in self.closers.items()}
        top = min((glyph.top for glyph in glyphs), default=0)
        self.rules = [_place(-1, [glyph], top) for glyph in glyphs if glyph.name == RULE]
        drawn = _attribute(self.tokens, [glyph for glyph in glyphs if glyph.name not in (RULE, UPRIGHT_RULE)])
        self.placed = [_place(token, own, top) for token, own in sorted(drawn.items())]

    def kind(self, index: int) -> Kind | None:
        command = COMMANDS.get(self.tokens[index]) if 0 <= index < len(self.tokens) else None
        return command.kind if command else None

    def owners(self, centres: np.ndarray) -> np.ndarray:
        """For each point, the index in `placed` of the token that drew it, or -1."""
        boxes = np.array([(p.left, p.top, p.right, p.bottom) for p in (*self.placed, *self.rules)]).reshape(-1, 2, 2)
        points = centres[:, None]
        outside = np.maximum(boxes[:, 0] - points, points - boxes[:, 1]).clip(0) @ (1, 0.6)
        distances = outside + 0.15 * np.abs(points - boxes.mean(axis=1)).sum(axis=2)
        nearest = distances.argmin(axis=1)
        return np.where((nearest < len(self.placed)) & (outside.min(axis=1) < 8), nearest, -1)

    def wrapped(self, index: int, *kinds: Kind) -> tuple[int, int]:
        """The span of a token, with the commands of these kinds that hold nothing else."""
        start, end = index, index + 1
        while self.closers.get(start - 1) == end and self.kind(start - 2) in kinds:
            start, end = start - 2, end + 1
        return start, end

    def scripts_end(self, index: int) -> int:
        """Where the scripts that start at `index` end."""
        while self.tokens[index : index + 1] in (["^"], ["_"]) and index + 1 in self.closers:
            index = self.closers[index + 1] + 1
        return index

    def edited(self, splices: Iterable[Splice]) -> str | None:
        """The formula after these splices, in normal form. None where that is no formula."""
        pieces, done = [], 0
        for start, end, text in sorted(splices, key=lambda splice: splice[:2]):
            pieces += [*self.tokens[done:start], text]
            done = max(done, end)
        text = "".join(
            f"{piece} " if re.search(r"\\[a-zA-Z]+$", piece) else piece for piece in pieces + self.tokens[done:]
        )
        try:
            latex = normal_form(text)
            while (tidy := _tidied(latex)) != latex and len(tidy := normal_form(tidy)) < len(latex):
                latex = tidy
            return latex or None
        except ParseError:
            return None


def hollows(latex: str) -> int:
    """How many groups, cells and rows are empty."""
    return len(_HOLLOW.findall(latex))


def _tidied(latex: str) -> str:
    for pattern, replacement in _TIDYING:
        latex = pattern.sub(replacement, latex)
    return latex


def split_delimiter(token: str) -> tuple[str, str]:
    """`\\left(` as its command and its bracket. The command is empty for any other token."""
    found = re.fullmatch(r"(\\left|\\right|\\middle|\\[bB]igg?[lrm]?) (.+)", token)
    return (found[1], found[2]) if found else ("", token)


def _fused(tokens: list[str]) -> list[str]:
    """Keep `\\left(` and `\\begin{array}{cc}` in one piece each, and spell primes as the scripts that they are."""
    fused: list[str] = []
    closers, index = _closers(tokens), 0
    while index < len(tokens):
        token, end = tokens[index], index + 1
        if token in (r"\begin", r"\end") and end in closers:
            end = closers[end] + 1
            if token == r"\begin" and "".join(tokens[index:end]).endswith("array}") and end in closers:
                end = closers[end] + 1
            fused.append("".join(tokens[index:end]))
        elif token in COMMANDS and COMMANDS[token].kind in (Kind.FENCE, Kind.SIZED):
            end += 1
            fused.append(" ".join(tokens[index:end]))
        elif token == "'" and r"\text" not in tokens[max(index - 8, 0) : index]:
            while tokens[end : end + 1] == ["'"]:
                end += 1
            fused += ["^", "{", *[r"\prime"] * (end - index)]
            if tokens[end : end + 2] == ["^", "{"]:
                end += 2
            elif tokens[end : end + 1] == ["^"]:
                fused += [*tokens[end + 1 : end + 2], "}"]
                end += 2
            else:
                fused.append("}")
        elif token in "^_" and tokens[end : end + 1] != ["{"]:
            fused += [token, "{", *tokens[end : end + 1], "}"]
            end += 1
        else:
            fused.append(token)
        index = end
    return fused


def _in_drawing_order(tokens: list[str]) -> list[str]:
    # From the right, so that a swap moves only scripts that are already in order.
    closers = _closers(tokens)
    for index in reversed(range(len(tokens))):
        if tokens[index] == "_" and index + 1 in closers:
            middle = closers[index + 1] + 1
            if tokens[middle : middle + 1] == ["^"] and middle + 1 in closers:
                end = closers[middle + 1] + 1
                tokens[index:end] = tokens[middle:end] + tokens[index:middle]
    return tokens


def _closers(tokens: list[str]) -> dict[int, int]:
    """Where each brace, `\\left` and environment closes."""
    closers: dict[int, int] = {}
    waiting = []
    for index, token in enumerate(tokens):
        if token == "{" or token.startswith((r"\left ", r"\begin{")):
            waiting.append(index)
        elif (token == "}" or token.startswith((r"\right ", r"\end{"))) and waiting:
            closers[waiting.pop()] = index
    return closers


def _expected(token: str) -> list[str]:
    """The names of the glyphs that a token should draw. A near miss is still matched by its place."""
    if token in _SEVERAL:
        return _SEVERAL[token]
    command, bracket = split_delimiter(token)
    if command:
        return [] if bracket == "." else [bracket]
    kind = COMMANDS[token].kind if token in COMMANDS else None
    if not symbol_count(token) or kind is Kind.FRACTION or token in (r"\overline", r"\underline"):
        return []
    return list(token[1:]) if kind is Kind.FUNCTION else [token]


def _attribute(tokens: list[str], glyphs: list[Glyph]) -> dict[int, list[Glyph]]:
    """Align the glyphs that TeX drew with those that the tokens should draw."""
    stacks: list[list[Glyph]] = []  # A tall bracket is drawn in pieces.
    for glyph in glyphs:
        last = stacks[-1][-1] if stacks else None
        if last and None not in (last.large, glyph.large) and last.left == glyph.left and glyph.top < last.bottom + 0.1:
            stacks[-1].append(glyph)
        else:
            stacks.append([glyph])
    names = [found[2] if (found := STYLED.fullmatch(stack[0].name)) else stack[0].name for stack in stacks]
    expected = [(index, name) for index, token in enumerate(tokens) for name in _expected(token)]
    drawn: dict[int, list[Glyph]] = {}
    for block in Levenshtein.opcodes([name for _, name in expected], names):
        if block.tag in ("equal", "replace"):
            own = stacks[block.dest_start : block.dest_end]
            for (index, _), stack in zip(expected[block.src_start : block.src_end], own, strict=True):
                drawn.setdefault(index, []).extend(stack)
    return drawn


def _place(token: int, glyphs: list[Glyph], top: float) -> Placed:
    first = glyphs[0]
    upper, lower = min(glyph.top for glyph in glyphs), max(glyph.bottom for glyph in glyphs)
    # Large symbols hang from their top, and are centred on the axis, a quarter of an em above the baseline.
    hangs = first.large is not None
    baseline = (upper + lower) / 2 + first.size / 4 if hangs else first.baseline
    left, right = min(glyph.left for glyph in glyphs), max(glyph.right for glyph in glyphs)
    lengths = (left, right, upper - top, lower - top, baseline - top)
    left, right, upper, lower, baseline = (length * PIXELS_A_POINT for length in lengths)
    return Placed(token, first.name, left, right, upper, lower, baseline, round(first.size), hangs)
