"""What an audit finds."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from formula_kit.dataset import Sample
from formula_kit.decoding.checking import Difference
from formula_kit.errors import Problem
from formula_kit.render import Style

Verdict = Literal["right", "suspect", "unjudged"]
Cause = Literal["symbols", "spacing", "another's label", "conflicting duplicate", "doesn't compile", "blank image"]


@dataclass(frozen=True)
class Finding:
    sample: Sample = field(repr=False)
    verdict: Verdict
    reason: str | None = None
    """Why it is a suspect, or couldn't be judged."""
    cause: Cause | None = None
    """For a suspect."""
    suggestion: str | None = None
    """A label that fits the image."""
    verified: bool = False
    """The suggestion renders to the image's very pixels."""
    style: Style | None = None
    """In which the label was compared."""
    differences: tuple[Difference, ...] = field(default=(), repr=False)
    probability: float | None = None
    """That the label is right, where pixels couldn't tell and the matcher was asked."""

    @property
    def id(self) -> str:
        return self.sample.id

    @property
    def suspect(self) -> bool:
        return self.verdict == "suspect"

    def to_json(self) -> dict[str, Any]:
        names = ("id", "suspect", "reason", "suggestion", "verified", "verdict", "cause", "probability")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class ShiftedRows:
    """Consecutive samples whose images all show the label `offset` rows further on."""

    first: str
    last: str
    count: int
    offset: int

    def __str__(self) -> str:
        rows = f"{abs(self.offset):,} row{'s' * (abs(self.offset) > 1)} {'below' if self.offset > 0 else 'above'}"
        return f"{self.first} to {self.last}: each of these {self.count:,} images shows the label {rows}"


@dataclass(frozen=True)
class Audit:
    findings: tuple[Finding, ...]
    """One for each sample that could be read, in the dataset's order."""
    runs: tuple[ShiftedRows, ...] = ()
    problems: tuple[Problem, ...] = ()

    @property
    def suspects(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.suspect]

    @property
    def counts(self) -> dict[str, int]:
        verdicts = Counter(finding.verdict for finding in self.findings)
        mended = sum(finding.verified for finding in self.suspects)
        return {
            "right": verdicts["right"],
            "suspect": verdicts["suspect"],
            "unjudged": verdicts["unjudged"],
            "verified": mended,
        }

    def to_json(self) -> dict[str, Any]:
        samples = [finding.to_json() for finding in self.findings]
        return {"counts": self.counts, "runs": [vars(run) for run in self.runs], "samples": samples}

    def __str__(self) -> str:
        return (
            "{total:,} samples: {right:,} right, {suspect:,} suspect ({verified:,} with a verified label), "
            "{unjudged:,} unjudged"
        ).format(total=len(self.findings), **self.counts)
