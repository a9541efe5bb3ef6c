"""`formula-kit run quick` as a whole process: its time, and what it gains on its held-out formulas."""

import tempfile
from pathlib import Path

from benchmarks.tables import header, judged, row
from benchmarks.workload import measure
from formula_kit.recipe.summary import read_summary


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        cost = measure("run", "quick", "--out", folder)
        first, *_, last = read_summary(folder).stages
    header("`run quick`", "Figure", "Target")
    row("Seconds", judged(f"{cost.seconds:.0f}", cost.seconds <= 300), "at most 300")
    row("Score", judged(f"{first.score:.1f} to {last.score:.1f}", last.score - first.score >= 15), "15 more")
    row("Score on degraded images", f"{first.degraded_score:.1f} to {last.degraded_score:.1f}", "")


if __name__ == "__main__":
    main()
