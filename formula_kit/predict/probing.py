"""Find out, with a few tiny requests, what a server understands and how it words a request."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from formula_kit.decoding import export_grammar
from formula_kit.errors import FormulaKitError
from formula_kit.model.chat import ORIGINAL_TYPE, SYSTEM
from formula_kit.predict.completion import Completion
from formula_kit.progress import log

Fields = dict[str, Any]
Probe = Callable[[Mapping[str, Any], str | None], Completion | None]
"""Sends a blank image with these fields and this system message. None if the server won't take them."""

_GRAMMAR_DIALECTS: dict[str, Callable[[str], Fields]] = {
    "vLLM": lambda grammar: {"structured_outputs": {"grammar": grammar}},
    "SGLang": lambda grammar: {"ebnf": grammar},
    "vLLM before 0.12": lambda grammar: {"guided_grammar": grammar},
}
_WATCHWORD = "7391"
# Servers differ on how to say "no limit", and agree on this, which is transformers' default.
_UNGREEDY = {"top_k": 50, "min_p": 0.0}
_SAMPLING_DIALECTS: list[Fields] = [_UNGREEDY, {"generation_config": json.dumps(_UNGREEDY)}]  # `transformers serve`
_STOCK_ORIGINAL = re.compile(r"(?:.*/)?InternVL[\d._]+-\d+B(?:-(?:Instruct|MPO|Pretrained))?", re.IGNORECASE)


def grammar_fields(probe: Probe) -> Fields:
    """Servers ignore fields that they don't know, so each dialect must first prove itself by forcing a word."""
    for name, dialect in _GRAMMAR_DIALECTS.items():
        trial = probe(dialect(f'root ::= "{_WATCHWORD}"'), None)
        # Both servers default to xgrammar, which reads GBNF. With llguidance 1.7 they refuse ours, and take Lark.
        for notation in ("gbnf", "lark") if trial and trial.text.strip() == _WATCHWORD else ():
            if probe(fields := dialect(export_grammar(notation)), None):
                log.info("The server takes the grammar as %s does, in %s", name, notation)
                return fields
    log.info("The server takes no grammar, so its answers are not constrained")
    return {}


def sampling_fields(probe: Probe) -> Fields:
    """What undoes an export's greedy settings, which servers take as the defaults of every request."""
    return next((fields for fields in _SAMPLING_DIALECTS if probe(fields, None)), {})


def is_original(served: str) -> bool:
    """Whether a server's model is in InternVL's original format, as far as its name or its folder here tells."""
    config = Path(served) / "config.json"
    if config.is_file():
        return bool(json.loads(config.read_bytes()).get("model_type") == ORIGINAL_TYPE)
    return _STOCK_ORIGINAL.fullmatch(served) is not None


def refuse_replaced_template(probe: Probe, plain: Completion, server: str) -> None:
    """Refuse a server that adds InternVL's system message unasked: a request is then as long with it as without."""
    told = probe({}, SYSTEM) if plain.prompt_tokens else None
    if told and told.prompt_tokens == plain.prompt_tokens:
        brief = probe({}, "x")  # A server that drops system messages, or doesn't count, gives one length for all.
        if brief and brief.prompt_tokens < plain.prompt_tokens:
            raise FormulaKitError(
                f"{server} adds InternVL's system message, which a -HF model was not trained with; start it with "
                "--chat-template MODEL/chat_template.jinja, or pass --original-format if the model is in that format"
            )
