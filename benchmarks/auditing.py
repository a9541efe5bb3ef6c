"""How many wrong labels `audit` finds, how many right ones it suspects, and how fast, beside `score DATA DATA`.

    python -m benchmarks.auditing [--count 600] [--first-line N] [--images rendered|real|mathtext]

One symbol is changed in a quarter of the labels of arXiv formulas. Every degraded image has two operations, and its
clean image is withheld. The formulas are the held-out ones, unless `--first-line` names others to develop with.
"""

import argparse
import random
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.matcher import mathtext_images
from benchmarks.tables import header, row
from benchmarks.workload import SHARED, cpu_clock, degraded, held_out_arxiv, real_images
from formula_kit.audit import audit_samples
from formula_kit.dataset import Sample
from formula_kit.eval import score
from formula_kit.latex import ParseError, to_latex
from formula_kit.latex.parser import parse_with_spans
from formula_kit.latex.tree import Symbol, walk
from formula_kit.render import COMPETITION, PAPER, Style, render

GREEK = "alpha beta gamma delta epsilon theta lambda mu nu xi pi rho sigma tau phi psi omega Gamma Delta Phi Omega"
KINDS = [
    list(string.digits),
    list(string.ascii_lowercase),
    list(string.ascii_uppercase),
    [f"\\{name}" for name in GREEK.split()],
    ["+", "-", r"\pm", r"\times"],
    ["=", "<", r"\equiv", r"\sim"],
]


def arxiv(count: int, first_line: int | None) -> list[Sample]:
    if first_line is None:
        return held_out_arxiv(count)
    lines = (SHARED / "arxiv" / "tokenised.txt").read_text(encoding="utf-8").splitlines()
    labels = [to_latex(line) for line in lines[first_line : first_line + count]]
    made = enumerate(zip(labels, render(labels), strict=True))
    return [Sample(f"line{first_line + n}", label, own.png) for n, (label, own) in made if own.compiles]


def with_one_symbol_changed(latex: str, rng: random.Random) -> str:
    """A symbol anywhere, scripts included, becomes another of its kind."""
    try:
        tree, spans = parse_with_spans(latex)
    except ParseError:
        return latex
    places = [(node, kind) for node in walk(tree) if isinstance(node, Symbol) for kind in KINDS if node.text in kind]
    if not places:
        return latex
    node, kind = rng.choice(places)
    start, end = spans[node]
    return f"{latex[:start]}{rng.choice([other for other in kind if other != node.text])} {latex[end:]}"


def changed_labels(chosen: Sequence[Sample], rng: random.Random, style: Style = PAPER) -> dict[str, str]:
    """Each compiles, and has another picture than the old one."""
    labels = [with_one_symbol_changed(sample.latex, rng) for sample in chosen]
    rows = zip(chosen, labels, render(labels, style=style), render([s.latex for s in chosen], style=style), strict=True)
    return {
        sample.id: label
        for sample, label, new, old in rows
        if new.compiles and old.compiles and new.digest != old.digest
    }


def share(part: int, whole: int) -> str:
    return f"{part / whole:.1%} ({part} of {whole})"


def on_other_images(sets: dict[str, list[Sample]]) -> None:
    """There are few, so each image counts twice: with its label, and with that changed."""
    header("Images", "Way", "Found", "False alarms", "Unjudged", words=2)
    for matcher in (None, "nano"):
        totals = Counter[str]()
        for name, samples in sets.items():
            counts, rng = Counter[str](), random.Random(0)
            for turn in range(4):
                wrong = changed_labels(samples[turn::4], rng)
                given = [replace(sample, latex=wrong.get(sample.id, sample.latex)) for sample in samples]
                right = {sample.id for sample in samples[(turn + 1) % 4 :: 4]}
                audit = audit_samples([s for s in given if s.id in right or s.id in wrong], matcher=matcher, workers=1)
                suspects = {own.id for own in audit.suspects}
                counts.update(wrong=len(wrong), found=len(suspects & wrong.keys()), right=len(right))
                counts.update(alarms=len(suspects & right), unjudged=audit.counts["unjudged"])
            totals.update(counts)
            row(name, *_figures(matcher, counts))
        row("All", *_figures(matcher, totals))


def _figures(matcher: str | None, counts: Counter[str]) -> tuple[str, ...]:
    way = "With the matcher" if matcher else "Pixels alone"
    pairs = ("found", "wrong"), ("alarms", "right")
    return way, *(share(counts[part], counts[whole]) for part, whole in pairs), str(counts["unjudged"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=600)
    parser.add_argument("--first-line", type=int)
    parser.add_argument("--images", choices=("rendered", "real", "mathtext"), default="rendered")
    args = parser.parse_args()
    if args.images != "rendered":
        return on_other_images(real_images() if args.images == "real" else mathtext_images())
    originals = arxiv(args.count, args.first_line)
    rng = random.Random(0)
    wrong = changed_labels(rng.sample(originals, len(originals) // 4), rng, COMPETITION)
    clean = [replace(sample, latex=wrong.get(sample.id, sample.latex)) for sample in originals]
    header("Images", "Way", "Found", "False alarms", "Unjudged", "Right suggestions", "Samples a CPU second", words=2)
    scans = [replace(own, image=degraded(own.image, n)) for n, own in enumerate(clean)]
    for kind, samples, matcher in (("clean", clean, None), ("degraded", scans, None), ("degraded", scans, "nano")):
        start = cpu_clock()
        audit = audit_samples(samples, matcher=matcher, workers=1)
        speed = len(samples) / (cpu_clock() - start)
        suggested = {own.id: own.suggestion or "" for own in audit.suspects}
        mended = sum(bool(own.hash) for own in score(suggested, [s for s in originals if s.id in wrong]).samples)
        figures = (
            share(len(suggested.keys() & wrong), len(wrong)),
            share(len(suggested.keys() - wrong), len(samples) - len(wrong)),
        )
        row(
            kind,
            "`audit`" + " without PyTorch" * (not matcher),
            *figures,
            audit.counts["unjudged"],
            share(mended, len(wrong)),
            f"{speed:.0f}",
        )
        if matcher:
            continue
        start = cpu_clock()
        failed = {own.id for own in score(samples, samples).samples if not own.hash}
        figures = (
            share(len(failed & wrong.keys()), len(wrong)),
            share(len(failed - wrong.keys()), len(samples) - len(wrong)),
        )
        row(kind, "`score DATA DATA`", *figures, "", "", f"{len(samples) / (cpu_clock() - start):.0f}")


if __name__ == "__main__":
    main()
