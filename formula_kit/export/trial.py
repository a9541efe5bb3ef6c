"""Try an exported folder on labelled images, and score its replies."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from formula_kit.dataset import Sample
from formula_kit.errors import FormulaKitError, Problem
from formula_kit.eval import Scorecard, score
from formula_kit.export import host
from formula_kit.images import open_image
from formula_kit.model.hardware import without_cudnn_attention
from formula_kit.model.model import load_model, reply_budget
from formula_kit.model.shape import Precision
from formula_kit.model.tiles import HOSTED_TILES
from formula_kit.predict import Checkpoint, Decoding, predict_samples
from formula_kit.predict.reply import extract_hosted
from formula_kit.predict.settings import HOSTED_TOKENS
from formula_kit.progress import progress


@dataclass(frozen=True)
class Trial:
    """What the folder scored on each set of images, under one version of transformers and in one precision."""

    version: str
    precision: Precision
    scorecards: Mapping[str, Scorecard]
    replies: Mapping[str, Mapping[str, str]]
    """Each set's LaTeX by id."""


def readable(samples: Sequence[Sample], problems: list[Problem]) -> list[Sample]:
    """The samples whose image opens."""
    usable = []
    for sample in samples:
        try:
            if sample.image is None:
                raise FormulaKitError("it has no image")
            open_image(sample.image)
            usable.append(sample)
        except FormulaKitError as error:
            problems.append(Problem(sample.where or sample.id, f"left out of the trial: {error}"))
    return usable


def try_folder(
    folder: Path, sets: Mapping[str, Sequence[Sample]], *, python: Path | None, device: str, precision: Precision
) -> Trial:
    """Have `python`, or else this process, load the folder afresh and read every image."""
    model = load_model(folder, weights=False)

    def budget(sample: Sample) -> int:
        """A reply that is twice as long as its label is wrong, however it goes on."""
        room = HOSTED_TOKENS if sample.latex is None else reply_budget(len(model.encode_answer(sample.latex)))
        return min(room, HOSTED_TOKENS)

    # Sorted, so that the replies of a batch end together.
    rows = sorted(((name, sample) for name, own in sets.items() for sample in own), key=lambda row: budget(row[1]))
    samples = [sample for _, sample in rows]
    settings = Decoding(mode="hosted", max_new_tokens=budget(samples[-1]))
    if model.original and not python:  # Read into transformers' classes, since only --host-python runs its code.
        made = predict_samples(Checkpoint(model=str(folder), device=device, precision=precision), samples, settings)
        version, formulas = transformers.__version__, [prediction.latex for prediction in _counted(made, len(samples))]
    else:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as name:
            scratch = Path(name).resolve()
            request = {
                "folder": str(folder.resolve()),
                "prompt": model.prompt,
                "images": [_saved(sample, scratch / f"{index}.png") for index, sample in enumerate(samples)],
                "max_new_tokens": settings.budget,
                "device": device,
                "precision": precision,
                "tiles": HOSTED_TILES if model.original else None,
            }
            version, texts = _ask_other(python, request, scratch) if python else _ask_here(request)
        formulas = list(map(extract_hosted, texts))
    replies: dict[str, dict[str, str]] = {name: {} for name in sets}
    for (name, sample), latex in zip(rows, formulas, strict=True):
        replies[name][sample.id] = latex
    return Trial(version, precision, {name: score(replies[name], own) for name, own in sets.items()}, replies)


def _saved(sample: Sample, file: Path) -> str:
    assert sample.image is not None
    open_image(sample.image).save(file, compress_level=1)
    return str(file)


def _counted[T](items: Iterable[T], total: int) -> Iterator[T]:
    with progress("Trying the export", total, unit="image") as bar:
        for item in items:
            yield item
            bar.update()


@without_cudnn_attention()
def _ask_here(request: dict[str, Any]) -> tuple[str, list[str]]:
    try:
        return transformers.__version__, list(_counted(host.replies(**request), len(request["images"])))
    except torch.OutOfMemoryError as error:
        raise FormulaKitError("the trial ran out of GPU memory; pass --device cpu and a low --limit") from error


def _ask_other(python: Path, request: dict[str, Any], scratch: Path) -> tuple[str, list[str]]:
    question, answer = scratch / "request.json", scratch / "replies.json"
    question.write_text(json.dumps(request), encoding="utf-8")
    # transformers copies a checkpoint's code there before it runs it.
    variables = {**os.environ, "HF_MODULES_CACHE": str(scratch / "modules")}
    command = [python.absolute(), Path(host.__file__), question, answer]
    outcome = subprocess.run(command, capture_output=True, text=True, errors="replace", env=variables)
    if not answer.exists():
        cause = outcome.stderr.strip().rpartition("\n")[2] or f"it ended with status {outcome.returncode}"
        raise FormulaKitError(f"{python} couldn't run the exported model: {cause}")
    record = json.loads(answer.read_text(encoding="utf-8"))
    return record["version"], record["replies"]
