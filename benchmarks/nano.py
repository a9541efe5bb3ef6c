"""A model on formulas and images that it has not seen, by greedy decoding and checked by rendering.

In the competition's rendering an answer is right when it has the label's pixels. On other people's images it is right
when every symbol is (ExpRate@CDM). Every degraded image has two operations.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.tables import header, row
from benchmarks.workload import SHARED, cpu_clock, degraded, generated, held_out_arxiv, real_images
from formula_kit.dataset import Sample, read_samples
from formula_kit.eval import ScoreSettings, score
from formula_kit.model.model import Model, load_model
from formula_kit.predict import Decoding, predict_samples

SEED = 9001


def read(model: Model, samples: Sequence[Sample], mode: str, *, by_symbols: bool) -> tuple[str, float, str]:
    """The share of right answers, the CPU time, and how many of the answers that the checker confirmed are wrong."""
    start = cpu_clock()
    predictions = list(predict_samples(model, samples, Decoding(mode=mode)))
    spent = cpu_clock() - start
    card = score({made.id: made.latex for made in predictions}, samples, ScoreSettings(benchmark=by_symbols))
    outcomes = {sample.id: sample.benchmark.cdm == 1 if by_symbols else sample.hash for sample in card.samples}
    confirmed = [outcomes[made.id] for made in predictions if made.status in ("verified", "aligned")]
    return f"{sum(outcomes.values()) / len(outcomes):.1%}", spent, f"{confirmed.count(False)} of {len(confirmed)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="nano")
    parser.add_argument("--count", type=int, default=1000, help="the most samples in a row")
    args = parser.parse_args()
    model, arxiv = load_model(args.model), held_out_arxiv(args.count)
    short = generated(args.count, SEED, 20, table=0)
    rendered = {
        "arXiv formulas in the competition's rendering": arxiv,
        "The same, degraded": [
            replace(s, image=degraded(s.image, (SEED, n)), clean=s.image) for n, s in enumerate(arxiv)
        ],
        "The organisers' samples": list(read_samples(SHARED / "organisers")),
        "Generated from the built-in seed, up to 20 symbols": short,
    }
    foreign = real_images()
    header("Unseen input", "Images", "Greedy", "Checked", "Confirmed, but wrong", "CPU time of checked to greedy")
    for name, samples in (rendered | foreign).items():
        samples = samples[: args.count]
        greedy, quick, _ = read(model, samples, "greedy", by_symbols=name in foreign)
        checked, slow, wrong = read(model, samples, "checked", by_symbols=name in foreign)
        row(name, len(samples), greedy, checked, wrong, f"{slow / quick:.1f}×")


if __name__ == "__main__":
    main()
