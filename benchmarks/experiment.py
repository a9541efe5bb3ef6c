"""What the experiments on real formulas share. Each keeps its work in a folder, and goes on there after a kill."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.nano_data import VALIDATION, unmeasured
from benchmarks.workload import held_out_arxiv
from formula_kit.dataset import read_samples, write_samples
from formula_kit.eval import score
from formula_kit.eval.uncertainty import estimate
from formula_kit.files import write_json
from formula_kit.model.model import load_model
from formula_kit.recipe import Recipe
from formula_kit.recipe.data import RunData
from formula_kit.train.cluster import Cluster
from formula_kit.train.job import Job
from formula_kit.train.log import RunLog
from formula_kit.train.validation import greedy_answers

REAL_PAIRS = 3000


def write_real_formulas(folder: Path, *, training: int | None = REAL_PAIRS, held_out: int = 1000) -> None:
    """`real.txt` to train on, `tuning.txt` to make choices on, and `held-out.parquet` to report on."""
    if not (folder / "held-out.parquet").exists():
        folder.mkdir(parents=True, exist_ok=True)
        lines = unmeasured()
        (folder / "tuning.txt").write_text("\n".join(lines[:VALIDATION]), encoding="utf-8")
        (folder / "real.txt").write_text("\n".join(lines[VALIDATION:][:training]), encoding="utf-8")
        write_samples(held_out_arxiv(held_out), folder / "held-out.parquet")


def remembered(file: Path, work: Callable[[], Any], cluster: Cluster | None = None) -> Any:
    """The processes of a `cluster` all do the work, and its leader keeps the result."""
    cluster = cluster or Cluster()
    if not cluster.once(file.exists):
        cluster.once(partial(write_json, file, work()))
    return json.loads(file.read_bytes())


def new_job(recipe: Recipe, data: RunData, place: Path) -> Job:
    (place / "scratch").mkdir(parents=True, exist_ok=True)
    return Job(
        recipe.model,
        place / "model",
        place / "scratch",
        data.for_pass(recipe.datasets(recipe.passes[0])),
        RunLog(place),
        recipe.degradation,
        recipe.seed,
        runtime=recipe.runtime,
    )


def points(model: str | Path, data: RunData) -> list[list[float]]:
    """The official score of each greedy answer, from 0 to 1: on the clean validation set, then on the degraded one."""
    loaded, sets = load_model(model), [list(read_samples(file)) for file in (data.clean, data.degraded)]
    cards = (score(greedy_answers(loaded, samples), samples) for samples in sets)
    return [[sample.verdict.points for sample in card.samples] for card in cards]


def paired_gain(after: Sequence[float], before: Sequence[float]) -> str:
    gain = estimate(list(np.subtract(after, before)), least=-1)
    return f"{gain.value:+.1f} ({gain.low:+.1f} to {gain.high:+.1f})"
