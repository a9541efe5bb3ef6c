"""Rank the runs of each board, and compare two of them sample by sample."""

from dataclasses import asdict, dataclass
from operator import attrgetter
from typing import Any

from formula_kit.eval.leaderboard.store import Board, Leaderboard, Run
from formula_kit.eval.uncertainty import Estimate, estimate, paired_p_value

SIGNIFICANT = 0.05
_points = attrgetter("points")


@dataclass(frozen=True)
class Standing:
    run: Run
    rank: int
    """Equal scores share one."""
    score: Estimate
    p_value: float | None
    """Of the paired test against the board's leader. None for the leader."""

    @property
    def gap(self) -> str:
        """What the distance to the leader means."""
        return "leader" if self.p_value is None else "real" if self.p_value < SIGNIFICANT else "noise"

    def to_json(self) -> dict[str, Any]:
        run = self.run
        return {
            "board": run.board.title,
            "rank": self.rank,
            "name": run.name,
            "score": self.score.value,
            "low": self.score.low,
            "high": self.score.high,
            "p_value": self.p_value,
            **run.figures,
            "count": run.board.size,
            "added": run.added,
            "signature": run.signature,
            "recipe": run.recipe,
        }


@dataclass(frozen=True)
class Ranking:
    board: Board
    standings: list[Standing]


@dataclass(frozen=True)
class Change:
    """A sample whose points differ between two runs."""

    id: str
    before: float
    after: float
    label: str | None
    prediction_before: str | None
    prediction_after: str | None
    cause: str | None
    """Why the worse of the two failed."""


@dataclass(frozen=True)
class Comparison:
    board: Board
    first: str
    second: str
    scores: tuple[float, float]
    difference: Estimate
    """The second run's score less the first's."""
    p_value: float
    fixed: list[Change]
    broken: list[Change]

    @property
    def significant(self) -> bool:
        return self.p_value < SIGNIFICANT

    def to_json(self) -> dict[str, Any]:
        return {
            "board": self.board.title,
            "runs": [{"name": n, "score": s} for n, s in zip((self.first, self.second), self.scores, strict=True)],
            "difference": self.difference.value,
            "low": self.difference.low,
            "high": self.difference.high,
            "p_value": self.p_value,
            "significant": self.significant,
            "fixed": [asdict(change) for change in self.fixed],
            "broken": [asdict(change) for change in self.broken],
        }


def rank(leaderboard: Leaderboard, *, on: str | None = None, seed: int = 0) -> list[Ranking]:
    """One ranking for each board, or for the board with the title or id `on`."""
    boards: dict[Board, list[Run]] = {}
    for run in leaderboard.runs(on):
        boards.setdefault(run.board, []).append(run)
    return [Ranking(board, _standings(runs, seed)) for board, runs in boards.items()]


def compare(leaderboard: Leaderboard, first: str, second: str, *, on: str | None = None, seed: int = 0) -> Comparison:
    """What changed from the first run to the second. They must be on one board."""
    board = leaderboard.board_of(first, second, on=on)
    before = leaderboard.samples(first, board)
    after = {sample.id: sample for sample in leaderboard.samples(second, board)}
    pairs = [(sample, after[sample.id]) for sample in before]
    differences = [b.points - a.points for a, b in pairs]
    changes = [
        Change(a.id, a.points, b.points, a.label or b.label, a.prediction, b.prediction, min(a, b, key=_points).cause)
        for a, b in pairs
        if a.points != b.points
    ]
    return Comparison(
        board,
        first,
        second,
        scores=(100 * sum(map(_points, before)) / len(pairs), 100 * sum(map(_points, after.values())) / len(pairs)),
        difference=estimate(differences, seed, least=-1),
        p_value=paired_p_value(differences, seed),
        fixed=[change for change in changes if change.after > change.before],
        broken=[change for change in changes if change.after < change.before],
    )


def _standings(runs: list[Run], seed: int) -> list[Standing]:
    totals = {run.name: round(sum(run.points), 6) for run in runs}
    leader, *_ = ordered = sorted(runs, key=lambda run: -totals[run.name])
    standings = []
    for run in ordered:
        differences = [ours - best for ours, best in zip(run.points, leader.points, strict=True)]
        place = 1 + sum(total > totals[run.name] for total in totals.values())
        p_value = None if run is leader else paired_p_value(differences, seed)
        standings.append(Standing(run, place, estimate(run.points, seed), p_value))
    return standings
