"""One image's check: find its style, judge the answers in it, and edit the best of them.

The steps are generators, which yield what they need rendered. So the checks of many images share each run of TeX.
"""

from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from formula_kit.decoding.checking.differences import differences
from formula_kit.decoding.checking.editing.rebuild import transcribe
from formula_kit.decoding.checking.editing.search import Attempt, EditSearch, match_of
from formula_kit.decoding.checking.editing.symbols import with_look_alikes
from formula_kit.decoding.checking.judge import CLOSE, Judge, Judgement, sizes
from formula_kit.decoding.checking.pictures.image import InputImage
from formula_kit.decoding.checking.pictures.look_alikes import BEATEN
from formula_kit.decoding.checking.pictures.recognition import ImageMarks
from formula_kit.decoding.checking.result import Checked
from formula_kit.render import COMPETITION, PAPER, Rendering, Style, missing_packages

_ROUNDS = 8  # Each is a run of TeX. On arXiv formulas, hardly any search that succeeds takes more.
_LATER_ROUNDS = 3  # For a second search, from a model's further answers or in another size.
_SLIGHTLY_OFF = 0.6  # The largest misfit that a gap which is two pixels off has given.
# Costs of a pairing, in which a wrong symbol is about 2.
_TIE, _EXPLAINED, _NEARLY, _FAR = 0.25, 0.8, 2.5, 12
_STRAIN = 4  # What a pixel of strain costs, in choosing a style.


class Request(NamedTuple):
    latex: str
    style: Style


class _Drawn(NamedTuple):
    latex: str
    rendering: Rendering


type Steps[T] = Generator[list[Request], list[Rendering], T]


