"""The grammar, compiled by llguidance for a list of tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from formula_kit.decoding.grammar import Wrapping, as_lark, rules

# The defaults guard a server against other people's grammars. Here they would only cut off a long, valid formula.
_LIMITS = LLParserLimits(max_items_in_row=10**6, step_max_items=10**9, step_lexer_fuel=10**9, verbose_errors=False)


@dataclass
class _Tokens:
    """What `TokenizerWrapper` asks of a tokenizer."""

    tokens: list[bytes]
    special_token_ids: list[int]
    eos_token_id: int
    first_byte: int
    bos_token_id: None = None

    def __call__(self, text: bytes) -> list[int]:
        return [self.first_byte + byte for byte in text]


def start_matcher(wrapping: Wrapping, tokens: Sequence[bytes | None] = ()) -> LLMatcher:
    """A matcher at its start. A token that is None never matches, and byte `b` has the id `len(tokens) + b`."""
    spelt = [*tokens, *(bytes([byte]) for byte in range(255)), None, None]  # UTF-8 has no byte 255; then the end.
    special = [number for number, token in enumerate(spelt) if token is None]
    table = [token or b"\xff<%d>" % number for number, token in enumerate(spelt)]
    tokenizer = LLTokenizer(TokenizerWrapper(_Tokens(table, special, len(spelt) - 1, len(tokens))), slices=[])
    return checked(LLMatcher(tokenizer, as_lark(rules(wrapping)), log_level=0, limits=_LIMITS))


def byte_matcher(wrapping: Wrapping) -> LLMatcher:
    """A fresh matcher whose tokens are the bytes. The grammar is compiled once."""
    return _compiled(wrapping).deep_copy()


_compiled = cache(start_matcher)


def checked(matcher: LLMatcher) -> LLMatcher:
    """llguidance keeps an error to itself, and from then on allows only the end token."""
    if matcher.is_error():
        raise RuntimeError(f"llguidance failed: {matcher.get_error()}")
    return matcher
