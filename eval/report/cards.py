"""What the page shows of each failure: its pictures, the marks on them, and the difference in the source."""

import base64
import io
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from PIL import Image
from rapidfuzz.distance import Levenshtein

from formula_kit.errors import FormulaKitError
from formula_kit.eval.cases import Case, Pair, find_pictures
from formula_kit.eval.marks import Marks
from formula_kit.eval.reference import Reference
from formula_kit.eval.text import source_tokens
from formula_kit.images import flatten, load_image
from formula_kit.latex.tokens import is_word

_WIDEST = 1600
_SCALES = (1, 0.5, 0.35, 0.25)
_LONGEST_SOURCE = 1500

Picture = dict[str, Any]
Failure = tuple[Pair, tuple[Marks, Marks] | None]
"""A pair, and the marks of its diagnosis."""


def make_pictures(failures: Sequence[Failure], budget: int) -> list[dict[str, Picture]]:
    """Each failure's input, reference and prediction, shrunk if they would take more than `budget` bytes."""
    cases = find_pictures([pair for pair, _ in failures], all_labels=True)
    return [_pictures(case, marks, budget) for case, (_, marks) in zip(cases, failures, strict=True)]


def source_diff(prediction: str | None, label: str | None) -> list[list[str]]:
    """Stretches of source: `[text]` where the two agree, and `[label's, prediction's]` where they don't."""
    expected, predicted = (_spaced(source_tokens(text or "")) for text in (label, prediction))
    if label is None:
        return [["".join(predicted)]]
    bare = [[token.rstrip() or token for token in side] for side in (expected, predicted)]
    stretches: list[list[str]] = []
    for kind, start, end, other_start, other_end in Levenshtein.opcodes(*bare).as_list():
        ours, theirs = "".join(expected[start:end]), "".join(predicted[other_start:other_end])
        if kind == "equal":
            # A word at the end of the stretch needs its space if either side goes on with a letter.
            stretches.append([max(ours, theirs, key=len)])
        elif stretches and len(stretches[-1]) == 2:
            stretches[-1] = [stretches[-1][0] + ours, stretches[-1][1] + theirs]
        else:
            stretches.append([ours, theirs])
    return stretches


def _spaced(tokens: list[str]) -> list[str]:
    if len(tokens) > _LONGEST_SOURCE:
        tokens = [*tokens[:_LONGEST_SOURCE], "…"]
    following = [*tokens[1:], ""]
    return [
        f"{token} " if is_word(token) and after[:1].isalpha() else token
        for token, after in zip(tokens, following, strict=False)
    ]


def _pictures(case: Case, marks: tuple[Marks, Marks] | None, budget: int) -> dict[str, Picture]:
    images: dict[str, Image.Image] = {}
    reference = case.reference if isinstance(case.reference, Reference) else None
    if reference:
        images["reference"] = Image.fromarray(
            reference.pixels if reference.ink is None else flatten(reference.ink, "composite")
        )
    if case.rendering.compiles:
        images["prediction"] = Image.fromarray(flatten(case.rendering.ink, "composite"))
    sample = case.sample
    degraded = sample.clean is not None or bool(sample.operations) or case.replaced is not None
    if sample.image is not None and (degraded or reference is None):
        with suppress(FormulaKitError):  # The card can go without it, as the score did.
            images["input"] = load_image(sample.image)
    for scale in _SCALES:
        files = {role: _encode(image, scale) for role, image in images.items()}
        if sum(map(len, files.values())) <= budget:
            break
    pictures: dict[str, Picture] = {
        role: {"src": files[role], "size": image.size, "shrunk": scale < 1} for role, image in images.items()
    }
    if reference and sample.image is not None and not degraded:
        pictures["reference"]["isInput"] = True
    if marks and "prediction" in pictures:
        pictures["prediction"]["marks"] = marks[1].placed(images["prediction"].height)
    # The label's glyphs say nothing about an image that shows something else.
    if marks and reference and case.label and case.label.compiles and reference.shows(case.label.ink):
        pictures["reference"]["marks"] = marks[0].placed(images["reference"].height)
    return pictures


def _encode(image: Image.Image, scale: float) -> str:
    factor = scale * min(1, _WIDEST / max(image.size))
    if factor < 1:
        image = image.resize(
            (max(1, round(image.width * factor)), max(1, round(image.height * factor))), Image.Resampling.BOX
        )
    file = io.BytesIO()
    if image.mode == "L":
        bits = 4 if scale == 1 else 2
        top = 2**bits - 1
        indexed = image.point([round(level * top / 255) for level in range(256)])
        indexed.putpalette([level * 255 // top for level in range(top + 1) for _ in "RGB"])
        # Ink is runs of a few levels. This takes under half the time of the default, for a twentieth more bytes.
        indexed.save(file, "PNG", bits=bits, compress_type=zlib.Z_RLE)
    else:
        image.save(file, "WEBP", quality=70 if scale == 1 else 40, method=0)
    return f"data:image/{'png' if image.mode == 'L' else 'webp'};base64,{base64.b64encode(file.getvalue()).decode()}"
