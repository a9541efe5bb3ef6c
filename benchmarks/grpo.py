"""GRPO beside the same CPU time of more supervised training, from a model whose supervised training has levelled off.

Both get the real formulas and 9,000 generated like them. With `--tuning`, they are scored on the formulas that are for
making choices on, and otherwise on the held-out ones. Results are kept in the folder by name, so other
settings need another name, and another model another folder.
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.experiment import new_job, paired_gain, points, remembered, write_real_formulas
from benchmarks.tables import header, row
from benchmarks.workload import cpu_seconds
from formula_kit.recipe import Recipe, load_recipe
from formula_kit.recipe.data import RunData, gather
from formula_kit.recipe.passes import run_pass
from formula_kit.train.job import Job
from formula_kit.train.log import RunLog
from formula_kit.train.loop import train_pass
from formula_kit.train.settings import Pass

PARTS = ["llm", "projector", "vision"]
GRPO = {"name": "grpo", "kind": "grpo", "parts": PARTS, "learning_rate": 1e-4, "steps": 40, "validations": 0}
SUPERVISED = {"name": "supervised", "parts": PARTS, "learning_rate": 1e-4, "batch_size": 32}


def steps_within(seconds: float, job: Job, settings: Pass) -> int:
    """Measured on trial runs, which don't count. The first only warms up."""

    def trial(steps: int) -> float:
        with tempfile.TemporaryDirectory() as name:
            short = replace(job, destination=Path(name, "model"), scratch=Path(name), log=RunLog(Path(name)))
            return cpu_seconds(lambda: train_pass(short, settings.model_copy(update={"steps": steps})))

    _, one, many = map(trial, (1, 1, settings.sort_window))
    return max(1, round(1 + (seconds - one) / (many - one) * (settings.sort_window - 1)))


def train(recipe: Recipe, data: RunData, place: Path, seconds: float | None) -> dict[str, Any]:
    """GRPO, or else supervised training for as many `seconds` as that took."""
    job, (settings, rival) = new_job(recipe, data, place), recipe.passes
    if seconds is not None:
        settings = rival.model_copy(update={"steps": steps_within(seconds, job, rival)})
    job = replace(job, runtime=job.runtime.model_copy(update={"save_seconds": 10**6}))  # A resumed run can't be timed.
    spent = cpu_seconds(lambda: run_pass(job, settings, train_pass))
    return {"seconds": spent, "steps": settings.steps, "points": points(job.destination, data)}


def report(name: str, runs: list[dict[str, Any]], start: np.ndarray) -> np.ndarray:
    """A sample's points are its mean over the seeds, clean and degraded."""
    own = np.mean([run["points"] for run in runs], axis=0)
    cost = (f"{fmean(run[key] for run in runs):.0f}" for key in ("seconds", "steps"))
    seeds = ", ".join(f"{100 * np.mean(run['points']):.1f}" for run in runs)
    gain, removed = paired_gain(own.mean(0), start.mean(0)), (own.mean() - start.mean()) / (1 - start.mean())
    row(name, *cost, *(f"{100 * side.mean():.1f}" for side in own), seeds, gain, f"{removed:.0%}")
    return own.mean(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tuning", metavar="NAME", help="try settings under this name")
    parser.add_argument("--grpo-only", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a recipe value")
    args = parser.parse_args()
    write_real_formulas(folder := args.folder.resolve(), training=None)
    tree = {
        "data": {"real": {"path": folder / "real.txt"}, "like": {"generate": {"like": "real", "count": 9000}}},
        "validation": {"path": folder / ("tuning.txt" if args.tuning else "held-out.parquet")},
        "audit": False,
        "passes": [GRPO, SUPERVISED],
    }
    recipe, folder = load_recipe(tree, args.set), folder / ("tuning" if args.tuning else "held-out")
    data, runs = gather(recipe, folder / "data"), {"grpo": [], "supervised": []}
    start = np.array(remembered(folder / "start.json", lambda: points(recipe.model, data)))
    for seed in range(args.seeds):
        seeded, seconds = recipe.model_copy(update={"seed": seed}), None
        for method in ["grpo"] if args.grpo_only else runs:
            place = folder / f"{args.tuning or 'run'}-{method}-{seed}"
            runs[method].append(remembered(Path(f"{place}.json"), partial(train, seeded, data, place, seconds)))
            seconds = runs[method][-1]["seconds"]
    header("", "CPU s", "Steps", "Clean", "Degraded", "Each seed's mean", "Gain (95%)", "Lost points removed")
    row("Start", "", "", *(f"{100 * side.mean():.1f}" for side in start), "", "", "")
    results = [report(method, own, start) for method, own in runs.items() if own]
    if len(results) > 1:
        print(f"\nGRPO against supervised training: {paired_gain(*results)}")


if __name__ == "__main__":
    main()
