"""What the three rewards cost for a step of 8 images × 8 answers, beside one TeX process an answer.

With `--full-shape`, it instead runs one step of the `internvl3.5-1b` recipe's GRPO pass on a random 1B model.
"""

import argparse
import random
import re
import resource
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.plain import render_alone
from benchmarks.tables import header, judged, row
from benchmarks.workload import competition_sized, cpu_seconds, seconds
from formula_kit.rl import REWARDS

SIDE = 8


def misread(formula: str, rng: random.Random) -> str:
    """With one symbol replaced."""
    place = rng.choice([found.start() for found in re.finditer(r"(?<= )[a-z0-9](?= )", formula)] or [0])
    return formula[:place] + rng.choice("ABCDEFGHKLMNPRSTUVWXYZ") + formula[place + 1 :]


def group(formula: str, wrong: int, rng: random.Random) -> list[str]:
    answers = {formula: None}
    while len(answers) <= wrong:
        answers[misread(formula, rng)] = None
    return [*answers][1:] + [formula] * (SIDE - wrong)


def compare(repeats: int) -> None:
    rng, formulas = random.Random(0), competition_sized(SIDE * repeats)
    sample = formulas[: 2 * SIDE]
    header("A step of 8 × 8", "Clock", "Rewards", "64 TeX processes", "Ratio", "Target", words=2)
    for clock_name, clock in (("Wall", seconds), ("Processor", cpu_seconds)):
        plain = clock(lambda: [render_alone(formula) for formula in sample]) * SIDE * SIDE / len(sample)
        for name, wrong in (("Half are right", SIDE // 2), ("All wrong, all different", SIDE)):
            times = []
            for start in range(0, len(formulas), SIDE):
                labels = formulas[start : start + SIDE]
                answers = [answer for label in labels for answer in group(label, wrong, rng)]
                latex = [label for label in labels for _ in range(SIDE)]
                times.append(clock(lambda a=answers, b=latex: [reward(a, b) for reward in REWARDS.values()]))
            ours = median(times)
            ratio = judged(f"1/{plain / ours:.1f}", plain / ours >= 20)
            row(name, clock_name, f"{ours:.2f} s", f"{plain:.1f} s", ratio, "1/20")


def full_shape_step(model: Path) -> None:
    from benchmarks.full_model import full_model
    from formula_kit.dataset import Sample
    from formula_kit.doctor.rehearsal import WITH_GRPO
    from formula_kit.recipe import load_recipe
    from formula_kit.render import render_batch
    from formula_kit.rl.grpo.training import grpo_pass
    from formula_kit.train.job import Job
    from formula_kit.train.log import RunLog

    small = {"steps": 1, "batch_size": 1, "group_size": 2, "candidates": 1, "max_new_tokens": 4}
    changes = [f"passes.grpo.{key}={value}" for key, value in small.items()]
    recipe = load_recipe("internvl3.5-1b", [WITH_GRPO, *changes, "runtime.precision=bfloat16"])
    samples = [Sample("one", "x=1", render_batch(["x=1"])[0].png)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        places = full_model(model), folder / "model", folder / "scratch"
        job = Job(*places, samples, RunLog(folder), recipe.degradation, max_tiles=1, runtime=recipe.runtime)
        spent = cpu_seconds(lambda: grpo_pass(job, recipe.passes[-1]))
        (step,) = job.log.rows()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print("| Full shape | CPU seconds | Peak GB | Rewards' share of the step | Target |\n|---|--:|--:|--:|--:|")
    print(
        f"| One step and its merge | {spent:.0f} | {peak:.1f} | {step['reward_seconds'] / step['seconds']:.1%} | 10% |"
    )
    print(f"\nIts row of the log: {step}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="steps to time")
    parser.add_argument("--full-shape", type=Path, metavar="DIR", help="where the random model is, or is to be kept")
    args = parser.parse_args()
    if args.full_shape:
        full_shape_step(args.full_shape)
    else:
        compare(args.repeats)


if __name__ == "__main__":
    main()
