"""Audit samples: compare each label with its image, and look for the right label where they differ."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from formula_kit.audit.evidence import Evidence, Mode, Question, gather
from formula_kit.audit.finding import Audit, Cause, Finding, ShiftedRows
from formula_kit.audit.reasons import describe
from formula_kit.dataset import Sample
from formula_kit.decoding.checking import Checked
from formula_kit.decoding.checking.judge import CLOSE
from formula_kit.errors import FormulaKitError, Problem
from formula_kit.latex import to_latex
from formula_kit.match import matcher_on_demand
from formula_kit.render import versions

if TYPE_CHECKING:
    from formula_kit.match.matcher import Matcher

# Where fewer of a dataset's touched images than this fit any label, another program probably made them, and a
# misfit alone says nothing.
_TRUSTED_SHARE = 0.5
_RUN_REACH = 20  # Rows within which one image's offset is tried on another.


def find_certainly_wrong(samples: Sequence[Sample], *, workers: int | None = None) -> dict[int, str]:
    """The index of each sample whose image is an untouched rendering of other symbols than its label's, and why.

    A degraded image is judged by its clean one. It takes a few milliseconds a sample, and raises no false alarm.
    """
    asked = {
        index: Question(image, sample.style, (to_latex(sample.latex),))
        for index, sample in enumerate(samples)
        if sample.latex and (image := sample.clean or sample.image)
    }
    found = zip(asked, gather(list(asked.values()), "untouched", "Checking labels", workers), strict=True)
    return {
        index: describe(checked.latex, checked.differences)
        for index, evidence in found
        if (checked := evidence.checked) and checked.exact and _symbols_differ(checked)
    }


def audit_samples(
    samples: Iterable[Sample], *, matcher: str | Path | None = "nano", workers: int | None = None
) -> Audit:
    """Say of each sample whether its label shows what its image shows, why not, and what it should be.

    Where pixels can't tell, and PyTorch is installed, the matcher of the model `matcher` is asked.
    """
    versions()  # Says how to install TeX before any image is read.
    return _Auditor(list(samples), workers).audit(matcher_on_demand(matcher))


def _symbols_differ(checked: Checked) -> bool:
    return any(difference.kind == "symbol" for difference in checked.differences)


class _Auditor:
    """Samples are known by their index."""

    def __init__(self, samples: list[Sample], workers: int | None) -> None:
        self._samples, self._workers = samples, workers
        self._labels = {index: to_latex(s.latex) for index, s in enumerate(samples) if s.latex is not None}
        if not any(samples[index].image for index in self._labels):
            raise FormulaKitError("an audit needs samples that have both an image and a label, and there are none")
        self._images = {index: image for index in self._labels if (image := samples[index].image)}
        self._own: dict[int, Evidence] = {}
        """On each sample's own label."""
        self._better: dict[int, Evidence] = {}
        """On another answer, which fits its image."""
        self._offsets: dict[int, int] = {}
        """To the row whose label that answer is."""

    def audit(self, matcher: Callable[[], "Matcher | None"]) -> Audit:
        self._own = self._ask(dict.fromkeys(self._images, (0,)), "compare", "Comparing labels")
        self._turn_to_clean_images()
        misfits = [index for index, evidence in self._own.items() if evidence.checked and not evidence.checked.matches]
        self._search({index: (0, -1, 1) for index in misfits if _is_legible(self._own[index])}, "edit")
        self._search({index: self._offsets_near(index) for index in misfits if index not in self._better}, "compare")
        touched = {
            i: c for i, own in self._own.items() if (c := own.checked) and c.style and not (c.exact or c.foreign)
        }
        is_trusted = sum(c.matches or i in self._better for i, c in touched.items()) >= _TRUSTED_SHARE * len(touched)
        unreadable = {index: own.unreadable for index, own in self._own.items() if own.unreadable}
        findings = {i: self._finding(i, is_trusted) for i in range(len(self._samples)) if i not in unreadable}
        findings |= self._conflicts(findings)
        findings |= self._second_opinion(findings, matcher)
        problems = (Problem(self._samples[i].where or self._samples[i].id, reason) for i, reason in unreadable.items())
        return Audit(tuple(findings.values()), tuple(self._runs()), tuple(problems))

    def _ask(self, offsets: Mapping[int, Sequence[int]], mode: Mode, activity: str) -> dict[int, Evidence]:
        """Check each of these images against the labels at its offsets."""
        labels = {i: tuple(self._labels[i + o] for o in own if i + o in self._labels) for i, own in offsets.items()}
        asked = {i: Question(self._images[i], self._samples[i].style, own) for i, own in labels.items() if own}
        return dict(zip(asked, gather(list(asked.values()), mode, activity, self._workers), strict=True))

    def _turn_to_clean_images(self) -> None:
        """Where a label fits neither a degraded image nor its clean one, the clean one can verify a better label."""
        degraded = {
            index: self._images[index]
            for index, own in self._own.items()
            if own.checked and not own.checked.matches and self._samples[index].clean
        }
        self._images |= {index: self._samples[index].clean or image for index, image in degraded.items()}
        for index, clean in self._ask(dict.fromkeys(degraded, (0,)), "compare", "Comparing clean images").items():
            own = self._own[index].checked
            if clean.checked and own and (not clean.checked.matches or own.misfit < CLOSE):
                self._own[index] = replace(clean, image_key=self._own[index].image_key)
            else:
                self._images[index] = degraded[index]

    def _search(self, offsets: Mapping[int, Sequence[int]], mode: Mode) -> None:
        """Look for answers that fit, and for the rows whose labels they are."""
        rows = defaultdict(list)
        for index, own in self._own.items():
            if own.checked and not own.checked.matches:
                rows[own.symbols_key].append(index)
        for index, evidence in self._ask(offsets, mode, "Looking for the right labels").items():
            if evidence.checked and evidence.checked.matches:
                self._better[index] = evidence
                owners = [index + o for o in offsets[index] if self._labels.get(index + o) == evidence.checked.latex]
                owner = min(owners or rows.get(evidence.symbols_key, [index]), key=lambda row: abs(row - index))
                if owner != index and evidence.symbols_key != self._own[index].symbols_key:
                    self._offsets[index] = owner - index

    def _offsets_near(self, index: int) -> list[int]:
        """Those that nearby images have, where an edit couldn't find the label."""
        near = (self._offsets.get(row) for row in range(index - _RUN_REACH, index + _RUN_REACH + 1))
        return list(dict.fromkeys(filter(None, near)))[:4]

    def _finding(self, index: int, is_trusted: bool) -> Finding:
        sample = self._samples[index]
        if index not in self._own:
            return Finding(sample, "unjudged", f"it has no {'image' if sample.latex is not None else 'label'}")
        if (own := self._own[index].checked) is None:
            return Finding(sample, "suspect", "the image is blank", "blank image")
        if own.matches:
            return Finding(sample, "right", style=own.style)
        found = self._better.get(index)
        cause, reason = self._cause(index, own, is_trusted)
        if cause is None:
            return Finding(sample, "unjudged", reason, style=own.style)
        # Boxes in a clean image mean nothing in its degraded copy.
        on_image = self._images[index] is sample.image
        differences = own.differences if on_image else tuple(replace(d, image_box=None) for d in own.differences)
        finding = Finding(sample, "suspect", reason, cause, style=own.style, differences=differences)
        if found and found.checked:
            return replace(finding, suggestion=found.checked.latex, verified=found.checked.status == "verified")
        return finding

    def _cause(self, index: int, own: Checked, is_trusted: bool) -> tuple[Cause | None, str]:
        """Why a label that doesn't fit is a suspect, or why that can't be told."""
        if own.status == "invalid":
            return "doesn't compile", f"the label doesn't compile: {own.error}"
        if offset := self._offsets.get(index):
            return "another's label", f"the image shows the label of {self._samples[index + offset].id}"
        found, reason = self._better.get(index), describe(own.latex, own.differences)
        is_renderers = own.exact or (is_trusted and own.style is not None and not own.foreign)
        if found and found.symbols_key != self._own[index].symbols_key:
            return "symbols", reason
        if found:
            is_clear = own.exact or (is_renderers and own.misfit >= CLOSE)
            return ("spacing", reason) if is_clear else (None, "the symbols agree, and their spacing can't be judged")
        if own.exact:
            return "symbols" if _symbols_differ(own) else "spacing", reason
        if is_renderers and own.misfit >= CLOSE and _symbols_differ(own):
            return "symbols", reason
        return None, "no style fits the image" if own.style is None else "the label neither fits nor clearly differs"

    def _second_opinion(
        self, findings: Mapping[int, Finding], matcher: Callable[[], "Matcher | None"]
    ) -> dict[int, Finding]:
        """On the images that no answer was found to fit."""
        unjudged = [
            i for i in self._own if i in findings and findings[i].verdict == "unjudged" and i not in self._better
        ]
        if not unjudged or (loaded := matcher()) is None:
            return {}
        from formula_kit.audit.matching import SecondOpinion  # It imports PyTorch.

        free = {i: label for i, label in self._labels.items() if i in findings and findings[i].verdict != "right"}
        opinion = SecondOpinion(loaded, findings, free)
        judged = opinion.judge(unjudged)
        self._offsets |= opinion.offsets
        return judged

    def _conflicts(self, findings: Mapping[int, Finding]) -> dict[int, Finding]:
        """Of two labels of one image that draw different symbols, one is wrong, even where pixels can't say which."""
        copies = defaultdict(list)
        for index, own in self._own.items():
            if own.checked:
                copies[own.image_key].append(index)
        conflicts = {}
        for group in copies.values():
            by_symbols = {self._own[index].symbols_key: index for index in group if not findings[index].suspect}
            by_symbols |= {self._own[index].symbols_key: index for index in group if findings[index].verdict == "right"}
            right = next((findings[index].sample for index in group if findings[index].verdict == "right"), None)
            for index in group:
                other = next((row for key, row in by_symbols.items() if key != self._own[index].symbols_key), None)
                if other is not None and findings[index].verdict == "unjudged":
                    reason = f"{self._samples[other].id} has the same image and another label"
                    conflicts[index] = Finding(
                        self._samples[index], "suspect", reason, "conflicting duplicate", right.latex if right else None
                    )
        return conflicts

    def _runs(self) -> Iterator[ShiftedRows]:
        for offset, group in groupby(self._own, key=self._offsets.get):
            if offset and len(rows := list(group)) > 1:
                yield ShiftedRows(self._samples[rows[0]].id, self._samples[rows[-1]].id, len(rows), offset)


def _is_legible(evidence: Evidence) -> bool:
    """A label that doesn't compile says nothing of its image's style."""
    return evidence.checked is not None and (evidence.checked.style is not None or evidence.checked.status == "invalid")
