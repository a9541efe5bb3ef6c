"""Wrong labels that are one edit away from a right one: the checker's edits, undone. Needs no PyTorch."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from random import Random
from string import ascii_lowercase, ascii_uppercase, digits

from formula_kit.data_gen.focus import LOOK_ALIKES
from formula_kit.data_gen.terms import GREEK
from formula_kit.latex import ParseError, parse, unparse
from formula_kit.latex.parser import parse_with_spans
from formula_kit.latex.tree import Call, Node, Nodes, Scripts, Span, Spans, Symbol, walk
from formula_kit.match.symbols import as_read, is_unseen, symbols_of

_CLASSES = (
    list(digits),
    list(ascii_lowercase),
    list(ascii_uppercase),
    list(GREEK),
    ["+", "-", r"\pm", r"\mp", r"\times", r"\cdot", "/", r"\otimes"],
    ["=", "<", ">", r"\equiv", r"\sim", r"\approx", r"\le", r"\ge", r"\ne", r"\to", r"\in"],
    [r"\sum", r"\prod", r"\int", r"\oint"],
    [r"\sin", r"\cos", r"\tan", r"\log", r"\ln", r"\exp", r"\sinh", r"\cosh"],
)
_CLASS_OF = {symbol: members for members in _CLASSES for symbol in members}
_ACCENTS = (r"\hat", r"\bar", r"\tilde", r"\vec", r"\dot")
_ALIKE = {symbol: group for group in LOOK_ALIKES for symbol in group if symbol not in _ACCENTS}
_TRIES = 8
_ENDS_IN_COMMAND = re.compile(r"\\[a-zA-Z]+$")

Splice = tuple[Span, str]


class _Label:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tree: Nodes
        self.spans: Spans
        self.tree, self.spans = parse_with_spans(text)
        self.nodes: list[Node] = list(walk(self.tree))
        self.symbols = [(self.spans[n], n.text) for n in self.nodes if isinstance(n, Symbol) and not is_unseen(n.text)]


def _other_symbol(label: _Label, rng: Random) -> Iterator[Splice]:
    return ((span, rng.choice(_CLASS_OF[text])) for span, text in label.symbols if text in _CLASS_OF)


def _look_alike(label: _Label, rng: Random) -> Iterator[Splice]:
    return ((span, rng.choice(_ALIKE[text])) for span, text in label.symbols if text in _ALIKE)


def _dropped(label: _Label, rng: Random) -> Iterator[Splice]:
    for span, _ in label.symbols:
        yield span, ""
    for node in label.tree[len(label.tree) // 2 :][-3:]:  # A tail.
        yield Span(label.spans[node].start, len(label.text)), ""


def _added(label: _Label, rng: Random) -> Iterator[Splice]:
    for span, text in label.symbols:
        yield span, _joined(text, rng.choice([rng.choice(label.symbols)[1], rng.choice(rng.choice(_CLASSES[:5]))]))


def _structure(label: _Label, rng: Random) -> Iterator[Splice]:
    """A script changes its side or comes down, an accent changes or goes, or two things change places."""
    for node in label.nodes:
        if isinstance(node, Scripts):
            base = () if node.base is None else (node.base,)
            lowered = (*base, *(node.sub or ()), *(node.sup or ()))
            yield label.spans[node], unparse(rng.choice([(Scripts(node.base, node.sup, node.sub),), lowered]))
        elif isinstance(node, Call) and node.name in _ACCENTS:
            body = node.args[0]
            assert isinstance(body, tuple)
            yield label.spans[node], unparse(rng.choice([body, (Call(rng.choice(_ACCENTS), node.args),)]))
        elif isinstance(node, Call) and node.name == r"\frac":
            yield label.spans[node], unparse((Call(node.name, node.args[::-1]),))
    if neighbours := [(one, other) for one, other in pairwise(label.symbols) if one[0].end == other[0].start]:
        (first, text), (second, following) = rng.choice(neighbours)
        yield Span(first.start, second.end), _joined(following, text)


EDITS: Mapping[str, Callable[[_Label, Random], Iterator[Splice]]] = {
    "another symbol": _other_symbol,
    "a look-alike": _look_alike,
    "a symbol dropped": _dropped,
    "a symbol added": _added,
    "structure": _structure,
}


def near_miss(label: str, kind: str, rng: Random) -> str | None:
    """A formula that parses and has other symbols than the label, by one of `EDITS`. None if the label has no such."""
    try:
        parsed = _Label(as_read(label))
    except ParseError:
        return None
    own, splices = symbols_of(label), list(EDITS[kind](parsed, rng))
    for (start, end), text in rng.sample(splices, min(_TRIES, len(splices))):
        # Without braces, a script would take the next symbol in the place of one that is dropped.
        spliced = f"{{{text}}}" if parsed.text[start - 1 : start] in ("_", "^") else text
        edited = _joined(parsed.text[:start], spliced, parsed.text[end:])
        try:
            parse(edited)
        except ParseError:
            continue
        # An empty group would give the edit away without a look at the image.
        if symbols_of(edited) not in (own, ()) and (miss := as_read(edited)).count("{}") <= parsed.text.count("{}"):
            return miss
    return None


def _joined(*parts: str) -> str:
    """A space keeps a command's name from running on. Elsewhere it would show, inside `\\text`."""
    return "".join(f"{part} " if _ENDS_IN_COMMAND.search(part) else part for part in parts)
