"""The form in which the matcher reads a formula, and what it takes for the same formula."""

from collections.abc import Iterator

from formula_kit.latex import ParseError, normalize, parse, tokenize
from formula_kit.latex.table import ALL_COMMANDS, Kind
from formula_kit.latex.tree import Array, Call, Fenced, Nodes, Scripts, Symbol

_UNSEEN = {Kind.SPACE, Kind.STYLE, Kind.SIZE, Kind.SIZED, Kind.FENCE, Kind.LIMITS, Kind.SILENT}


def as_read(latex: str) -> str:
    """The normal form, which is how models that are trained here write."""
    return normalize(latex, display=True)


def symbols_of(latex: str) -> tuple[str, ...]:
    """A formula's symbols and structure, without its spacing, its idle braces and the sizes of its brackets."""
    text = as_read(latex)
    try:
        return tuple(_shown(parse(text, packages=True)))
    except ParseError:
        return tuple(tokenize(text))


def is_unseen(token: str) -> bool:
    return not token.strip("{}~&$ \t\r\n") or (token in ALL_COMMANDS and ALL_COMMANDS[token].kind in _UNSEEN)


def _shown(nodes: Nodes) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, Symbol):
            yield from [node.text] * (not is_unseen(node.text))
        elif isinstance(node, Scripts):
            yield from _shown(() if node.base is None else (node.base,))
            yield from (*_enclosed("_", node.sub), *_enclosed("^", node.sup))
        elif isinstance(node, Fenced):
            yield from (*_bracket(node.left), *_shown(node.body), *_bracket(node.right))
        elif isinstance(node, Array):
            yield node.name
            for row in node.rows:
                yield from (*(token for cell in row.cells for token in _enclosed("&", cell)), r"\\")
        elif not isinstance(node, Call):
            yield from _shown(node.body)
        elif not is_unseen(node.name):
            yield node.name
            yield from (token for part in node.args if isinstance(part, tuple) for token in _enclosed("{", part))
        elif ALL_COMMANDS[node.name].kind in (Kind.SIZED, Kind.FENCE):
            yield from _bracket(str(node.args[0]))


def _enclosed(opening: str, nodes: Nodes | None) -> tuple[str, ...]:
    inner = tuple(_shown(nodes or ()))
    return (opening, *inner, "}") if inner or opening in "{&" else ()


def _bracket(delimiter: str) -> tuple[str, ...]:
    return () if delimiter == "." else (delimiter,)
