"""What a matcher learns from: each image with its label and with rivals, as the frozen model reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
from PIL import Image

from formula_kit.eval import ScoreSettings, score
from formula_kit.files import atomic
from formula_kit.images import crop_to_ink
from formula_kit.latex import symbol_count
from formula_kit.match.reading import FormulaReading, Reading, read
from formula_kit.match.symbols import as_read, symbols_of
from formula_kit.match.views import second_view
from formula_kit.model.model import Model
from formula_kit.predict import Decoding
from formula_kit.predict.local import LocalBackend
from formula_kit.predict.prediction import Answer
from formula_kit.progress import progress
from formula_kit.train.draws import Draws
from formula_kit.train.job import Job, derive_seed
from formula_kit.train.matcher.near_misses import EDITS, near_miss
from formula_kit.train.matcher.settings import Matching

LABEL, OWN_ANSWER, UNRELATED = "the label", "the model's answer", "another label"
_SHARD, _BEAMS = 1000, 4
_UNRELATED_SHARE = 0.03


class Candidate(NamedTuple):
    latex: str
    kind: str
    is_right: bool


@dataclass(frozen=True)
class Case:
    reading: Reading
    candidates: list[Candidate]
    """One for each of the reading's formulas. The label is the first."""


def gather_cases(model: Model, job: Job, settings: Matching) -> list[Case]:
    """One for each sample, in a random order. Reading is most of a pass's time, so `job.scratch` keeps what is done."""
    draws, cases = Draws(model, job, settings), list[Case]()
    with progress(f"Reading for {settings.name}", len(job.samples)) as bar:
        for start in range(0, len(job.samples), _SHARD):
            if not (file := job.scratch / f"cases-{start}.pt").exists():
                examples = list(map(draws.example, range(start, min(start + _SHARD, len(job.samples)))))
                pictures, labels = [crop_to_ink(e.image) for e in examples], [e.sample.latex or "" for e in examples]
                rng = Random(derive_seed(job.seed, settings.name, start))
                candidates = list(_candidates(model, pictures, labels, settings, rng))
                _save(read_cases(model, list(map(second_view, pictures)), candidates), file)
            cases += _load(file)
            bar.update(len(cases) - start)
    return cases


def read_cases(model: Model, pictures: Sequence[Image.Image], candidates: Sequence[list[Candidate]]) -> list[Case]:
    tokens = [[model.encode_answer(candidate.latex) for candidate in own] for own in candidates]
    return list(map(Case, read(model, pictures, tokens), candidates))


def own_answers(model: Model, pictures: Sequence[Image.Image], labels: Sequence[str]) -> list[list[Candidate]]:
    """Each image's beams, the likeliest first. One is right if it has the label's symbols, by its tokens or by CDM."""
    backend = LocalBackend(model, Decoding(candidates=_BEAMS - 1))
    beams = [dict.fromkeys(map(as_read, own)) for own in backend.alternatives(pictures, list(map(Answer, labels)))]
    others = [
        (latex, label)
        for own, label in zip(beams, labels, strict=True)
        for latex in own
        if symbols_of(latex) != symbols_of(label)
    ]
    # Only a formula with as many symbols can be another spelling.
    close = [pair for pair in others if symbol_count(pair[0]) == symbol_count(pair[1])]
    scored = score([a for a, _ in close], [b for _, b in close], ScoreSettings(benchmark=True)).samples if close else ()
    wrong = set(others) - {
        pair for pair, own in zip(close, scored, strict=True) if own.benchmark and own.benchmark.cdm == 1
    }
    return [
        [Candidate(latex, OWN_ANSWER, (latex, label) not in wrong) for latex in own]
        for own, label in zip(beams, labels, strict=True)
    ]


def _candidates(
    model: Model, pictures: list[Image.Image], labels: list[str], settings: Matching, rng: Random
) -> Iterator[list[Candidate]]:
    asked = rng.sample(range(len(labels)), round(settings.answered * len(labels)))
    given = own_answers(model, [pictures[number] for number in asked], [labels[number] for number in asked])
    answers = dict(zip(asked, given, strict=True))
    for number, label in enumerate(labels):
        kinds = rng.sample(list(EDITS), min(settings.near_misses, len(EDITS)))
        wrong = {kind: near_miss(label, kind, rng) for kind in kinds}
        if rng.random() < _UNRELATED_SHARE and symbols_of(other := rng.choice(labels)) != symbols_of(label):
            wrong[UNRELATED] = as_read(other)
        edited = (Candidate(latex, kind, False) for kind, latex in wrong.items() if latex)
        yield [Candidate(as_read(label), LABEL, True), *edited, *answers.get(number, ())]


def _save(cases: list[Case], file: Path) -> None:
    """As plain values, which load without running code. A few large tensors load much faster than many small ones."""
    formulas = [formula for case in cases for formula in case.reading.formulas]
    stored = {
        "features": torch.cat([case.reading.features for case in cases]),
        "formulas": [torch.cat(parts) for parts in zip(*(vars(f).values() for f in formulas), strict=True)],
        "lengths": [[len(case.reading.features) for case in cases], [len(formula.tokens) for formula in formulas]],
        "candidates": [list(map(tuple, case.candidates)) for case in cases],
    }
    with atomic(file) as scratch:
        torch.save(stored, scratch)


def _load(file: Path) -> Iterator[Case]:
    stored = torch.load(file, weights_only=True, mmap=True)
    of_images, of_formulas = stored["lengths"]
    formulas = map(FormulaReading, *(part.split(of_formulas) for part in stored["formulas"]))
    for features, rows in zip(stored["features"].split(of_images), stored["candidates"], strict=True):
        yield Case(Reading(features, [next(formulas) for _ in rows]), [Candidate(*row) for row in rows])
