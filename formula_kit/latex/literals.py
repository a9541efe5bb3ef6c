"""Arguments that are settings rather than math or text: lengths, keys and column layouts."""

import re

from formula_kit.latex.table import Arg

UNITS = ("pt", "pc", "in", "bp", "cm", "mm", "dd", "cc", "sp", "em", "ex")
REGISTERS = ("arraycolsep", "tabcolsep", "baselineskip", "parindent", "textwidth", "linewidth", "jot", "fboxsep")
"""Lengths that a formula may read. They aren't in the command table, since on their own they assign."""

_NUMBER = r"(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)"
_SIGN = r"[-+\s]*"
_REGISTER = rf"\\(?:{'|'.join(REGISTERS)})(?![a-zA-Z])"
_DIMENSION = rf"{_SIGN}(?:{_NUMBER}\s*(?:true\s*(?!e))?(?i:{'|'.join(UNITS)})|(?:{_NUMBER}\s*)?{_REGISTER})"
_MU = rf"{_SIGN}{_NUMBER}\s*mu"


def _glue(dimension: str) -> str:
    part = rf"(?:{dimension}|{_SIGN}{_NUMBER}\s*fil{{1,3}})"
    return rf"{dimension}(?:\s*plus{part})?(?:\s*minus{part})?"


_PATTERNS = {
    Arg.POSITION: r"\s*[tbclrs]",
    Arg.NUMBER: r"\s*[0-9]{0,2}",
    Arg.KEY: r"[^\\%#]*",
    Arg.LENGTH: _glue(_DIMENSION),
    Arg.OPTIONAL_LENGTH: _DIMENSION,
    Arg.THICKNESS: f"(?:{_DIMENSION})?",
    Arg.MU_LENGTH: _glue(_MU),
    Arg.DIMENSION: _DIMENSION,
    Arg.GLUE: _glue(_DIMENSION),
    Arg.MU_DIMENSION: _MU,
    Arg.MU_GLUE: _glue(_MU),
}
_SEPARATOR = r"@\{(?:[^{}]|\{[^{}]*\})*\}"
_COLUMN = re.compile(
    rf"(?P<cell>[lcr])|\||(?P<separator>{_SEPARATOR})|\s+"
    rf"|\*\s*\{{\s*(?P<times>[0-9]{{1,2}})\s*\}}\s*\{{(?P<repeated>(?:[lcr|\s]|{_SEPARATOR})*)\}}"
)


def match_literal(arg: Arg, text: str) -> str | None:
    """The start of `text` that is a value for `arg`."""
    found = re.match(_PATTERNS[arg] + r"\s*", text)
    return found[0] if found else None


def read_columns(layout: str) -> tuple[str, int] | None:
    """A column layout written out without spaces or repeats, and its number of columns. None if it isn't one."""
    written, count, position = "", 0, 0
    while position < len(layout):
        found = _COLUMN.match(layout, position)
        if not found:
            return None
        if found["times"]:
            repeated, columns = read_columns(found["repeated"]) or ("", 0)
            written, count = written + repeated * int(found["times"]), count + columns * int(found["times"])
        else:
            written, count = written + " ".join(found[0].split()), count + bool(found["cell"])
        position = found.end()
    return (written, count) if count else None
