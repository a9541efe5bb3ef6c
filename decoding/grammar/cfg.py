"""A context-free grammar, written as rules that are built when they are first named."""

from collections.abc import Callable, Iterable
from enum import Enum
from functools import wraps
from string import ascii_letters, digits
from typing import Concatenate


class Guard(Enum):
    """Matches nothing, and restricts what may come next. `lookahead.resolve` compiles these away."""

    NO_LETTER = "no letter"
    NO_OPTION = "no [ or *"
    NO_TICK = "no backtick"
    END = "the formula ends here"
    FORGET = "the rule sees to it that no letter, [, * or backtick comes next"


type Terminal = frozenset[str]
"""Any one of these strings."""
RUN = "\0"
"""After a terminal's character: a lexer may go on to take more of its family, which the rules would allow anyway."""
BLANKS = " \t\r\n"
PLAIN = ascii_letters + digits + BLANKS + '+-*/=<>()[|,.;:!?@"~'
type Item = str | Terminal | Guard
"""A string names a rule."""
type Alternative = tuple[Item, ...]
type Rules = dict[str, list[Alternative]]


def one_of(*strings: str) -> Terminal:
    return frozenset(strings)


def runs(characters: Iterable[str]) -> Terminal:
    """One of these, in a place where any more of its family may follow. It spares the parser a step for each."""
    return frozenset(text + RUN if len(text) == 1 and text in PLAIN else text for text in characters)


def spelt(text: str) -> Alternative:
    """A word as single characters, for where a lexer that can't backtrack must not commit to it."""
    return tuple(map(one_of, text))


class Builder:
    def __init__(self) -> None:
        self.rules: Rules = {}
        self._pending: list[tuple[str, Callable[[], Iterable[Alternative]]]] = []
        self._anonymous: dict[object, str] = {}

    def declare(self, name: str, alternatives: Callable[[], Iterable[Alternative]]) -> str:
        if name not in self.rules:
            self.rules[name] = []
            self._pending.append((name, alternatives))
        return name

    def finish(self) -> Rules:
        while self._pending:
            name, alternatives = self._pending.pop()
            self.rules[name] = list(alternatives())
        return self.rules

    def either(self, *alternatives: Alternative) -> str:
        name = self._anonymous.setdefault(alternatives, f"choice{len(self._anonymous)}")
        return self.declare(name, lambda: alternatives)

    def maybe(self, *items: Item) -> str:
        return self.either((), items)

    def many(self, *items: Item) -> str:
        # Left recursion, which an Earley parser takes in linear time.
        name = self._anonymous.setdefault(("many", items), f"many{len(self._anonymous)}")
        return self.declare(name, lambda: [(), (name, *items)])


def rule[B: Builder, **P](
    method: Callable[Concatenate[B, P], Iterable[Alternative]],
) -> Callable[Concatenate[B, P], str]:
    """Turn a method that yields alternatives into one that returns the name of their rule."""

    @wraps(method)
    def named(builder: B, /, *args: P.args, **kwargs: P.kwargs) -> str:
        name = "_".join([method.__name__, *(str(getattr(arg, "name", arg)).lower() for arg in args)])
        return builder.declare(name, lambda: method(builder, *args, **kwargs))

    return named
