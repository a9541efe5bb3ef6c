"""A formula as a tree. A whole formula is `Nodes`, a tuple of nodes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast


@dataclass(frozen=True, slots=True)
class Symbol:
    """A character, or a command that takes no argument: `x`, `\\alpha`, `\\quad`, `\\rm`, `\\over`, `\\limits`.

    In text, a run of white space is `Symbol(" ")`.
    """

    text: str


@dataclass(frozen=True, slots=True)
class Group:
    """`{body}`."""

    body: "Nodes"


@dataclass(frozen=True, slots=True)
class Call:
    """A command with one value for each argument that the command table lists.

    Math and text are `Nodes`. A delimiter, length, key, star or column layout is a string. An optional argument
    that is absent is None. The rows of `\\substack` are `Nodes` with `\\\\` calls between them.
    """

    name: str
    args: "tuple[Argument, ...]"


@dataclass(frozen=True, slots=True)
class Scripts:
    """`base_{sub}^{sup}`. Primes are `\\prime` symbols at the start of `sup`."""

    base: "Node | None"
    sub: "Nodes | None" = None
    sup: "Nodes | None" = None


@dataclass(frozen=True, slots=True)
class Fenced:
    """`\\left( body \\right)`."""

    left: str
    body: "Nodes"
    right: str


@dataclass(frozen=True, slots=True)
class Row:
    cells: "tuple[Nodes, ...]"
    rules: "Nodes" = ()
    """The `\\hline` and `\\cline` above it."""
    gap: str | None = None
    """The length in the `\\\\[2pt]` that ends it."""


@dataclass(frozen=True, slots=True)
class Array:
    """An environment. After a final `\\\\`, the last row has one empty cell."""

    name: str
    args: "tuple[Argument, ...]"
    rows: tuple[Row, ...]


@dataclass(frozen=True, slots=True)
class Dollars:
    """`$body$`: math inside text, or text between two stretches of the formula's outermost math."""

    body: "Nodes"


type Node = Symbol | Group | Call | Scripts | Fenced | Array | Dollars
type Nodes = tuple[Node, ...]
type Argument = Nodes | str | None


class Span(NamedTuple):
    """The characters `text[start:end]`."""

    start: int
    end: int


class Spans:
    """Where each node of one tree stands in its text: `spans[node]`.

    Nodes are told apart by identity, so the nodes of `parse`, which normalising reads by the million, stay small.
    """

    def __init__(self) -> None:
        self._spans: dict[int, Span] = {}
        self._nodes: list[Node] = []  # An id is unique only while its object lives.

    def add[N: Node](self, node: N, span: Span) -> N:
        """Returns the node to put in the tree: a copy of a symbol, since the parser shares those."""
        own = cast(N, Symbol(node.text)) if isinstance(node, Symbol) else node
        self._spans[id(own)] = span
        self._nodes.append(own)
        return own

    def __getitem__(self, node: Node) -> Span:
        return self._spans[id(node)]


def branches(node: Node) -> Iterator[Nodes]:
    """The lists directly inside a node, in the order in which they are written."""
    if isinstance(node, Group | Fenced | Dollars):
        yield node.body
    elif isinstance(node, Call):
        yield from (arg for arg in node.args if isinstance(arg, tuple))
    elif isinstance(node, Scripts):
        if node.base is not None:
            yield (node.base,)
        yield from (script for script in (node.sub, node.sup) if script is not None)
    elif isinstance(node, Array):
        for row in node.rows:
            if row.rules:
                yield row.rules
            yield from row.cells


def walk(nodes: Nodes) -> Iterator[Node]:
    """Every node, each before those inside it."""
    pending = list(reversed(nodes))
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, Symbol):
            pending.extend(reversed([inner for branch in branches(node) for inner in branch]))