class ImageCheck:
    def __init__(self, image: InputImage, edit: bool) -> None:
        self._judge, self._edit = Judge(image), edit
        self._style = self._judge.expected
        """In which answers are rendered."""
        self._answers: list[str] = []
        """The first ones that were offered."""
        self._tried: set[str] = set()
        self._best = Judgement(Checked("", "invalid"))
        self._paired_best: Attempt | None = None
        self._start = ""
        """The answer that the last search began with."""
        self._least_cost = 0.0
        self._rounds = _ROUNDS if edit else 0

    @property
    def wants_alternatives(self) -> bool:
        """A model's next guesses differ from its first in a symbol or two, which can't save one that is far off."""
        if self._best.checked.status == "doubtful":
            return self._judge.typeface is not None and self._least_cost < _FAR
        return self._best.checked.status == "invalid"

    def result(self) -> Checked:
        checked, judge, answers = self._best.checked, self._judge, self._answers
        origin = next((answers.index(latex) for latex in (checked.latex, self._start) if latex in answers), 0)
        checked = replace(checked, origin=origin, edited=checked.latex not in answers, foreign=judge.is_foreign)
        if checked.status != "doubtful":
            return checked
        if judge.marks and (paired := self._paired_best) and paired.latex == checked.latex:
            found = differences(match_of(paired, judge.marks, as_written=True))
            checked = replace(checked, differences=tuple(found), rendering=paired.rendering)
        return replace(checked, style=self._style if judge.typeface or judge.is_exact else None, exact=judge.is_exact)

    def check(self, answers: Sequence[str]) -> Steps[None]:
        """Take in a model's answers, the likeliest first. It can be called again with more."""
        fresh = [latex for latex in dict.fromkeys(answers) if latex not in self._tried]
        if is_first := not self._answers:
            self._answers = list(answers)
            drawn = yield from self._first_look(fresh)
        else:
            drawn = yield from self._render(fresh, self._style)
        if self._is_settled:
            return
        if (marks := self._judge.marks) is None:
            for answer in drawn[is_first:]:
                self._consider(self._judge.verdict(*answer), nearly=self._best.checked.status == "invalid")
            return
        if is_first and not drawn and self._edit and (latex := transcribe(marks, self._style)):
            drawn = yield from self._render([latex], self._style)
        if attempts := self._paired(drawn):
            closest = yield from self._search(attempts)
            if self._judge.is_foreign:
                yield from self._try_other_sizes(closest)
            else:
                yield from self._try_other_styles(closest)

    @property
    def _is_settled(self) -> bool:
        return self._best.checked.matches

    def _render(self, answers: Sequence[str], *styles: Style) -> Steps[list[_Drawn]]:
        """Returns those that compile, unless one of them is verified."""
        self._tried.update(answers)
        requests = [Request(latex, style) for style in styles for latex in answers]
        renderings = (yield requests) if requests else []
        if renderings and self._best.checked == Checked("", "invalid"):
            self._best = Judgement(Checked(answers[0], "invalid", error=renderings[0].error))
        drawn = [_Drawn(asked.latex, own) for asked, own in zip(requests, renderings, strict=True) if own.compiles]
        for latex, own in drawn:
            if self._judge.image.shows(own.ink):
                self._best = Judgement(Checked(latex, "verified", 0.0, style=own.style, rendering=own, exact=True))
                return []
        return drawn

    def _first_look(self, answers: list[str]) -> Steps[list[_Drawn]]:
        """Judge the first answer in the expected style, and failing that in the image's. Returns the answers in it."""
        judge = self._judge
        drawn = yield from self._render(answers, self._style)
        if len(drawn) < len(answers) and not self._is_settled and self._may_need_packages():
            richer = yield from self._render(answers, replace(self._style, packages=True))
            if len(richer) > len(drawn):
                self._style, drawn = replace(self._style, packages=True), richer
        if drawn and not self._is_settled:
            self._best = judge.verdict(*drawn[0])
        if (
            self._is_settled
            or judge.typeface is None
            or (styles := judge.styles(self._style.packages)) == [self._style]
        ):
            return drawn
        self._style = styles[0]
        attempts = self._paired((yield from self._render([latex for latex, _ in drawn], *styles)))
        if not attempts:
            return []
        self._choose_style(attempts)
        drawn = [_Drawn(own.latex, own.rendering) for own in attempts if own.rendering.style == self._style]
        self._best = judge.verdict(*drawn[0])
        if min(own.cost for own in attempts) > _FAR:  # The scale may have been misjudged, which pixels don't mind.
            others = (own for own in attempts if own.latex == drawn[0].latex and own.rendering.style != self._style)
            self._take_any_that_fits([_Drawn(own.latex, own.rendering) for own in others])
        return drawn

    def _choose_style(self, attempts: list[Attempt]) -> None:
        self._style = min(attempts, key=lambda own: own.cost + _STRAIN * own.pairing.strain).rendering.style
        if self._judge.is_foreign:
            self._judge.settle_on(self._style)

    def _may_need_packages(self) -> bool:
        return not (self._style.packages or self._judge.is_exact or missing_packages(PAPER))

    def _search(self, attempts: list[Attempt]) -> Steps[Attempt]:
        """Edit the attempt that fits best. Returns the one whose marks came closest."""
        marks = self._judge.marks
        assert marks is not None
        self._paired_best = next((own for own in attempts if own.latex == self._best.checked.latex), self._paired_best)
        search = EditSearch(min(attempts, key=lambda attempt: attempt.cost), marks, self._tried)
        self._start = search.best.latex
        yield from self._consider_attempt(search.best, marks)
        rounds, self._rounds = self._rounds, min(self._rounds, _LATER_ROUNDS)
        for _ in range(rounds):
            if self._is_settled or not (answers := search.next_answers()):
                break
            attempts = self._paired((yield from self._render(answers, self._style)))
            if search.step(attempts) and not self._is_settled:
                yield from self._consider_attempt(search.best, marks)
            elif not self._judge.is_exact and self._best.checked.misfit < _SLIGHTLY_OFF:
                # Pixels tell apart what marks can't.
                for tie in islice((own for own in attempts if own.cost < search.best.cost + _TIE), 3):
                    if not self._is_settled and self._consider(self._judge.verdict(tie.latex, tie.rendering)):
                        self._paired_best = tie
        self._least_cost = search.best.cost
        return search.best

    def _try_other_sizes(self, closest: Attempt) -> Steps[None]:
        """The size was chosen with an answer that may have been far off. A better one tells it better."""
        if self._is_settled or closest.cost > _FAR:
            return
        first, answers = self._style, list(dict.fromkeys([self._best.checked.latex, closest.latex]))
        drawn = yield from self._render(answers, *(style for style in sizes(first) if style != first))
        self._take_any_that_fits(drawn)
        if not self._is_settled and self._edit:
            self._choose_style([closest, *self._paired(drawn)])
            if self._style != first and (
                attempts := self._paired([own for own in drawn if own.rendering.style == self._style])
            ):
                self._tried = set(answers)
                yield from self._search(attempts)

    def _try_other_styles(self, closest: Attempt) -> Steps[None]:
        """The recorded resolution may give equal pixels, and an image at the competition's scale may be a display."""
        expected = self._judge.expected
        if expected.dpi != self._style.dpi and self._best.checked.status != "verified":
            answers = list(dict.fromkeys([self._best.checked.latex, closest.latex]))
            self._take_any_that_fits((yield from self._render(answers, replace(self._style, dpi=expected.dpi))))
        elif expected == COMPETITION and not self._is_settled:
            self._take_any_that_fits((yield from self._render(self._answers[:1], replace(self._style, display=True))))

    def _take_any_that_fits(self, drawn: list[_Drawn]) -> None:
        for answer in drawn:
            if not self._is_settled and (verdict := self._judge.verdict(*answer)).checked.matches:
                self._best = verdict

    def _paired(self, drawn: list[_Drawn]) -> list[Attempt]:
        marks = self._judge.marks
        return [Attempt(*own, pairing) for own in drawn if marks and (pairing := marks.pair(own.rendering.ink))]

    def _consider_attempt(self, attempt: Attempt, marks: ImageMarks) -> Steps[None]:
        """Make it the result if it is clearly better, and try the look-alikes that fit better than its own glyphs."""
        verdict = self._best
        if attempt.latex != verdict.checked.latex or verdict.checked.status == "invalid":
            verdict = Judgement(Checked(attempt.latex, "doubtful", rendering=attempt.rendering))
            verdict = verdict if attempt.cost > _FAR else self._judge.verdict(attempt.latex, attempt.rendering)
            if self._consider(verdict, self._is_nearly_right(attempt)):
                self._paired_best = attempt
        better = [found for found in verdict.look_alikes if found.pull > BEATEN]
        if better and self._edit and (latex := with_look_alikes(match_of(attempt, marks), better)):
            self._take_any_that_fits((yield from self._render([] if latex in self._tried else [latex], self._style)))

    def _is_nearly_right(self, attempt: Attempt) -> bool:
        """Whether its marks fit so much better than the result's that it is the better answer, if not the right one."""
        new, old = attempt.pairing, self._paired_best.pairing if self._paired_best else None
        limit = (_EXPLAINED if self._judge.is_foreign else _NEARLY) + 0.02 * len(new.drawn)
        if old is None:
            return new.shape_cost < limit
        is_edited = self._best.checked.latex not in self._answers
        if is_edited and new.shape_cost < old.shape_cost + 0.5:
            return new.cost < old.cost
        if self._judge.marks and self._judge.marks.exact:
            return new.cost < old.cost and new.shape_cost < max(limit, 0.5 * old.shape_cost)
        # On a degraded image, a mark or two may fit better because a right symbol was edited away.
        return new.shape_cost < min(limit, 0.5 * old.shape_cost - 0.2) and new.gap_cost < old.gap_cost + 1

    def _consider(self, verdict: Judgement, nearly: bool = False) -> bool:
        """Between two answers that both fit badly, the one that fits a little better is no likelier to be right."""
        new, old = verdict.checked, self._best.checked
        is_better = not old.matches and (nearly or new.matches or new.misfit < min(CLOSE, 0.6 * old.misfit))
        self._best = verdict if is_better else self._best
        return is_better
