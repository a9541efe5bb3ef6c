"""Make a training set of the model's own answers that their images confirm, and of the samples that it gets wrong."""

import io
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from formula_kit.augment import degrade
from formula_kit.data_gen.duplicates import find_leaks
from formula_kit.dataset import Sample, read_samples
from formula_kit.errors import FormulaKitError
from formula_kit.files import write_json
from formula_kit.latex import normalize
from formula_kit.model.model import Model
from formula_kit.parallel import batched
from formula_kit.predict import Decoding, predict_samples
from formula_kit.progress import log, progress
from formula_kit.render import COMPETITION, Style
from formula_kit.rl.self_training.settings import SelfTraining
from formula_kit.train.job import Job, derive_seed
from formula_kit.train.loop import train_pass
from formula_kit.train.settings import Pass
from formula_kit.train.validation import greedy_answers, load_for_validation

_CHUNK = 512


def self_training_pass(job: Job, settings: SelfTraining, train: Callable[[Job, Pass], None] = train_pass) -> None:
    """Label `job.unlabelled`, add the hard ones of `job.samples`, and fine-tune. Both stages resume."""
    train(replace(job, samples=job.cluster.once(lambda: training_set(job, settings))), settings)


def training_set(job: Job, settings: SelfTraining) -> list[Sample]:
    """The checked answers, then the hard examples. Neither a validation image nor its formula is among the answers."""

    @cache
    def model() -> Model:
        return load_for_validation(job.source, job.runtime, prompt=job.prompt, max_tiles=job.max_tiles)

    images = job.unlabelled
    read = _labelled(images, lambda chunk: _checked(model(), chunk, settings), job.scratch / "checked", "Labelling")
    held = [sample for references in job.validation for sample in read_samples(references)]
    leaks = find_leaks(read, held) if read and held else set()
    confirmed = [sample for index, sample in enumerate(read) if index not in leaks]
    if leaks:
        log.info("Left out of %s: %d images that duplicate a validation sample", settings.name, len(leaks))

    order = np.random.default_rng(derive_seed(job.seed, settings.name, "hard")).permutation(len(job.samples))
    tried = [job.samples[index] for index in order[: settings.hard_candidates].tolist()]
    hard = _labelled(tried, lambda chunk: _missed(model(), chunk, job, settings), job.scratch / "hard", "Searching")
    log.info(
        "%s: %d of %d images have a confirmed answer; %d of %d labelled samples are hard",
        *(settings.name, len(confirmed), len(images), len(hard), len(tried)),
    )
    if not confirmed and not hard:
        raise FormulaKitError(f"the pass {settings.name} has nothing to train on: no answer matches its image")
    return confirmed + hard


def _labelled(
    samples: Sequence[Sample], label: Callable[[list[Sample]], list[str | None]], folder: Path, title: str
) -> list[Sample]:
    """The samples to which `label` gives one. Each chunk's labels are saved, for a run that resumes."""
    kept = []
    with progress(title, len(samples)) as bar:
        for number, chunk in enumerate(batched(samples, _CHUNK)):
            file = folder / f"{number}.json"
            if not file.exists():
                write_json(file, label(chunk))
            labels = json.loads(file.read_text(encoding="utf-8"))
            kept += [replace(sample, latex=latex) for sample, latex in zip(chunk, labels, strict=True) if latex]
            bar.update(len(chunk))
    return kept


def _checked(model: Model, samples: list[Sample], settings: SelfTraining) -> list[str | None]:
    predictions = predict_samples(model, samples, Decoding(mode="checked"))
    return [
        _normal(made.latex, sample) if made.status in ("verified", settings.accept) else None
        for sample, made in zip(samples, predictions, strict=True)
    ]


def _missed(model: Model, samples: list[Sample], job: Job, settings: SelfTraining) -> list[str | None]:
    """The labels of the samples that the model misreads, when they are degraded as they will be in training."""
    shown = []
    for place, sample in enumerate(samples):
        image = sample.image
        if image is not None and job.degradation and settings.degrade:
            file = io.BytesIO()
            degrade(image, job.degradation, derive_seed(job.seed, settings.name, sample.id)).image.save(
                file, "PNG", compress_level=1
            )
            image = file.getvalue()
        shown.append(replace(sample, id=str(place), image=image))  # Ids are unique only within one dataset.
    answers = greedy_answers(model, shown)
    return [
        sample.latex if _normal(answers[sample.id], sample) != _normal(sample.latex or "", sample) else None
        for sample in shown
    ]


def _normal(latex: str, sample: Sample) -> str:
    """The spelling that keeps the picture in the sample's style."""
    return normalize(latex, display=Style.parse(sample.style or COMPETITION).display)
