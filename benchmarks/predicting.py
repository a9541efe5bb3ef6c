"""Batched prediction against transformers' `generate` on one image at a time, with the same model.

python -m benchmarks.predicting [--model nano] [--count 200]
"""

import argparse
import time

from benchmarks.tables import header, judged, row
from benchmarks.workload import generated
from formula_kit.dataset import Sample
from formula_kit.images import load_image
from formula_kit.model.model import Model, load_model
from formula_kit.predict import Decoding, extract_latex, predict_samples

BUDGET = 256


def one_at_a_time(model: Model, sample: Sample) -> str:
    inputs = {name: value.to(model.network.device) for name, value in model.encode([load_image(sample.image)]).items()}
    output = model.network.generate(**inputs, max_new_tokens=BUDGET, do_sample=False, use_cache=True)
    return extract_latex(model.tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="nano")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--max-symbols", type=int, default=60)
    args = parser.parse_args()
    model = load_model(args.model)
    samples = generated(args.count, 9000, args.max_symbols)
    list(predict_samples(model, samples[:4], Decoding(max_new_tokens=BUDGET)))  # One-off preparation isn't timed.

    start = time.perf_counter()
    plain = [one_at_a_time(model, sample) for sample in samples]
    baseline = time.perf_counter() - start
    header(f"{len(samples)} images", "Images a second", "Speed-up", "Target")
    row("transformers' `generate`, one image at a time", f"{len(samples) / baseline:.1f}", "1×", "")
    for mode, target in (("greedy", 4), ("constrained", 0), ("checked", 0)):
        start = time.perf_counter()
        predictions = list(predict_samples(model, samples, Decoding(mode=mode, max_new_tokens=BUDGET)))
        spent, name = time.perf_counter() - start, f"`--mode {mode}`"
        if mode == "greedy":
            same = sum(made.latex == latex for made, latex in zip(predictions, plain, strict=True))
            name += f", with the same answer for {same}"
        gain = judged(f"{baseline / spent:.1f}×", baseline / spent >= target)
        row(name, f"{len(samples) / spent:.1f}", gain, f"{target}×" * (target > 0))


if __name__ == "__main__":
    main()
