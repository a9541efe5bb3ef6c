"""Write `arxiv.txt` and `validation.txt`, the real formulas of `formula-kit run nano`, into the current folder.

They are the arXiv formulas that compile, less the held-out ones and whatever resembles a formula that is measured on.
"""

import json
import re
from pathlib import Path

from rapidfuzz import fuzz, process

from benchmarks.workload import HELD_OUT, SHARED
from formula_kit.dataset import read_samples
from formula_kit.latex import normalize, tokenize
from formula_kit.render import render

VALIDATION = 200
MEASURED = ("arxiv/as_typed.txt", "benchmarks/im2latex", "benchmarks/unimer", "real_images", "organisers")
# What two spellings of one formula may differ in.
_SPELLING = re.compile(r"[{}^_'~&$ ]|\\(?:[,;:! \\]|q?quad|left|right|[dt]?frac|over|prime|(?:math)?(?:rm|bf|cal))")


def symbols(label: str) -> str:
    return " ".join(token for token in tokenize(normalize(label)) if not _SPELLING.fullmatch(token)).rstrip(" .,;")


def unmeasured() -> list[str]:
    """The first `VALIDATION` are for making choices on, and the rest for training."""
    lines = (SHARED / "arxiv" / "tokenised.txt").read_text(encoding="utf-8").splitlines()
    measured = [sample.latex for name in MEASURED for sample in read_samples(SHARED / name, []) if sample.latex]
    measured += [pair["gt"] for pair in json.loads((SHARED / "benchmarks" / "cdm_vectors.json").read_bytes())]
    measured, lines = measured + lines[:HELD_OUT], lines[HELD_OUT:]
    texts = ([symbols(label) for label in labels] for labels in (lines, measured))
    near = process.cdist(*texts, scorer=fuzz.ratio, score_cutoff=95, dtype="uint8").any(axis=1)
    pictures = {made.digest for made in render(measured) if made.compiles}
    return [
        line
        for line, made, is_near in zip(lines, render(lines), near, strict=True)
        if made.compiles and not is_near and made.digest not in pictures
    ]


def main() -> None:
    kept = [f"{line}\n" for line in unmeasured()]
    Path("validation.txt").write_text("".join(kept[:VALIDATION]), encoding="utf-8")
    Path("arxiv.txt").write_text("".join(kept[VALIDATION:]), encoding="utf-8")
    print(f"{len(kept) - VALIDATION:,} formulas to train on")


if __name__ == "__main__":
    main()
