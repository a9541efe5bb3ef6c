"""Greedy, constrained and checked decoding side by side, on clean and on degraded images.

    python -m benchmarks.decoding_modes [--model nano] [--count 1000]

An answer is right when it renders to the label's pixels. Every degraded image has two operations.
"""

import argparse
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from sklearn.metrics import roc_auc_score

from benchmarks.workload import cpu_clock, generated, trained_on
from formula_kit.augment import Degradation, degrade
from formula_kit.dataset import Sample
from formula_kit.eval import score
from formula_kit.model.model import Model, load_model
from formula_kit.predict import Decoding, predict_samples

REPORT_SEED = 9000
TARGETS = {"clean": "50%", "degraded": "33%"}


def degraded(samples: Sequence[Sample], seed: int) -> Iterator[Sample]:
    for number, sample in enumerate(samples):
        file = io.BytesIO()
        degrade(sample.image, Degradation(clean_share=0), (seed, number)).image.save(file, "PNG", compress_level=1)
        yield replace(sample, image=file.getvalue(), clean=sample.image)


def rows(model: Model, kind: str, samples: Sequence[Sample], max_new_tokens: int) -> Iterator[str]:
    for mode in ("greedy", "constrained", "checked"):
        start = cpu_clock()
        predictions = list(predict_samples(model, samples, Decoding(mode=mode, max_new_tokens=max_new_tokens)))
        spent = cpu_clock() - start
        card = score({prediction.id: prediction.latex for prediction in predictions}, samples)
        right = [bool(sample.hash) for sample in card.samples]
        errors = right.count(False)
        if mode == "greedy":
            baseline, was_right = errors, right
        removed = f"{1 - errors / baseline:.1%}" if baseline and mode != "greedy" else ""
        spoilt = sum(before and not after for before, after in zip(was_right, right, strict=True))
        auc = f"{roc_auc_score(right, [p.confidence for p in predictions]):.3f}" if 0 < errors < len(right) else ""
        claims = []
        for status in ("verified", "aligned"):
            outcomes = [ok for p, ok in zip(predictions, right, strict=True) if p.status == status]
            claims.append(f"{outcomes.count(False)} of {len(outcomes)}" if mode == "checked" else "")
        if mode == "checked":
            removed += f" (target {TARGETS[kind]})"
            auc += " (target 0.95)" * (kind == "degraded")
        figures = f"{card.score:.1f}", f"{card.compile_rate:.1f}", errors, removed, spoilt, auc, *claims
        yield "| " + " | ".join(map(str, (kind, mode, *figures, f"{1000 * spent / len(samples):.0f}"))) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="nano")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=REPORT_SEED)
    parser.add_argument("--max-symbols", type=int, default=60)
    parser.add_argument("--max-tiles", type=int)
    parser.add_argument("--max-new-tokens", type=int, default=Decoding().max_new_tokens)
    parser.add_argument("--trained-in", type=Path, metavar="RUN", help="a run whose formulas are left out")
    args = parser.parse_args()
    model = load_model(args.model, max_tiles=args.max_tiles)
    clean = generated(args.count, args.seed, args.max_symbols, trained_on(args.trained_in))
    print(f"{args.model}, {len(clean):,} formulas of up to {args.max_symbols} symbols, seed {args.seed}\n")
    print(
        "| Images | Mode | Score | Compile % | Errors | Greedy's errors removed | Right answers spoilt | Confidence AUC"
        " | Wrongly `verified` (target 0) | Wrongly `aligned` | CPU ms an image |"
    )
    print("|---" * 11 + "|")
    for kind, samples in (("clean", clean), ("degraded", list(degraded(clean, args.seed)))):
        for row in rows(model, kind, samples, args.max_new_tokens):
            print(row, flush=True)


if __name__ == "__main__":
    main()
