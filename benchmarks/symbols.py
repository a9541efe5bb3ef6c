"""Whether the symbol-level score ignores what it should and notices the rest, on real formulas with known edits."""

import argparse
import random
import re
from collections.abc import Callable
from statistics import fmean

from benchmarks.workload import competition_sized, misread
from formula_kit.eval import Cause, score


def _at_random(pattern: str, replacement: str) -> Callable[[str, random.Random], str]:
    def edit(formula: str, rng: random.Random) -> str:
        places = list(re.finditer(pattern, formula))
        if not places:
            return formula
        place = rng.choice(places)
        return formula[: place.start()] + replacement + formula[place.end() :]

    return edit


EDITS = {
    "a thin space added": (_at_random(r" = ", r" \, = "), Cause.SPACING),
    "wrapped elsewhere": (lambda formula, rng: rf"\hspace{{{rng.randint(50, 250)}pt}} {formula}", Cause.SPACING),
    "a line break added": (_at_random(r"\\quad \\text\{and\}", r"\\ \text{and}"), Cause.SPACING),
    "`\\dfrac` for `\\frac`": (_at_random(r"\\frac ", r"\dfrac "), Cause.SPACING),
    "one wrong character": (misread, Cause.WRONG_SYMBOL),
    "one sign left out": (_at_random(r" [-+=] ", " "), Cause.MISSING_OR_EXTRA),
    "a superscript lowered": (_at_random(r" \^ ", " _ "), Cause.STRUCTURE),
    "the last third cut off": (lambda formula, rng: formula[: 2 * len(formula) // 3], Cause.CUT_OFF),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=14)
    args = parser.parse_args()
    labels = {str(number): label for number, label in enumerate(competition_sized(args.count, args.seed))}
    print("| Edit | Pairs | Official score | Mean F1 | F1 is 1 | Given the right cause |\n|---|---|---|---|---|---|")
    for name, (edit, cause) in EDITS.items():
        rng = random.Random(args.seed)
        card = score({number: edit(label, rng) for number, label in labels.items()}, labels, diagnose=True)
        # Some edits change nothing, and some make a double subscript.
        kept = [s for s in card.samples if not s.hash and (s.compiles or cause is Cause.CUT_OFF)]
        f1 = [sample.diagnosis.symbols.f1 for sample in kept]
        right = fmean(sample.diagnosis.cause is cause for sample in kept)
        cells = (
            f"{100 * fmean(s.points for s in kept):.1f} | {fmean(f1):.4f} | {f1.count(1) / len(f1):.1%} | {right:.1%}"
        )
        print(f"| {name} | {len(kept)} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
