"""LaTeX math as syntax: the command table, the parser and the normal form."""

from formula_kit.latex.cursor import ParseError
from formula_kit.latex.dialects import to_latex
from formula_kit.latex.normal import normalize
from formula_kit.latex.parser import parse
from formula_kit.latex.spacing import spaced
from formula_kit.latex.tokens import symbol_count, tokenize
from formula_kit.latex.writer import unparse

__all__ = ["ParseError", "normalize", "parse", "spaced", "symbol_count", "to_latex", "tokenize", "unparse"]
