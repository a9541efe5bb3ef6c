"""How far a score could be from another on a fresh set of the same size.

A sample earns one of a few values, so drawing how often each occurs is the same as drawing the samples themselves.
That takes no longer for a large set, and doesn't depend on the samples' order.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

RESAMPLES = 10_000


@dataclass(frozen=True)
class Estimate:
    """A mean from 0 to 100, or a difference of two, with its 95% interval."""

    value: float
    low: float
    high: float


def estimate(points: Sequence[float], seed: int = 0, *, least: float = 0) -> Estimate:
    """The mean of `points`, which run from `least` to 1, with a percentile bootstrap interval."""
    values, counts = np.unique(points, return_counts=True)
    if len(values) == 1:
        # Resampling would find no doubt. Clopper and Pearson bound the share of samples that could earn otherwise.
        value, others = 100 * float(values[0]), 1 - 0.025 ** (1 / len(points))
        return Estimate(value, value + others * (100 * least - value), value + others * (100 - value))
    draws = np.random.default_rng(seed).multinomial(len(points), counts / len(points), RESAMPLES)
    low, high = np.percentile(100 * (draws * values).sum(axis=1) / len(points), [2.5, 97.5])
    return Estimate(100 * sum(points) / len(points), float(low), float(high))


def paired_p_value(differences: Sequence[float], seed: int = 0) -> float:
    """The chance of a gap this wide, either way, if each sample's two results were as likely swapped."""
    sizes, counts = np.unique(np.abs(differences), return_counts=True)
    gains = np.random.default_rng(seed).binomial(counts, 0.5, (RESAMPLES, len(counts)))
    gaps = np.abs(((2 * gains - counts) * sizes).sum(axis=1))
    return (int(np.count_nonzero(gaps >= abs(sum(differences)) - 1e-9)) + 1) / (RESAMPLES + 1)
