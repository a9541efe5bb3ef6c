"""Where rendering can't decide between answers, the matcher does."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from formula_kit.decoding.checking import Alternatives, Checked, InputImage, check_answers
from formula_kit.match.fit import SUSPECT, Fit
from formula_kit.match.symbols import symbols_of

if TYPE_CHECKING:
    from formula_kit.match.matcher import Matcher

_UNSURE = 0.9  # Below this confidence, further answers are asked for.
_LIKELY = 0.5  # Rivals with less confidence than this displaced more right answers than wrong ones.


class Undecided(NamedTuple):
    image: InputImage
    checked: Checked
    likelihood: float
    """That the model gave the answer."""
    rivals: Sequence[str]
    is_matchers: bool = False
    """Whether the answer is unedited, and that model is the one that the matcher reads through."""


class Ranked(NamedTuple):
    checked: Checked
    confidence: float | None
    """None where the matcher can't read the image."""


def is_undecided(checked: Checked) -> bool:
    """A right answer would have fitted a rendering, clean or degraded. It may not fit another program's picture."""
    return checked.status == "doubtful" and not checked.exact and (checked.foreign or not checked.native)


def rank(matcher: "Matcher", cases: Sequence[Undecided], alternatives: Alternatives | None) -> list[Ranked]:
    """Each answer, or a rival with other symbols that compiles and is likelier to be right."""
    found = matcher.fits((case.image for case in cases), ([case.checked.latex] for case in cases))
    fits = [{case.checked.latex: fit} for case, [fit] in zip(cases, found, strict=True)]
    rivals = {at: list(case.rivals) for at, case in enumerate(cases) if _is_open(case, found[at][0])}
    unsure = [at for at in rivals if found[at][0].resembles and found[at][0].confidence < _UNSURE]
    if alternatives and unsure:
        for at, further in zip(unsure, alternatives(unsure), strict=True):
            rivals[at] += further
    rivals = {at: others for at, own in rivals.items() if (others := _with_other_symbols(cases[at].checked.latex, own))}
    images = [cases[at].image for at in rivals]
    for at, own in zip(rivals, matcher.fits(images, rivals.values()), strict=True):
        fits[at].update(zip(rivals[at], own, strict=True))
    likelihoods = zip(rivals, matcher.log_likelihoods(images, (list(fits[at]) for at in rivals)), strict=True)
    best = {at: _best(cases[at], fits[at], dict(zip(fits[at], own, strict=True))) for at, own in likelihoods}
    winners = {at: latex for at, latex in best.items() if latex != cases[at].checked.latex}
    rechecked = check_answers([cases[at].image for at in winners], list(winners.values()), edit=False)
    changed = {at: own for at, own in zip(winners, rechecked, strict=True) if own.status != "invalid"}
    chosen = (changed.get(at, case.checked) for at, case in enumerate(cases))
    return [
        Ranked(checked, own[checked.latex].confidence if own[checked.latex].resembles else None)
        for checked, own in zip(chosen, fits, strict=True)
    ]


def _with_other_symbols(latex: str, rivals: Sequence[str]) -> list[str]:
    symbols = symbols_of(latex)
    return [rival for rival in dict.fromkeys(rivals) if symbols_of(rival) not in (symbols, ())]


def _best(case: Undecided, fits: Mapping[str, Fit], log_likelihoods: Mapping[str, float]) -> str:
    own = case.checked.latex
    rivals = [latex for latex, fit in fits.items() if fit.resembles]
    if case.is_matchers:  # Between near misses, the likelihood ranks better than the matcher's score.
        return max([own, *rivals], key=log_likelihoods.__getitem__)
    # But it is also sure of what its model misreads, so it has no say against other evidence.
    likely = (latex for latex in rivals if fits[latex].confidence > _LIKELY)
    rival = max(likely, key=log_likelihoods.__getitem__, default=own)
    lead = _log_odds(fits[rival].confidence) - _log_odds(fits[own].confidence)
    return rival if lead > max(0, _log_odds(case.likelihood)) else own


def _is_open(case: Undecided, fit: Fit) -> bool:
    """Another model may read far better than the matcher, so its answer stands unless it would fail an audit."""
    return fit.familiar and (case.is_matchers or fit.probability < SUSPECT)


def _log_odds(probability: float) -> float:
    return math.log(probability + 1e-6) - math.log(1 - probability + 1e-6)
