"""From a `Sample` to a row's fields, in each trainer's layout."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from formula_kit.dataset.fields import FORMAT, FORMAT_FIELD, role
from formula_kit.dataset.sample import DEFAULT_PROMPT, Layout, Sample

Fields = dict[str, Any]
HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")
"""What is left of an emoji that was cut in two, or of a file name in another encoding. UTF-8 can't hold it."""


def to_fields(sample: Sample, layout: Layout, image: str | None, clean: str | None) -> Fields:
    """The row for `sample`, whose images are at the given paths."""
    fields: Fields = (
        {} if any(role(name) == "id" for name in sample.extra) else {sample.names.get("id", "id"): sample.id}
    )
    prompt = DEFAULT_PROMPT if sample.prompt is None else sample.prompt
    if image:
        prompt = f"<image>\n{prompt}" if layout == "xtuner" else f"<image>{prompt}"
    said = (sample.system, prompt, sample.latex)
    if layout == "plain":
        parts: Fields = {"image": image, "latex": sample.latex, "prompt": sample.prompt, "system": sample.system}
        if image and sample.names.get("image") == "images":  # Alpaca's layout, as the trainers extend it.
            parts |= {"image": [image], "prompt": None if sample.prompt is None else prompt}
        fields |= {sample.names.get(part, part): value for part, value in parts.items() if value is not None}
    elif layout == "ms-swift":
        fields["messages"] = _turns("role", "content", ("system", "user", "assistant"), said)
    else:
        fields["conversations"] = _turns("from", "value", ("system", "human", "gpt"), said)
    if image and layout != "plain":
        fields |= {"image": image} if layout == "xtuner" else {"images": [image]}
    if clean or sample.operations:
        # As text, because an empty list has no type: Arrow could not join it with the lists of later rows.
        operations = " ".join(f"{step.name}={step.strength:.3f}" for step in sample.operations)
        fields |= {"clean": clean or "", "operations": operations, FORMAT_FIELD: FORMAT}
    return fields | {name: value for name, value in sample.extra.items() if name not in fields}


def _turns(who: str, what: str, speakers: tuple[str, ...], said: tuple[str | None, ...]) -> list[Fields]:
    return [{who: speaker, what: text} for speaker, text in zip(speakers, said, strict=True) if text is not None]


def to_json(value: Any) -> str:
    text = HALF_CHARACTER.sub("\ufffd", json.dumps(value, ensure_ascii=False, default=str))
    # Python's `splitlines`, which many loaders use, would break a row at these three.
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")


def to_cell(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else to_json(value)


def uniform(rows: Callable[[], Iterable[Fields]]) -> tuple[list[str], Iterator[Fields]]:
    """The columns, and the rows with every column present and of one type, as Arrow's loaders need.

    `rows` is read twice. An extra column that is nested, of mixed types, has gaps or overflows 64 bits becomes text.
    """
    kinds: dict[str, set[type]] = {}
    for index, row in enumerate(rows()):
        for name in row:
            if name not in kinds:
                kinds[name] = {type(None)} if index else set()
        for name, seen in kinds.items():
            value = row.get(name)
            seen.add(str if type(value) is int and value.bit_length() > 63 else type(value))

    def converter(name: str) -> Callable[[Any], Any]:
        if name in ("messages", "conversations", "images"):
            return lambda value: value or []
        if name == FORMAT_FIELD:
            return lambda value: FORMAT
        if kinds[name] == {int, float}:
            return float
        return (lambda value: value) if kinds[name] in ({int}, {float}, {bool}) else to_cell

    converters = {name: converter(name) for name in kinds}
    return list(kinds), ({name: convert(row.get(name)) for name, convert in converters.items()} for row in rows())
