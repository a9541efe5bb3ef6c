"""A run's log as line charts."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from formula_kit.errors import FormulaKitError
from formula_kit.parallel import batched
from formula_kit.progress import log

LOG_FILE = "log.jsonl"
_MOST_POINTS = 300
_CHARTS = {
    "Loss": ("loss",),
    "Validation score": ("score", "degraded_score"),
    "Reward": ("reward",),
    "Learning rate": ("learning_rate",),
}

_Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    name: str
    colour: int
    points: list[_Point]
    """In percent of the plot, from its top left corner."""
    values: list[float]


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    ticks: list[tuple[float, str]]
    """Each label of the vertical axis, with its place."""
    steps: int
    marked: bool
    """Whether its points are few enough to be marked."""


def read_charts(run: str | Path) -> list[Chart]:
    """The charts that `run/log.jsonl` has rows for. Passes follow one another on one axis of steps."""
    rows = _read_rows(Path(run) / LOG_FILE if Path(run).is_dir() else Path(run))
    passes = list(dict.fromkeys(name for name, _, _ in rows))
    steps = max((step for _, step, _ in rows), default=0)
    charts = []
    for title, fields in _CHARTS.items():
        by_pass = len(fields) == 1
        series: dict[tuple[str, int], list[_Point]] = {}
        for name, step, values in rows:
            for index, field in enumerate(fields):
                if field in values:
                    key = (name, passes.index(name)) if by_pass else (field.replace("_", " "), index)
                    series.setdefault(key, []).append((step, values[field]))
        if series:
            charts.append(_chart(title, series, int(steps), scores=not by_pass))
    return charts


def _read_rows(path: Path) -> list[tuple[str, float, dict[str, float]]]:
    if not path.is_file():
        raise FormulaKitError(f"{path} does not exist; name the folder of a run")
    rows: list[tuple[str, float, dict[str, float]]] = []
    offsets: dict[str, float] = {}
    reached = 0.0
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            row = json.loads(line)
            name, step = str(row.get("pass", "training")), float(int(row["step"]))
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
            if line.strip():
                log.warning(f"{path}:{number}: not a row of a training log; left out of the curves")
            continue
        # A pass may count its own steps or go on from the last one's.
        step += offsets.setdefault(name, reached if step <= reached else 0)
        reached = max(reached, step)
        values = {key: value for key, value in row.items() if isinstance(value, int | float) and math.isfinite(value)}
        rows.append((name, step, values))
    return rows


def _chart(title: str, series: dict[tuple[str, int], list[_Point]], steps: int, *, scores: bool) -> Chart:
    # A resumed run repeats steps, and the later row counts.
    size = math.ceil(sum(map(len, series.values())) / _MOST_POINTS)
    thinned = {key: _thin(sorted(dict(points).items()), size) for key, points in series.items()}
    values = [value for points in thinned.values() for _, value in points]
    low, high = min(0, *values), max(0, *values)
    unit = _round_unit((high - low) / 4 or 1)
    first, last = math.floor(low / unit), max(1, math.ceil(high / unit))

    def height(value: float) -> float:
        return round(100 - 100 * (value / unit - first) / (last - first), 2)

    lines = [
        Line(*key, [(round(100 * x / max(steps, 1), 2), height(y)) for x, y in points], [y for _, y in points])
        for key, points in thinned.items()
    ]
    ticks = [(height(tick * unit), f"{tick * unit:.3g}") for tick in range(first, last + 1)]
    return Chart(title, lines, ticks, steps, marked=scores or len(values) < 20)


def _thin(points: list[_Point], size: int) -> list[_Point]:
    return [(fmean(x for x, _ in group), fmean(y for _, y in group)) for group in batched(points, size)]


def _round_unit(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 2.5, 5, 10) if factor * power >= least)
