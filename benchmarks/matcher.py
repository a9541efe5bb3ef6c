"""The matcher beside `nano`'s own likelihood, on images that neither was trained on.

    python -m benchmarks.matcher [--images real|mathtext] [--ablations FOLDER]

`real` are the images that are reported on. `mathtext` are for making choices on: other arXiv formulas, drawn by
matplotlib in its own typefaces. `--ablations` trains the built-in recipe's matcher in a folder, whole and with one
ingredient left out.
"""

import argparse
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import numpy as np
import torch
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import math_to_image

from benchmarks.experiment import new_job, write_real_formulas
from benchmarks.nano_data import VALIDATION, unmeasured
from benchmarks.tables import header, row
from benchmarks.workload import held_out_arxiv, real_images
from formula_kit.dataset import Sample
from formula_kit.decoding.checking import Checked, InputImage
from formula_kit.eval.figures import FIGURES
from formula_kit.eval.uncertainty import estimate_difference, estimate_figure
from formula_kit.match import load_matcher
from formula_kit.match.matcher import Matcher, picture_of
from formula_kit.match.symbols import as_read
from formula_kit.match.views import second_view
from formula_kit.model.checkpoint import has_checkpoint
from formula_kit.predict.ranking import Undecided, rank
from formula_kit.recipe import load_recipe
from formula_kit.recipe.data import gather
from formula_kit.train.matcher.cases import LABEL, OWN_ANSWER, Candidate, Case, own_answers, read_cases
from formula_kit.train.matcher.near_misses import EDITS, near_miss
from formula_kit.train.matcher.training import matcher_pass, measure

ABLATIONS = {
    "Everything": {},
    "No contrastive loss": {"contrastive": 0},
    "No ranking loss": {"ranking": 0},
    "No cross-attention": {"cross_attention": False},
}
GALLERY, BINS = 1000, 10
TYPEFACES = ("stix", "stixsans", "dejavuserif", "dejavusans", "cm")


def mathtext_images() -> dict[str, list[Sample]]:
    rng, found = Random(0), {name: list[Sample]() for name in TYPEFACES}
    for number, line in enumerate(unmeasured()[:VALIDATION]):
        name, file = TYPEFACES[number % len(TYPEFACES)], io.BytesIO()
        try:
            font = FontProperties(size=12, math_fontfamily=name)
            math_to_image(f"${as_read(line)}$", file, font, rng.randint(100, 240), "png")
        except ValueError:  # It knows only a part of LaTeX.
            continue
        found[name].append(Sample(f"mathtext{number}", as_read(line), file.getvalue()))
    return found


def cases_of(matcher: Matcher, samples: Sequence[Sample], answers: list[list[Candidate]]) -> list[list[Case]]:
    """Each label with one near miss of every kind, and with the model's likeliest wrong answer.

    They are read in the view that the model answered in, where that answer often wins by construction, and then in the
    matcher's.
    """
    pictures, rng = [picture_of(sample.image) for sample in samples], Random(0)

    def candidates(label: str, beams: list[Candidate]) -> Iterator[Candidate]:
        yield Candidate(label, LABEL, True)
        yield from (Candidate(latex, kind, False) for kind in EDITS if (latex := near_miss(label, kind, rng)))
        yield from [beam for beam in beams if not beam.is_right][:1]

    offered = [list(candidates(as_read(s.latex), beams)) for s, beams in zip(samples, answers, strict=True)]
    return [read_cases(matcher.model, view, offered) for view in (pictures, list(map(second_view, pictures)))]


@dataclass(frozen=True)
class Scored:
    cases: Sequence[Case]
    scores: list[np.ndarray]
    """Of each case's candidates."""

    @classmethod
    def by_matcher(cls, matcher: Matcher, cases: Sequence[Case]) -> "Scored":
        scores = measure(matcher.network, cases)[0].split([len(case.candidates) for case in cases])
        return cls(cases, [own.numpy() for own in scores])

    @classmethod
    def by_likelihood(cls, cases: Sequence[Case]) -> "Scored":
        return cls(cases, [np.array([formula.log_likelihood for formula in case.reading.formulas]) for case in cases])

    def errors(self, kinds: Sequence[str] = (*EDITS, OWN_ANSWER), images: slice = slice(None)) -> np.ndarray:
        """For each image that has such near misses: how many rank above its label, and how many there are."""
        rows = (
            [score >= scores[0] for score, own in zip(scores, case.candidates, strict=True) if own.kind in kinds]
            for case, scores in zip(self.cases[images], self.scores[images], strict=True)
        )
        return np.array([(sum(own), len(own)) for own in rows if own])


def rate(errors: np.ndarray) -> str:
    found = estimate_figure(FIGURES["score"], errors)
    return f"{found.value:.1f}% ({found.low:.1f} to {found.high:.1f})"


def difference(before: np.ndarray, after: np.ndarray) -> str:
    found = estimate_difference(FIGURES["score"], before, after)
    return f"{found.value:+.1f} ({found.low:+.1f} to {found.high:+.1f})"


