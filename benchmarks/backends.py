"""The native back end against ms-swift: the same model, samples, degradation, effective batch and precision.

Both run on one thread, and are timed by the CPU seconds between logged steps, so start-up and merging don't count.
"""

import argparse
import contextlib
import gc
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from benchmarks.full_model import full_model
from benchmarks.tables import header, judged, row
from benchmarks.workload import generated
from formula_kit.augment import Degradation
from formula_kit.dataset import Sample
from formula_kit.recipe.runner import BACKENDS
from formula_kit.train.job import Job
from formula_kit.train.log import RunLog
from formula_kit.train.settings import Pass, Runtime

IMAGES = {"degraded": "Degraded on the fly", "recurring": "Undegraded, after the first epoch"}


class Finished(Exception):
    pass


def family_cpu_time() -> float:
    """Of this process and its running children."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:2]) for process in family)


class Stopwatch(RunLog):
    """Reads a clock at each step, and ends the pass at its last."""

    def __init__(self, folder: Path, steps: int, clock: Callable[[], float] = family_cpu_time) -> None:
        super().__init__(folder)
        self.steps, self.clock, self.times = steps, clock, [0.0]

    def add(self, name: str, step: int, **values: float) -> None:
        self.times.append(self.clock())
        if step == self.steps:
            raise Finished


@dataclass(frozen=True)
class Setup:
    model: str | Path
    samples: list[Sample]
    batch_size: int
    warm_steps: int
    max_tiles: int | None
    runtime: Runtime


def samples_a_second(backend: str, setup: Setup, *, recurring: bool) -> float:
    """With `recurring`, the warm-up is a first epoch over undegraded images, which the timed steps see again."""
    samples = setup.samples[: setup.warm_steps * setup.batch_size] if recurring else setup.samples
    steps = len(setup.samples) // setup.batch_size
    settings = Pass(name="llm", parts=("llm",), steps=steps, batch_size=setup.batch_size, degrade=not recurring)
    if recurring and setup.warm_steps < settings.sort_window:
        settings = settings.model_copy(update={"sort_window": 1})  # A wider window would mix the epochs.
    with tempfile.TemporaryDirectory() as name, contextlib.suppress(Finished):
        folder = Path(name)
        watch = Stopwatch(folder, steps)
        options = {"degradation": Degradation(), "max_tiles": setup.max_tiles, "runtime": setup.runtime}
        BACKENDS[backend](Job(setup.model, folder / "model", folder / "scratch", samples, watch, **options), settings)
    gc.collect()
    return (steps - setup.warm_steps) * setup.batch_size / (watch.times[steps] - watch.times[setup.warm_steps])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--full", action="store_true", help="a random model of InternVL3.5-1B's shape, in place of nano"
    )
    parser.add_argument("--tiles", type=int, help="the tile budget (default: the model's, or 1 at the full shape)")
    parser.add_argument("--steps", type=int, help="timed steps (default: 16, or 2 at the full shape)")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], help="default: bfloat16 at the full shape")
    parser.add_argument("--images", nargs="+", choices=IMAGES, default=list(IMAGES), help="the rows to measure")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

    # The native loader prepares a window of batches at once, so the small size warms up and times whole windows.
    batch_size, warm_steps, steps = (2, 1, args.steps or 2) if args.full else (16, 16, args.steps or 16)
    samples = generated(batch_size * (warm_steps + steps), 0, None if args.full else 60)
    precision = args.precision or ("bfloat16" if args.full else "float32")
    runtime = Runtime(device="cpu", precision=precision, gradient_checkpointing=bool(args.full), save_seconds=1e9)
    title = "The full shape" if args.full else "`nano`"
    header(f"{title}, {precision}, {steps} steps of {batch_size}", "Native", "ms-swift", "Ratio", "Target")
    with tempfile.TemporaryDirectory() as scratch:
        model, tiles = (full_model(Path(scratch, "model")), args.tiles or 1) if args.full else ("nano", args.tiles)
        setup = Setup(model, samples, batch_size, warm_steps, tiles, runtime)
        for images in args.images:
            native, swift = (samples_a_second(name, setup, recurring=images == "recurring") for name in BACKENDS)
            row(
                IMAGES[images],
                f"{native:.3g}",
                f"{swift:.3g}",
                judged(f"{native / swift:.2f}×", native >= 2 * swift),
                "2×",
            )


if __name__ == "__main__":
    main()
