"""Put the labels that pixels couldn't judge to the matcher."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from formula_kit.audit.finding import Finding
from formula_kit.decoding.checking import Difference
from formula_kit.match.fit import RIGHT, SUSPECT, Fit
from formula_kit.match.matcher import picture_of
from formula_kit.match.symbols import as_read, symbols_of
from formula_kit.parallel import batched
from formula_kit.predict import Decoding, predict_samples
from formula_kit.progress import progress

if TYPE_CHECKING:
    from PIL import Image

    from formula_kit.match.matcher import Matcher

_RETRIEVED = 3
_WINDOW = 256


class SecondOpinion:
    """Samples are known by their index. `free` are the labels that no image has been found to show."""

    def __init__(self, matcher: "Matcher", findings: Mapping[int, Finding], free: Mapping[int, str]) -> None:
        self._matcher, self._findings, self._free = matcher, findings, free
        self._rows, self._embedded = np.array(list(free)), matcher.embed_formulas(free.values())
        self.offsets: dict[int, int] = {}
        """From an image to the row whose label it shows."""

    def judge(self, indices: Sequence[int]) -> dict[int, Finding]:
        judged: dict[int, Finding] = {}
        with progress("Matching labels", len(indices)) as bar:
            for window in batched(indices, _WINDOW):
                judged.update(self._judge(window))
                bar.update(len(window))
        return judged

    def _judge(self, indices: list[int]) -> Iterator[tuple[int, Finding]]:
        pictures = {index: picture_of(self._findings[index].sample.image or b"") for index in indices}
        fits = self._matcher.fits(pictures.values(), ([self._free[index]] for index in indices))
        doubted = {}
        for index, [fit] in zip(indices, fits, strict=True):
            if fit.resembles and fit.probability >= RIGHT:
                yield index, Finding(self._findings[index].sample, "right", probability=fit.probability)
            elif fit.familiar:
                doubted[index] = fit
            else:
                finding = self._findings[index]
                yield index, replace(finding, reason=f"{finding.reason}, and the matcher knows no label like it")
        if doubted:
            rivals = self._rivals({index: pictures[index] for index in doubted})
            for (index, fit), found in zip(doubted.items(), rivals, strict=True):
                yield index, self._finding(index, fit, found)

    def _rivals(self, pictures: Mapping[int, "Image.Image"]) -> Iterator[list[tuple[int | None, str, Fit]]]:
        """For each image, the other labels that are most like it, with their rows, and then the model's reading."""
        similarities = self._matcher.embed_images(pictures.values()) @ self._embedded.T
        count = min(_RETRIEVED, len(self._rows))
        nearest = self._rows[np.argpartition(-similarities, count - 1, axis=1)[:, :count]].tolist()
        readings = predict_samples(self._matcher.model, list(pictures.values()), Decoding(mode="constrained"))
        offered = [
            [*((row, self._free[row]) for row in sorted(rows, key=lambda row: abs(row - index))), (None, read.latex)]
            for index, rows, read in zip(pictures, nearest, readings, strict=True)
        ]
        fits = self._matcher.fits(pictures.values(), ([latex for _, latex in own] for own in offered))
        for own, found in zip(offered, fits, strict=True):
            yield [(*rival, fit) for rival, fit in zip(own, found, strict=True)]

    def _finding(self, index: int, fit: Fit, rivals: list[tuple[int | None, str, Fit]]) -> Finding:
        label, finding = self._free[index], replace(self._findings[index], probability=fit.probability)
        symbols = symbols_of(label)
        if symbols_of(rivals[-1][1]) == symbols and fit.resembles:
            return replace(finding, reason="the model reads the label's symbols, but the matcher isn't sure of them")
        others = [(row, latex, own) for row, latex, own in rivals if own.resembles and symbols_of(latex) != symbols]
        # A label that belongs to another image is hard to mistake, even if the matcher doubts a symbol of it.
        owners = [(row, own) for row, _, own in others if row is not None and own.probability > fit.probability]
        owners = [(row, own) for row, own in owners if own.probability >= (RIGHT if fit.resembles else SUSPECT)]
        if fit.probability < SUSPECT and owners:
            row = max(owners, key=lambda owner: owner[1].probability)[0]
            self.offsets[index] = row - index
            reason = f"the image shows the label of {self._findings[row].id}"
            return replace(
                finding, verdict="suspect", reason=reason, cause="another's label", suggestion=self._free[row]
            )
        reading = next((as_read(a) for row, a, own in others if row is None and own.probability >= RIGHT), None)
        if fit.probability < SUSPECT and (fit.resembles or reading):
            differences = (Difference(span=fit.worst),) if fit.resembles and fit.worst else ()
            reason = _describe(label, fit)
            return replace(
                finding, verdict="suspect", reason=reason, cause="symbols", suggestion=reading, differences=differences
            )
        doubt = "isn't sure either" if fit.resembles else "can't read it"
        return replace(finding, reason=f"{finding.reason}, and the matcher {doubt}")


def _describe(label: str, fit: Fit) -> str:
    if not fit.resembles or fit.worst is None:
        return "the matcher reads another formula in the image"
    start, end = fit.worst
    place = f"`{label[start:end]}` (character {start + 1}) fits worst" if end > start else "it seems to end too early"
    return f"the matcher doubts the label: {place}"
