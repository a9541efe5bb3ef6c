"""The spelling of im2latex's tokeniser, `x _ { i } ^ { 2 }`, which many pretrained formula readers write."""

from collections.abc import Iterator

from formula_kit.latex.cursor import ParseError
from formula_kit.latex.parser import parse
from formula_kit.latex.table import ALL_COMMANDS, ALL_ENVIRONMENTS, Arg, Mode
from formula_kit.latex.tree import Array, Call, Fenced, Group, Node, Nodes, Scripts
from formula_kit.latex.writer import unparse


def spaced(latex: str) -> str:
    """The same formula with a space between its math tokens, and braces around every script.

    Text, lengths and column layouts keep their spelling. So does a formula that would no longer parse to the same tree.
    """
    try:
        tree = parse(latex, packages=True)
        *tokens, last = [*_tokens(tree)] or [""]
        written = "".join(token if token.endswith(" ") else f"{token} " for token in tokens) + last
        return written if parse(written, packages=True) == tree else latex
    except ParseError:
        return latex


def _tokens(nodes: Nodes) -> Iterator[str]:
    for node in nodes:
        yield from _tokens_of(node)


def _braced(nodes: Nodes) -> list[str]:
    return ["{", *_tokens(nodes), "}"]


def _tokens_of(node: Node) -> Iterator[str]:
    if isinstance(node, Group):
        yield from _braced(node.body)
    elif isinstance(node, Scripts):
        yield from _tokens(() if node.base is None else (node.base,))
        for mark, script in (("_", node.sub), ("^", node.sup)):
            yield from () if script is None else (mark, *_braced(script))
    elif isinstance(node, Fenced):
        yield from (r"\left", node.left, *_tokens(node.body), r"\right", node.right)
    elif isinstance(node, Call) and _takes_only_math(node):
        yield node.name
        for value in node.args:
            yield from _braced(value) if isinstance(value, tuple) else [value] if value else ()
    elif isinstance(node, Array) and ALL_ENVIRONMENTS[node.name].cells is Mode.MATH:
        yield unparse((Array(node.name, node.args, ()),)).rpartition(r"\end")[0]
        for number, row in enumerate(node.rows, 1):
            yield from _tokens(row.rules)
            for column, cell in enumerate(row.cells):
                yield from ("&", *_tokens(cell)) if column else _tokens(cell)
            if number < len(node.rows):
                yield rf"\\[{row.gap}]" if row.gap else r"\\"
        yield rf"\end{{{node.name}}}"
    else:
        yield getattr(node, "text", None) or unparse((node,))


def _takes_only_math(call: Call) -> bool:
    given = zip(ALL_COMMANDS[call.name].args, call.args, strict=True)
    return all(value is None or kind in (Arg.MATH, Arg.DELIMITER, Arg.STAR) for kind, value in given)
