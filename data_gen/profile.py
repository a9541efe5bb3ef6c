"""What a dataset is made of, and how far two datasets are apart."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from formula_kit.latex import ParseError, symbol_count, to_latex, tokenize
from formula_kit.latex.normal import normal_tree
from formula_kit.latex.tree import Array, Nodes, Scripts, Symbol, branches, walk

NO_ENVIRONMENT = "(none)"


@dataclass
class Profile:
    """Histograms of a dataset. Formulas are counted in normal form, so that spelling makes no difference."""

    samples: int = 0
    formulas: int = 0
    unparsed: int = 0
    """Formulas that don't parse. They have commands and lengths, but no depth, environments or shapes."""
    commands: Counter[str] = field(default_factory=Counter)
    environments: Counter[str] = field(default_factory=Counter)
    """Each use of an environment, and `NO_ENVIRONMENT` for each formula without one."""
    shapes: Counter[str] = field(default_factory=Counter)
    """Environments by rows × columns."""
    tokens: Counter[int] = field(default_factory=Counter)
    characters: Counter[int] = field(default_factory=Counter)
    symbols: Counter[int] = field(default_factory=Counter)
    depth: Counter[int] = field(default_factory=Counter)
    widths: Counter[int] = field(default_factory=Counter)
    heights: Counter[int] = field(default_factory=Counter)

    def add_formula(self, text: str) -> None:
        try:
            text, tree = normal_tree(text, packages=True)
        except ParseError:
            text, tree = to_latex(text), None
        tokens = tokenize(text)
        self.formulas += 1
        self.commands.update([token for token in tokens if token[0] == "\\"])
        self.tokens[len(tokens)] += 1
        self.characters[len(text)] += 1
        self.symbols[symbol_count(text)] += 1
        if tree is None:
            self.unparsed += 1
            return
        self.depth[_depth(tree)] += 1
        arrays = [node for node in walk(tree) if isinstance(node, Array)] if r"\begin" in text else []
        self.environments.update([array.name for array in arrays] or [NO_ENVIRONMENT])
        for array in arrays:
            rows = [row for row in array.rows if row.cells != ((),)]
            self.shapes[f"{len(rows)}×{max((len(row.cells) for row in rows), default=0)}"] += 1

    def merge(self, other: "Profile") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


MEASURES = ("tokens", "characters", "symbols", "depth", "widths", "heights")
"""The histograms of numbers."""
CATEGORIES = ("commands", "environments", "shapes")
"""The histograms of names."""


@dataclass(frozen=True)
class Gap:
    """A command's share of all commands on each side, and its part of the divergence in bits."""

    command: str
    first: float
    second: float
    bits: float


@dataclass(frozen=True)
class Comparison:
    divergence: Mapping[str, float | None]
    """Jensen-Shannon divergence in bits, from 0 to 1, for each of `CATEGORIES`. None where a side is empty."""
    distance: Mapping[str, float | None]
    """Kolmogorov-Smirnov distance, from 0 to 1, for each of `MEASURES`. None where a side is empty."""
    gaps: tuple[Gap, ...]
    """Every command whose shares differ, the one that adds most to the divergence first."""


def profile_formulas(formulas: Iterable[str]) -> Profile:
    profile = Profile()
    for text in formulas:
        profile.samples += 1
        profile.add_formula(text)
    return profile


def compare(first: Profile, second: Profile) -> Comparison:
    a, b = _shares(first.commands), _shares(second.commands)
    gaps = [Gap(name, a.get(name, 0.0), b.get(name, 0.0), bits) for name, bits in _terms(a, b).items() if bits > 0]
    return Comparison(
        {name: jensen_shannon(getattr(first, name), getattr(second, name)) for name in CATEGORIES},
        {name: kolmogorov_smirnov(getattr(first, name), getattr(second, name)) for name in MEASURES},
        tuple(sorted(gaps, key=lambda gap: (-gap.bits, gap.command))),
    )


def jensen_shannon[K: Hashable](first: Counter[K], second: Counter[K]) -> float | None:
    return math.fsum(_terms(_shares(first), _shares(second)).values()) if first and second else None


def kolmogorov_smirnov(first: Counter[int], second: Counter[int]) -> float | None:
    if not (first and second):
        return None
    below_a = below_b = widest = 0
    total_a, total_b = first.total(), second.total()
    for value in sorted({*first, *second}):
        below_a, below_b = below_a + first[value], below_b + second[value]
        widest = max(widest, abs(below_a * total_b - below_b * total_a))
    return widest / (total_a * total_b)


def quantile(histogram: Counter[int], share: float) -> int:
    """The least value that `share` of a histogram is at or below."""
    left = share * histogram.total()
    for value in sorted(histogram):
        left -= histogram[value]
        if left <= 0:
            break
    return value


def _shares[K: Hashable](counts: Counter[K]) -> dict[K, float]:
    total = counts.total()
    return {name: count / total for name, count in counts.items()}


def _terms[K: Hashable](a: Mapping[K, float], b: Mapping[K, float]) -> dict[K, float]:
    pairs = {name: (a.get(name, 0.0), b.get(name, 0.0)) for name in (*a, *b)}
    return {name: sum(p * math.log2(2 * p / sum(pair)) for p in pair if p) / 2 for name, pair in pairs.items()}


def _depth(nodes: Nodes) -> int:
    """How many scripts, arguments, groups, fences and environments the innermost symbol is inside."""
    deepest = 0
    for node in nodes:
        if not isinstance(node, Symbol):
            for index, branch in enumerate(branches(node)):
                is_base = isinstance(node, Scripts) and node.base is not None and index == 0
                deepest = max(deepest, _depth(branch) + (not is_base))
    return deepest
