"""Describe a dataset on disk, in numbers and in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from formula_kit.data_gen.profile import CATEGORIES, MEASURES, Comparison, Profile, quantile
from formula_kit.dataset import Sample, read_samples
from formula_kit.errors import FormulaKitError, Problem
from formula_kit.images import open_image
from formula_kit.parallel import batched, ordered_map
from formula_kit.progress import progress

TITLES = {"widths": "image width", "heights": "image height", "shapes": "matrix shapes"}
_QUANTILES = {"min": 0.0, "5%": 0.05, "median": 0.5, "95%": 0.95, "max": 1.0}
_LISTED = 12


def profile_dataset(data: str | Path, problems: list[Problem] | None = None, *, workers: int | None = None) -> Profile:
    """The histograms of a dataset, in one pass. Bad rows and images go to `problems`, or raise without the list."""
    profile = Profile()
    # A row's other fields stay here: the workers have no use for them, and they may be too deep to pickle.
    batches = batched((Sample(s.id, s.latex, s.image, where=s.where) for s in read_samples(data, problems)), 500)
    with progress("reading") as bar:
        for part, unreadable in ordered_map(_profile_batch, batches, workers=workers, processes=True):
            if unreadable and problems is None:
                raise FormulaKitError(str(unreadable[0]))
            if problems is not None:
                problems += unreadable
            profile.merge(part)
            bar.update(part.samples)
    if not profile.samples:
        raise FormulaKitError(f"{data} has no samples")
    return profile


def _profile_batch(samples: list[Sample]) -> tuple[Profile, list[Problem]]:
    profile, problems = Profile(samples=len(samples)), []
    for sample in samples:
        if sample.latex and not sample.latex.isspace():
            profile.add_formula(sample.latex)
        if sample.image is not None:
            try:
                width, height = open_image(sample.image).size
            except FormulaKitError as error:
                problems.append(Problem(sample.where, str(error)))
            else:
                profile.widths[width] += 1
                profile.heights[height] += 1
    return profile, problems


def summary(histogram: Counter[int]) -> dict[str, float]:
    mean = sum(value * count for value, count in histogram.items()) / histogram.total()
    return {name: quantile(histogram, share) for name, share in _QUANTILES.items()} | {"mean": round(mean, 1)}


def to_json(names: Sequence[str], profiles: Sequence[Profile], comparison: Comparison | None) -> dict[str, Any]:
    datasets = [
        {"name": name, **_totals(profile)}
        | {key: dict(getattr(profile, key).most_common()) for key in CATEGORIES}
        | {
            key: summary(counts) | {"histogram": dict(sorted(counts.items()))} if counts else None
            for key in MEASURES
            for counts in [getattr(profile, key)]
        }
        for name, profile in zip(names, profiles, strict=True)
    ]
    return {"datasets": datasets} | (asdict(comparison) if comparison else {})


def to_lines(names: Sequence[str], profiles: Sequence[Profile], comparison: Comparison | None) -> Iterator[str]:
    """Plain tables. Two datasets are called A and B."""
    marks = ("A", "B") if comparison else ("",)
    for mark, name, profile in zip(marks, names, profiles, strict=True):
        totals = ", ".join(f"{count:,} {what}" for what, count in _totals(profile).items())
        yield f"{mark}  {name}: {totals}".strip()
    yield ""
    yield _row("", [*_QUANTILES, "mean", *(["KS"] if comparison else [])])
    for key in MEASURES:
        for mark, profile in zip(marks, profiles, strict=True):
            if counts := getattr(profile, key):
                distance = comparison.distance[key] if comparison and mark == "B" else None
                cells = [f"{value:g}" for value in summary(counts).values()]
                yield _row(
                    f"{TITLES.get(key, key):<14}{mark}", cells + ([] if distance is None else [f"{distance:.3f}"])
                )
    for key in CATEGORIES:
        counters: list[Counter[str]] = [getattr(profile, key) for profile in profiles]
        if any(counters):
            divergence = comparison.divergence[key] if comparison else None
            kinds = " and ".join(str(len(counts)) for counts in counters)
            yield ""
            yield f"{TITLES.get(key, key)}: {kinds} kinds" + (
                "" if divergence is None else f", divergence {divergence:.4f} bits"
            )
            for name in commonest(counters, _LISTED):
                yield _row(f"  {shown(name)}", [f"{counts[name] / (counts.total() or 1):.1%}" for counts in counters])
    if comparison and comparison.gaps and comparison.divergence["commands"] is not None:
        yield ""
        yield _row("differing most", [*marks, "bits"])
        for gap in comparison.gaps[:_LISTED]:
            yield _row(f"  {shown(gap.command)}", [f"{gap.first:.2%}", f"{gap.second:.2%}", f"{gap.bits:.5f}"])


def commonest(counters: Sequence[Counter[str]], limit: int) -> list[str]:
    """The names with the largest shares, with each dataset counting alike."""
    shares: dict[str, float] = {}
    for counts in counters:
        total = counts.total()
        for name, count in counts.items():
            shares[name] = shares.get(name, 0) + count / total
    return sorted(shares, key=lambda name: (-shares[name], name))[:limit]


def shown(name: str) -> str:
    """A command as it can be printed. A label may put anything after a backslash, a terminal's escapes included."""
    return r"\(space)" if name == "\\ " else name[:24] if name.isprintable() else ascii(name)


def _totals(profile: Profile) -> dict[str, int]:
    counts = (profile.samples, profile.formulas, profile.unparsed, profile.widths.total())
    return dict(zip(("samples", "formulas", "unparsed", "images"), counts, strict=True))


def _row(title: str, cells: Sequence[str]) -> str:
    return f"{title:<18}" + "".join(f"{cell:>9}" for cell in cells)
