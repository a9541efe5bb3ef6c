"""Inputs and clocks that several benchmarks share."""

import io
import random
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from pathlib import Path

from formula_kit.augment import Degradation, degrade
from formula_kit.data_gen import FormulaSampler
from formula_kit.dataset import Sample, read_samples
from formula_kit.dataset.sample import ImageSource
from formula_kit.latex import to_latex
from formula_kit.render import render

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
HELD_OUT = 1000
# A child starts with its parent's peak memory, so a small process stands between this one and the command.
LAUNCHER = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def competition_sized(count: int, seed: int = 0) -> list[str]:
    """Distinct formulas of 130 to 500 characters that compile: arXiv formulas joined as the competition's are."""
    rng = random.Random(seed)
    lines = (SHARED / "arxiv" / "tokenised.txt").read_text(encoding="utf-8").splitlines()
    pool = rng.sample(lines, min(len(lines), 2 * count + 50))
    pool = [formula for formula, rendering in zip(pool, render(pool), strict=True) if rendering.compiles]
    formulas: dict[str, None] = {}
    while len(formulas) < count:
        formula = r" \quad \text{and} \quad ".join(rng.sample(pool, rng.choice([1, 2, 2, 3])))
        # The source puts a space between all tokens, which the competition's labels don't.
        if 130 <= len(formula.replace(" ", "")) <= 500:
            formulas[formula] = None
    return list(formulas)


def held_out_arxiv(count: int = HELD_OUT) -> list[Sample]:
    """Of the first `count` arXiv formulas, which nothing was trained or tuned on, those that compile, with images."""
    lines = (SHARED / "arxiv" / "tokenised.txt").read_text(encoding="utf-8").splitlines()
    labels = [to_latex(line) for line in lines[: min(count, HELD_OUT)]]
    pairs = enumerate(zip(labels, render(labels), strict=True))
    return [Sample(f"arxiv{number}", label, made.png) for number, (label, made) in pairs if made.compiles]


def degraded(image: ImageSource, seed: int | tuple[int, ...]) -> bytes:
    """A PNG of the image after two operations at the default strength."""
    degrade(image, Degradation(clean_share=0), seed).image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def real_images() -> dict[str, list[Sample]]:
    """Other people's pictures, by their source. Nothing was trained on them."""
    real, benchmarks = list(read_samples(SHARED / "real_images")), SHARED / "benchmarks"
    found = {
        "im2latex's pages": list(read_samples(benchmarks / "im2latex")),
        "TexTeller's printed images": [sample for sample in real if "printed" in sample.id],
        "UniMER's printed images": [sample for sample in read_samples(benchmarks / "unimer") if sample.image],
        "UniMER's screenshots": [sample for sample in real if "screenshot" in sample.id],
    }
    return {name: [replace(s, latex=to_latex(s.latex)) for s in samples] for name, samples in found.items()}


def generated(count: int, seed: int, max_symbols: int | None, table: float | None = None) -> list[Sample]:
    """Formulas from the built-in generator, with their images."""
    made = FormulaSampler(max_symbols=max_symbols, table=table).rendered(seed, count)
    return [Sample(f"s{number}", latex, rendering.png) for number, (latex, rendering) in enumerate(made)]


def cpu_clock() -> float:
    """The CPU time of this process and of the programs that it has run."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def cpu_seconds(work: Callable[[], object]) -> float:
    start = cpu_clock()
    work()
    return cpu_clock() - start


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(*arguments: object, statuses: Container[int] = (0,)) -> Cost:
    """What a formula-kit command costs. It must end with one of `statuses`."""
    command = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "formula_kit", *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode not in statuses:
        done.check_returncode()
    cpu, kilobytes = done.stdout.split()
    return Cost(time.perf_counter() - start, float(cpu), int(kilobytes) / 1024)


def misread(formula: str, rng: random.Random) -> str:
    """Change one letter or digit that stands alone, so that the result still compiles and costs a full comparison."""
    places = [found.start() for found in re.finditer(r"(?<= )[abd-kn-qs-z2-9](?= )", formula)]
    if not places:
        return formula + " + 1"
    place = rng.choice(places)
    return formula[:place] + rng.choice([c for c in "23456789" if c != formula[place]]) + formula[place + 1 :]
