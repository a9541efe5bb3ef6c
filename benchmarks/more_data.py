"""Whether more generated data always helps a model that has seen no real formula.

The model is `nano` of release 0.1. It is tuned for one epoch on 3,000 real pairs and more and more formulas generated
like them, and on the real pairs alone for as many steps as the largest set takes.
"""

import argparse
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.experiment import new_job, paired_gain, points, remembered, write_real_formulas
from benchmarks.tables import header, row
from formula_kit.recipe import load_recipe
from formula_kit.recipe.data import gather
from formula_kit.train.loop import train_pass

RELEASE = "928a794"
COUNTS = (0, 9_000, 20_000, 90_000)
PASS = {
    "name": "tuning",
    "parts": ["llm", "projector", "vision"],
    "method": "full",
    "optimizer": "muon",
    "learning_rate": 1.2e-3,
    "batch_size": 32,
    "schedule": "linear",
}


def released_nano(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    command = ["git", "archive", f"{RELEASE}:formula_kit/model/nano"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a recipe value")
    args = parser.parse_args()
    folder = args.folder.resolve()
    write_real_formulas(folder)
    tree = {
        "model": str(released_nano(folder / "released")),
        "data": {"real": {"path": folder / "real.txt"}, "like": {"generate": {"like": "real", "count": COUNTS[-1]}}},
        "validation": {"path": folder / "held-out.parquet"},
        "audit": False,
        "passes": [PASS],
    }
    recipe = load_recipe(tree, args.set)
    data, (settings,) = gather(recipe, folder / "data"), recipe.passes
    real, like = data.training["real"], data.training["like"]

    def tuned(count: int, steps: int) -> list[list[float]]:
        job = replace(new_job(recipe, data, folder / f"{count}-{steps}"), samples=real + like[:count])
        train_pass(job, settings.model_copy(update={"steps": steps}))
        return points(job.destination, data)

    arms = [(count, settings.step_count(len(real + like[:count]))) for count in COUNTS]
    before = remembered(folder / "start.json", lambda: points(recipe.model, data))
    header("Generated", "Steps", "Clean", "Against the row above", "Degraded", "Against the row above")
    row("Untuned", 0, *(cell for own in before for cell in (f"{100 * fmean(own):.1f}", "")))
    for count, steps in [*arms, (0, arms[-1][1])]:
        after = remembered(folder / f"{count}-{steps}.json", partial(tuned, count, steps))
        cells = ((f"{100 * fmean(own):.1f}", paired_gain(own, last)) for own, last in zip(after, before, strict=True))
        row(f"{count:,}", f"{steps:,}", *(cell for pair in cells for cell in pair))
        before = after


if __name__ == "__main__":
    main()
