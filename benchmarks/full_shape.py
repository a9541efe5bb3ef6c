"""The `internvl3.5-1b` recipe for a few steps on a random model of its exact shape, then export and predict.

It shows that everything runs at that size, and in how much memory. It needs about 20 GB of disk.
"""

import argparse
import gc
import resource
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.full_model import full_model
from formula_kit.data_gen import generate_dataset
from formula_kit.doctor.rehearsal import WITH_GRPO
from formula_kit.export import export_model
from formula_kit.predict import Decoding, predict_dataset
from formula_kit.recipe import load_recipe
from formula_kit.recipe.plan import plan_recipe
from formula_kit.recipe.runner import BACKENDS, run_recipe
from formula_kit.train.job import Job
from formula_kit.train.settings import Pass


@contextmanager
def measured(name: str, estimate: str = "") -> Iterator[None]:
    """Print a row with the CPU time and the peak resident memory of the block."""
    gc.collect()
    done, peak, start = threading.Event(), [0], time.process_time()

    def watch() -> None:
        while not done.wait(0.02):
            peak[0] = max(peak[0], psutil.Process().memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    yield
    done.set()
    print(f"| {name} | {time.process_time() - start:.0f} | {peak[0] / 1e9:.1f} | {estimate} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, metavar="DIR", help="a model to use, or where to keep the random one")
    parser.add_argument("--tiles", type=int, default=1)
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        generate_dataset(folder / "train", count=8, seed=1, workers=1)
        generate_dataset(folder / "test", count=1, seed=2, max_symbols=3, workers=1)  # Short, so decoding stops soon.
        changes = {
            "model": full_model(args.model or folder / "random"),
            "max_tiles": args.tiles,
            "data.organisers.path": folder / "train",
            "data.synthetic.generate.count": 8,
            "validation.path": folder / "test",
            "passes.*.steps": args.steps,
            "passes.*.batch_size": args.batch_size,
            "passes.grpo.group_size": 2,
            "passes.grpo.candidates": 1,
            "passes.grpo.max_new_tokens": 4,
            "runtime.precision": "bfloat16",
        }
        recipe = load_recipe("internvl3.5-1b", [WITH_GRPO, *(f"{key}={value}" for key, value in changes.items())])
        plan, train = plan_recipe(recipe), BACKENDS["native"]
        estimates = {step.name: f"{step.memory_bytes / 1e9:.1f}" for step in plan.passes}

        def measured_pass(job: Job, settings: Pass) -> None:
            with measured(f"Pass `{settings.name}`, with its merge", estimates[settings.name]):
                train(job, settings)

        BACKENDS["native"] = measured_pass
        print(f"{plan.parameters:,} parameters. The longest sample has {plan.longest:,} tokens.\n")
        print("| Step | CPU seconds | Peak GB | The dry run's estimate |\n|---|---|---|---|")
        with measured("The whole run, with validation"):
            summary = run_recipe(recipe, folder / "run")
        with measured("Export, with its trial"):
            export_model(summary.folder, folder / "export", data=folder / "test")
        with measured("Predict"):
            decoding = Decoding(mode="greedy", max_new_tokens=8)
            outcome = predict_dataset(folder / "test", folder / "answers", model=folder / "export", settings=decoding)
        assert not outcome.problems
    print(f"\nThe process peaked at {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB.")


if __name__ == "__main__":
    main()