def calibration_error(probabilities: np.ndarray, is_right: np.ndarray, weights: np.ndarray) -> str:
    """Over ten equal bins."""
    bins = np.minimum(probabilities * BINS, BINS - 1).astype(int)
    return f"{np.abs(np.bincount(bins, weights * (is_right - probabilities))).sum() / weights.sum():.3f}"


def of_labels(matcher: Matcher, scored: Scored) -> str:
    """The calibration error of `probability`. An image's label counts as much as its near misses together."""
    scores = [own for own in scored.scores if len(own) > 1]
    probabilities = matcher.network.probabilities(torch.from_numpy(np.concatenate(scores)))[:, 0].numpy()
    weights = np.concatenate([[1, *[1 / (len(own) - 1)] * (len(own) - 1)] for own in scores])
    return calibration_error(probabilities, np.concatenate([np.arange(len(own)) == 0 for own in scores]), weights)


def report_choices(matcher: Matcher, samples: Sequence[Sample], answers: list[list[Candidate]]) -> None:
    """What `predict` makes of the beams where the checker is no help."""
    cases = [
        Undecided(InputImage.open(sample.image), Checked(texts[0], "doubtful"), 0, texts[1:], is_matchers=True)
        for sample, texts in zip(samples, ([beam.latex for beam in beams] for beams in answers), strict=True)
    ]
    ranked = rank(matcher, cases, None)
    first = np.array([(beams[0].is_right, 1) for beams in answers])
    pairs = zip(ranked, answers, strict=True)
    chosen = np.array([(any(b.is_right and b.latex == own.checked.latex for b in beams), 1) for own, beams in pairs])
    print(f"Right: the first beam {rate(first)}, the chosen one {rate(chosen)}, {difference(first, chosen)}")
    told = [(own.confidence, *right) for own, right in zip(ranked, chosen, strict=True) if own.confidence is not None]
    print(
        f"Calibration error of `confidence`: {calibration_error(*np.array(told).T)}, on {len(told)} of {len(ranked)}\n"
    )


def retrieved(matcher: Matcher, samples: Sequence[Sample], others: Sequence[str]) -> np.ndarray:
    """Whether each image's label is the first among 1,000: those of the samples, and others."""
    gallery = list(dict.fromkeys([*(as_read(sample.latex) for sample in samples), *map(as_read, others)]))[:GALLERY]
    firsts = (matcher.embed_images(sample.image for sample in samples) @ matcher.embed_formulas(gallery).T).argmax(1)
    return np.array([(gallery[first] == as_read(s.latex), 1) for first, s in zip(firsts, samples, strict=True)])


def ablated(folder: Path) -> Iterator[tuple[str, Matcher]]:
    write_real_formulas(folder, training=None)
    recipe = load_recipe("matcher", [f"data.real.path={folder / 'real.txt'}"])
    (settings,), job = recipe.passes, None
    for number, (name, change) in enumerate(ABLATIONS.items()):
        if not has_checkpoint(destination := folder / f"model-{number}"):
            job = job or new_job(recipe, gather(recipe, folder / "data"), folder)
            matcher_pass(replace(job, destination=destination), settings.model_copy(update=change))
        yield name, load_matcher(destination)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", choices=("real", "mathtext"), default="real")
    parser.add_argument("--matcher", default="nano")
    parser.add_argument("--ablations", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    matcher, sets = load_matcher(args.matcher), real_images() if args.images == "real" else mathtext_images()
    samples, others = [sample for own in sets.values() for sample in own], [s.latex for s in held_out_arxiv()]
    answers = own_answers(matcher.model, [picture_of(s.image) for s in samples], [as_read(s.latex) for s in samples])
    plain, cases = cases_of(matcher, samples, answers)
    baselines, ours = list(map(Scored.by_likelihood, (plain, cases))), Scored.by_matcher(matcher, cases)
    found = retrieved(matcher, samples, others)
    ends = np.cumsum([0, *map(len, sets.values())])
    images = {name: slice(*ends[number : number + 2]) for number, name in enumerate(sets)}
    parts = {"All": {}, "All edits": {"kinds": list(EDITS)}} | {
        kind: {"kinds": [kind]} for kind in (*EDITS, OWN_ANSWER)
    }
    columns = "Likelihood", "In the second view", "Matcher", "Against the first", "Against the second", "Retrieved"
    header("Ranked above the label", "Near misses", *columns)
    for name, part in (parts | {name: {"images": own} for name, own in images.items()}).items():
        before, after = [baseline.errors(**part) for baseline in baselines], ours.errors(**part)
        first = "" if "kinds" in part else rate(found[part.get("images", slice(None))])
        row(name, after[:, 1].sum(), *map(rate, [*before, after]), *(difference(own, after) for own in before), first)
    print(f"\nCalibration error of `probability`: {of_labels(matcher, ours)}")
    report_choices(matcher, samples, answers)
    if args.ablations:
        header("Matcher", "Ranked above the label", "Against the first", "Label retrieved", "Calibration error")
        whole = None
        for name, variant in ablated(args.ablations.resolve()):
            scored = Scored.by_matcher(variant, cases)
            whole = scored.errors() if whole is None else whole
            figures = rate(retrieved(variant, samples, others)), of_labels(variant, scored)
            row(name, rate(scored.errors()), difference(whole, scored.errors()), *figures)


if __name__ == "__main__":
    main()
