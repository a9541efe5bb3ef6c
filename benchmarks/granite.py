"""The competition, rehearsed on granite-docling-258M: the `granite` recipe, its export, and `hosted` mode.

The run validates on held-out formulas. Its last stage is exported whatever it scores, so nothing is chosen on them.
It needs a GPU, except with `--small`, and may be started with `torchrun --nproc-per-node N -m`.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean

from benchmarks.experiment import paired_gain, remembered, write_real_formulas
from benchmarks.tables import header, row
from formula_kit.dataset import Sample, read_samples
from formula_kit.eval import Scorecard, score
from formula_kit.eval.figures import Figure
from formula_kit.eval.uncertainty import estimate_figure
from formula_kit.export import export_model
from formula_kit.predict import Checkpoint, Decoding, Predictor
from formula_kit.recipe import Recipe, load_recipe
from formula_kit.recipe.identity import Identity
from formula_kit.recipe.layout import RunLayout, validation_sets
from formula_kit.recipe.runner import run_recipe
from formula_kit.recipe.stages import read_answers
from formula_kit.train.cluster import Cluster
from formula_kit.train.validation import greedy_answers, load_for_validation

HELD_OUT = 202
PUBLISHED = "base, as published"
SMALL_STEPS = {"llm": 140, "projector": 10, "vision": 14, "llm-projector": 50}
SMALL = [
    "max_tiles=1",
    "data.synthetic.generate.count=3000",
    *(
        f"passes.{name}.{setting}"
        for name, steps in SMALL_STEPS.items()
        for setting in (f"steps={steps}", "batch_size=8", "rank=32", "alpha=64")
    ),
]
Points = list[list[float]]
"""Each answer's official score from 0 to 1: on the clean images, then on the degraded ones."""


def points_of(cards: Sequence[Scorecard]) -> Points:
    return [[sample.verdict.points for sample in card.samples] for card in cards]


def base_as_published(recipe: Recipe, sets: list[list[Sample]], cluster: Cluster) -> Points:
    """With its own tile budget, which is larger than the recipe's."""
    model = load_for_validation(recipe.model, recipe.runtime)
    return points_of([score(greedy_answers(model, samples, cluster), samples) for samples in sets])


def hosted(stage: str, out: Path, sets: list[list[Sample]], cluster: Cluster) -> Points:
    """The exported folder in `hosted` mode. The export itself tries a few images with transformers alone."""
    precision = cluster.once(lambda: export_model(stage, out, limit=4, overwrite=True).precision)
    cards = []
    with Predictor(Checkpoint(model=str(out), precision=precision), Decoding(mode="hosted")) as predictor:
        for samples in sets:
            own = [(one.id, one.latex) for one in predictor.predict_samples(samples[cluster.rank :: cluster.size])]
            cards.append(score(dict(chain(*cluster.gather(own))), samples))
    return points_of(cards)


def by_formula(points: Points) -> list[float]:
    return list(map(fmean, zip(*points, strict=True)))


def removed(points: Points, base: Points) -> str:
    """The share of the base's lost points that is gone, with a paired interval."""
    gained_and_lost = [(own - was, 1 - was) for own, was in zip(by_formula(points), by_formula(base), strict=True)]
    share = estimate_figure(Figure("removed"), gained_and_lost)
    return f"{share.value:.0f}% ({share.low:.0f} to {share.high:.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--small", action="store_true", help="one tile and 1,712 samples, which a CPU can train on")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a recipe value")
    args = parser.parse_args()
    folder, cluster = args.folder.resolve(), Cluster.join()
    cluster.once(partial(write_real_formulas, folder, held_out=HELD_OUT))
    data = [f"data.real.path={folder / 'real.txt'}", f"validation.path={folder / 'held-out.parquet'}"]
    recipe, run = load_recipe("granite", [*data, *SMALL * args.small, *args.set]), RunLayout(folder / "run")
    results = folder / f"results-{Identity.of(recipe).stages()[-1][:12]}"
    if not cluster.once(results.exists):  # A finished run refuses to start again.
        run_recipe(recipe, run.folder)
        results.mkdir(exist_ok=True)
    sets, names = [list(read_samples(file)) for file in validation_sets(run.data)], recipe.stage_names()
    rows = {
        name: points_of([score(read_answers(file), own) for file, own in zip(run.predictions(name), sets, strict=True)])
        for name in names
    }
    exported = partial(hosted, run.model(names[-1]), folder / "submission", sets, cluster)
    rows["hosted"] = remembered(results / "hosted.json", exported, cluster)
    if not args.small:
        published = partial(base_as_published, recipe, sets, cluster)
        rows = {PUBLISHED: remembered(results / "published.json", published, cluster), **rows}
    if cluster.leads:
        report(rows)


def report(rows: dict[str, Points]) -> None:
    base = max(rows.get(PUBLISHED, rows["base"]), rows["base"], key=lambda points: fmean(by_formula(points)))
    header(f"{len(base[0])} formulas", "Clean", "Degraded", "Against the row above", "Of the better base's lost points")
    before = None
    for name, points in rows.items():
        gain = paired_gain(by_formula(points), by_formula(before)) if before else ""
        row(name, *(f"{100 * fmean(own):.1f}" for own in points), gain, removed(points, base))
        before = points


if __name__ == "__main__":
    main()
