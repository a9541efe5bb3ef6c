"""The bundled model on formulas that it has not seen, with plain greedy decoding; optionally beside another model."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.workload import SHARED, generated, trained_on
from formula_kit.augment import Degradation, augment_dataset
from formula_kit.dataset import Sample, read_samples, write_samples
from formula_kit.eval import Scorecard, score
from formula_kit.latex import normalize
from formula_kit.model.model import Model, load_model
from formula_kit.predict import Decoding, predict_samples

SEED = 9001
BANDS = {"Up to 20 symbols": (20, 96.5, 85), "Up to 60 symbols": (60, 80, 60), "Full length": (None, None, None)}


def read(model: Model, samples: list[Sample], max_new_tokens: int = 400) -> tuple[Scorecard, float]:
    """The scorecard, and the seconds an image."""
    start = time.perf_counter()
    answers = {
        made.id: made.latex
        for made in predict_samples(model, samples, Decoding(mode="greedy", max_new_tokens=max_new_tokens))
    }
    seconds = (time.perf_counter() - start) / len(samples)
    return score(answers, samples), seconds


def degraded(samples: list[Sample], folder: Path) -> list[Sample]:
    write_samples(samples, folder / "clean.parquet")
    augment_dataset(folder / "clean.parquet", folder / "degraded", Degradation(clean_share=0), seed=SEED)
    return list(read_samples(folder / "degraded"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="nano")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument(
        "--trained-in", type=Path, required=True, help="a `run nano` folder, whose formulas are left out"
    )
    parser.add_argument("--beside", help="another model, which reads the first ten of the middle band too")
    args = parser.parse_args()
    seen = trained_on(args.trained_in)
    model = load_model(args.model)
    sets = {name: generated(args.count, SEED, limit, seen) for name, (limit, *_) in BANDS.items()}
    print(f"| Exact pixel match, {args.count:,} each | Clean | Target | Degraded | Target | ms an image |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (_, *targets) in BANDS.items():
        with tempfile.TemporaryDirectory() as scratch:
            (clean, seconds), (hard, _) = read(model, sets[name]), read(model, degraded(sets[name], Path(scratch)))
        cells = [
            f"{card.hash_rate:.1f}% | {f'{target}%' if target else ''}"
            for card, target in zip((clean, hard), targets, strict=True)
        ]
        print(f"| {name} | {' | '.join(cells)} | {1000 * seconds:.0f} |", flush=True)

    organisers = list(read_samples(SHARED / "organisers"))
    known = sum(normalize(sample.latex or "") in seen for sample in organisers)
    print(f"\nOf the organisers' ten, {known} are in the training data.\n")
    print("| Model | Images | Score | Seconds an image |\n|---|---|--:|--:|")
    models = {args.model: model} | ({args.beside: load_model(args.beside, max_tiles=1)} if args.beside else {})
    for name, reader in models.items():
        for title, samples in (
            ("The organisers' ten", organisers),
            ("Ten of up to 60 symbols", sets["Up to 60 symbols"][:10]),
        ):
            card, seconds = read(reader, samples)
            print(f"| {name} | {title} | {card.score:.0f} | {seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main()
