"""Where rendering can't decide between answers, the matcher does."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from formula_kit.decoding.checking import Alternatives, Checked, InputImage, check_answers
from formula_kit.match.fit import SUSPECT, Fit
from formula_kit.match.symbols import symbols_of

if TYPE_CHECKING:
    from formula_kit.match.matcher import Matcher

_UNSURE = 0.75  # Below this confidence, further answers are asked for.
_LIKELY = 0.5  # Rivals with less confidence than this displaced more right answers than wrong ones.


class Undecided(NamedTuple):
    image: InputImage
    checked: Checked
    likelihood: float
    """That the model gave the answer."""
    rivals: Sequence[str]
    is_matchers: bool = False
    """Whether that model is the one that the matcher reads through."""


class Ranked(NamedTuple):
    checked: Checked
    confidence: float | None
    """None where the matcher can't read the image."""


def is_undecided(checked: Checked) -> bool:
    """A right answer would have fitted a rendering, clean or degraded. It may not fit another program's picture."""
    return checked.status == "doubtful" and not checked.exact and (checked.foreign or not checked.native)


def rank(matcher: "Matcher", cases: Sequence[Undecided], alternatives: Alternatives | None) -> list[Ranked]:
    """Each answer, or a rival with other symbols that compiles and is likelier to be right."""
    fits: list[dict[str, Fit]] = [{} for _ in cases]

    def weigh(offered: Mapping[int, Sequence[str]]) -> None:
        fresh = {at: [latex for latex in dict.fromkeys(own) if latex not in fits[at]] for at, own in offered.items()}
        places = [at for at in fresh if fresh[at]]
        found = matcher.fits((cases[at].image for at in places), (fresh[at] for at in places))
        for at, own in zip(places, found, strict=True):
            fits[at].update(zip(fresh[at], own, strict=True))

    weigh({at: [case.checked.latex, *case.rivals] for at, case in enumerate(cases)})
    leading = (own[_best(case, own)] for case, own in zip(cases, fits, strict=True))
    unsure = [
        at for at, fit in enumerate(leading) if fit.resembles and fit.confidence < _UNSURE and _is_open(cases[at], fit)
    ]
    if alternatives and unsure:
        weigh(dict(zip(unsure, alternatives(unsure), strict=True)))
    winners = {at: latex for at, case in enumerate(cases) if (latex := _best(case, fits[at])) != case.checked.latex}
    rechecked = check_answers([cases[at].image for at in winners], list(winners.values()), edit=False)
    changed = {at: own for at, own in zip(winners, rechecked, strict=True) if own.status != "invalid"}
    chosen = (changed.get(at, case.checked) for at, case in enumerate(cases))
    return [
        Ranked(checked, own[checked.latex].confidence if own[checked.latex].resembles else None)
        for checked, own in zip(chosen, fits, strict=True)
    ]


def _best(case: Undecided, fits: Mapping[str, Fit]) -> str:
    own, symbols = case.checked.latex, symbols_of(case.checked.latex)
    if not _is_open(case, fits[own]):
        return own
    # Between near misses, the likelihood ranks better than the matcher's score alone.
    merits = {latex: _log_odds(fit.confidence) + fit.log_likelihood for latex, fit in fits.items()}
    rivals = (a for a, fit in fits.items() if fit.resembles and fit.confidence > _LIKELY and symbols_of(a) != symbols)
    rival = max(rivals, key=merits.__getitem__, default=own)
    # It is also sure of what the matcher's model misreads, so it has no say against another model.
    lead = _log_odds(fits[rival].confidence) - _log_odds(fits[own].confidence)
    lead = merits[rival] - merits[own] if case.is_matchers else lead
    return rival if lead > max(0, _log_odds(case.likelihood)) else own


def _is_open(case: Undecided, fit: Fit) -> bool:
    """Another model may read far better than the matcher, so its answer stands unless it would fail an audit."""
    return fit.familiar and (case.is_matchers or fit.probability < SUSPECT)


def _log_odds(probability: float) -> float:
    return math.log(probability + 1e-6) - math.log(1 - probability + 1e-6)
