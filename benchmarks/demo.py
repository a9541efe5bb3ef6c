"""How long the demo takes to answer, beside running `predict` for each image."""

import argparse
import time
from statistics import median

import httpx

from benchmarks.tables import header, row
from benchmarks.workload import SHARED, cpu_clock, degraded, generated, measure
from formula_kit.demo import open_demo


def time_image(client: httpx.Client, content: bytes) -> tuple[float, float, float]:
    """Seconds from sending an image to its answer, by the clock and of CPU time; and the CPU time of an edit."""
    start, cpu = time.perf_counter(), cpu_clock()
    image = client.post("images", content=content).raise_for_status().json()["image"]
    latex = client.post("read", json={"image": image, "model": 0}).raise_for_status().json()["latex"]
    elapsed, answered = time.perf_counter() - start, cpu_clock()
    client.post("compare", json={"image": image, "latex": f"{latex}+1"}).raise_for_status()
    return elapsed, answered - cpu, cpu_clock() - answered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="nano")
    parser.add_argument("--count", type=int, default=16, help="images of each kind")
    args = parser.parse_args()
    clean = [sample.image for sample in generated(args.count, seed=41, max_symbols=40)]
    files = sorted((SHARED / "real_images").glob("*.png"))
    files = files[:: max(1, len(files) // args.count)][: args.count]
    kinds = {
        "Demo, clean renderings": clean,
        "Demo, degraded renderings": [degraded(png, seed) for seed, png in enumerate(clean)],
        "Demo, real images": [file.read_bytes() for file in files],
    }
    header("One image", "Median seconds", "Median CPU seconds", "Most CPU seconds", "An edit, median CPU seconds")
    with open_demo(args.model, port=0) as url, httpx.Client(base_url=url, timeout=600) as client:
        for kind, images in kinds.items():
            elapsed, cpu, edits = zip(*(time_image(client, content) for content in images), strict=True)
            row(kind, *(f"{value:.2f}" for value in (median(elapsed), median(cpu), max(cpu), median(edits))))
    cost = measure("predict", files[0], "--model", args.model)
    row("`predict`, one real image", f"{cost.seconds:.2f}", f"{cost.cpu_seconds:.2f}", "", "")


if __name__ == "__main__":
    main()
