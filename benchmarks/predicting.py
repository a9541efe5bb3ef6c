"""Prediction against transformers' `generate` on sorted batches of 32, on held-out arXiv formulas, with the same model.

python -m benchmarks.predicting [--model nano] [--count 512] [--modes greedy checked]

Both sides start from the image files. On a CPU the time is CPU time, TeX's included.
"""

import argparse
import math
import time
from collections.abc import Callable, Sequence

from benchmarks.tables import header, row
from benchmarks.workload import cpu_clock, held_out_arxiv
from formula_kit.dataset import Sample
from formula_kit.images import load_image
from formula_kit.model.model import Model, load_model
from formula_kit.parallel import batched
from formula_kit.predict import Decoding, extract_latex, predict_samples

BUDGET, BATCH_SIZE = 256, 32


def generate_sorted(model: Model, samples: Sequence[Sample]) -> list[str]:
    """Sorted by tiles, so that little is padding, and then by area, so that a batch's replies end together."""
    images, answers = [load_image(sample.image) for sample in samples], {}
    order = sorted(range(len(images)), key=lambda n: (model.request_length(images[n].size), math.prod(images[n].size)))
    for batch in batched(order, BATCH_SIZE):
        inputs = {
            name: value.to(model.network.device) for name, value in model.encode([images[n] for n in batch]).items()
        }
        output = model.network.generate(**inputs, max_new_tokens=BUDGET, do_sample=False, use_cache=True)
        replies = model.tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        answers.update(zip(batch, map(extract_latex, replies), strict=True))
    return [answers[number] for number in range(len(images))]


def timed[T](model: Model, work: Callable[[], T]) -> tuple[T, float]:
    clock = cpu_clock if model.network.device.type == "cpu" else time.perf_counter
    start = clock()
    return work(), clock() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="nano")
    parser.add_argument("--count", type=int, default=512)
    parser.add_argument("--modes", nargs="+", default=["greedy", "constrained", "checked"])
    args = parser.parse_args()
    model, samples = load_model(args.model), held_out_arxiv(args.count)

    def predict(mode: str, samples: Sequence[Sample]) -> list[str]:
        return [made.latex for made in predict_samples(model, samples, Decoding(mode=mode, max_new_tokens=BUDGET))]

    generate_sorted(model, samples[:2])
    plain, baseline = timed(model, lambda: generate_sorted(model, samples))
    header(f"{len(samples)} arXiv formulas", "Images a second", "Speed-up")
    row(f"transformers' `generate`, sorted batches of {BATCH_SIZE}", f"{len(samples) / baseline:.1f}", "1×")
    for mode in args.modes:
        predict(mode, samples[:4])  # One-off preparation isn't timed.
        answers, spent = timed(model, lambda mode=mode: predict(mode, samples))
        same = sum(ours == theirs for ours, theirs in zip(answers, plain, strict=True))
        name = f"`--mode {mode}`" + f", with the same answer for {same}" * (mode == "greedy")
        row(name, f"{len(samples) / spent:.1f}", f"{baseline / spent:.2f}×")


if __name__ == "__main__":
    main()
