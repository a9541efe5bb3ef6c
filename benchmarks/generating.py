"""Speed and memory of `formula-kit generate`, as a whole process."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.plain import render_alone
from benchmarks.tables import header, judged, row
from benchmarks.workload import competition_sized, measure, seconds
from formula_kit.dataset import read_samples

BASELINE_SAMPLES = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="samples for each timing")
    parser.add_argument("--large", type=int, help="also measure memory at this size, such as 100000")
    args = parser.parse_args()
    header("`generate`", "Samples", "Mean characters", "Samples a second", "Target", "Peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        seed = Path(scratch, "seed.txt")
        seed.write_text("\n".join(competition_sized(min(3000, args.count // 3))), encoding="utf-8")
        jobs = [("The built-in seed", count, []) for count in (args.count, args.large) if count]
        jobs.append(("`--like`, with the fitting", args.count, ["--like", seed]))
        for number, (name, count, options) in enumerate(jobs):
            out = Path(scratch, str(number))
            cost = measure("generate", *options, "--count", count, "--out", out)
            labels, rate = [sample.latex for sample in read_samples(out)], count / cost.seconds
            size = f"{statistics.mean(map(len, labels)):.0f}"
            row(name, f"{count:,}", size, judged(f"{rate:,.0f}", rate >= 300), 300, f"{cost.megabytes:.0f}")
    plain = seconds(lambda: [render_alone(label) for label in labels[:BASELINE_SAMPLES]])
    row("One TeX process a formula (the baseline)", BASELINE_SAMPLES, size, f"{BASELINE_SAMPLES / plain:.0f}", "", "")


if __name__ == "__main__":
    main()
