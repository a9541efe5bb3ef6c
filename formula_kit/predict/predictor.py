"""From images to predictions, with models that stay loaded."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from typing import NamedTuple

from PIL import Image

from formula_kit.decoding.checking import Checked, InputImage, check_answers
from formula_kit.errors import FormulaKitError
from formula_kit.images import ImageLike
from formula_kit.latex import ParseError, parse
from formula_kit.match import matcher_on_demand
from formula_kit.match.views import further_views
from formula_kit.predict.backend import Models, listed_models, open_backend
from formula_kit.predict.inputs import Input, Samples, load_input, load_inputs, name_of, windows
from formula_kit.predict.prediction import NEARLY_SURE, Answer, Prediction
from formula_kit.predict.ranking import Undecided, is_undecided, rank
from formula_kit.predict.settings import Decoding
from formula_kit.predict.voting import by_commonest_picture
from formula_kit.render import versions

# A model that is less sure than this doubts in many places, and a few more answers seldom include the right one. On 240
# arXiv formulas, these were half of the images that were left in doubt, and a third of those that beams put right.
_LEAST_PROBABILITY = 0.01


class _Outcome(NamedTuple):
    answer: Answer
    checked: Checked | None = None
    confidence: float | None = None
    """The matcher's, where it was asked and could tell."""


class Predictor:
    """Holds one model, or several, ready for many calls. Threads may share it. `close` it, or use it in a `with`.

    `samples` are those that it will be given, which `max_tiles="auto"` has to see first.
    """

    def __init__(
        self, model: Models = "nano", settings: Decoding | None = None, *, samples: Samples | None = None
    ) -> None:
        self.settings = settings = settings or Decoding()
        models = listed_models(model)
        if len(models) > 1 and settings.mode == "hosted":
            raise FormulaKitError("the host runs one model, so hosted mode takes one; `average` merges checkpoints")
        self._compares = settings.mode == "checked" or len(models) > 1
        if self._compares:
            versions()  # Says how to install TeX before a model is loaded or an output is touched.

        self._matcher = matcher_on_demand(settings.matcher if settings.mode == "checked" else None)

        @cache
        def sizes() -> list[tuple[int, int]]:
            if samples is None:
                raise FormulaKitError("max_tiles auto needs all the images beforehand; give a number here")
            return [item.image.picture.size for item in load_inputs(samples, settings.mode) if item.image]

        with ExitStack() as opened:
            self._backends = [opened.enter_context(open_backend(model, settings, sizes)) for model in models]
            self._opened = opened.pop_all()
        self._lock = threading.Lock()

    def __enter__(self) -> "Predictor":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._opened.close()

    def identity(self) -> object:
        """JSON that changes when the models' answers would."""
        identities = [backend.identity() for backend in self._backends]
        return identities[0] if len(identities) == 1 else identities

    def predict(self, image: ImageLike, style: str | None = None) -> Prediction:
        """Read a path, a file's bytes, a Pillow image or an array. Raises `FormulaKitError` if there is no answer."""
        return self.predict_checked(image, style)[0]

    def predict_checked(self, image: ImageLike, style: str | None = None) -> tuple[Prediction, Checked | None]:
        """As `predict`, with the checker's rendering and differences where the mode checks."""
        [outcome] = self._read([load_input(image, self.settings.mode, style)])
        if outcome.answer.missing:
            raise FormulaKitError(str(outcome.answer.reason))
        return self._prediction(name_of(image, "image"), outcome), outcome.checked

    def predict_samples(self, samples: Samples) -> Iterator[Prediction]:
        """A prediction for each sample, in order. An image that is absent, corrupt or blank has the status `failed`."""
        for window in self.predict_windows(samples):
            yield from window

    def predict_windows(self, samples: Samples) -> Iterator[list[Prediction]]:
        """As `predict_samples`, in the lists that are finished together."""
        size = min(backend.window for backend in self._backends)
        return map(self._predict_window, windows(load_inputs(samples, self.settings.mode), size))

    def _predict_window(self, inputs: list[Input]) -> list[Prediction]:
        read = iter(self._read([item.image for item in inputs if item.image]))
        return [
            self._prediction(item.id, next(read) if item.image else _Outcome(Answer("", "failed", reason=item.reason)))
            for item in inputs
        ]

    def _prediction(self, name: str, outcome: _Outcome) -> Prediction:
        (answer, checked, matched), how = outcome, (self.settings.mode, len(self._backends))
        if checked is None:
            return Prediction(name, answer.latex, answer.status, answer.likelihood, answer.reason, *how)
        # A loop or a cut stays flagged, unless the search found its way to an answer that matches the image.
        status = checked.status if checked.matches or answer.status == "unchecked" else answer.status
        confidence = checked.confidence(0.0 if checked.edited else answer.likelihood)
        if matched is not None and status == "doubtful":
            confidence = min(matched, NEARLY_SURE)
        return Prediction(name, checked.latex, status, confidence, checked.error, *how)

    def _read(self, images: list[InputImage]) -> list[_Outcome]:
        # `checked` uses the grammar only where TeX refuses an answer, since papers' formulas go beyond it.
        pictures, grammar = [self._shown(image) for image in images], self.settings.mode == "constrained"
        with self._lock:
            by_model = [backend.answers(pictures, grammar=grammar) for backend in self._backends if pictures]
            answers = by_commonest_picture(list(zip(*by_model, strict=True)))
            outcomes = [_Outcome(own[0]) for own in answers]
            if self._compares and (answered := [at for at, own in enumerate(answers) if not own[0].missing]):
                checked = self._check([images[at] for at in answered], [answers[at] for at in answered])
                for at, outcome in zip(answered, checked, strict=True):
                    outcomes[at] = outcome
        return outcomes

    def _shown(self, image: InputImage) -> Image.Image:
        """Margins shrink the type in a model's tiles. Only `checked` cuts them, since validation and the host don't."""
        return image.close_up if self.settings.mode == "checked" else image.picture

    def _check(self, images: list[InputImage], answers: list[list[Answer]]) -> list[_Outcome]:
        backend, searches = self._backends[0], self.settings.mode == "checked"
        further: dict[int, list[str]] = {}

        def alternatives(places: list[int]) -> list[list[str]]:
            asked = [at for at in places if at not in further and _has_likely_rivals(answers[at][0])]
            found = backend.alternatives([self._shown(images[at]) for at in asked], [answers[at][0] for at in asked])
            further.update(zip(asked, found, strict=True))
            return [further.get(at, []) for at in places]

        offered = [[answer.latex for answer in own] for own in answers]
        more = alternatives if searches and self.settings.candidates else None
        results = check_answers(images, offered, more, edit=searches)
        outcomes = [_Outcome(own[result.origin], result) for own, result in zip(answers, results, strict=True)]
        invalid = [at for at, result in enumerate(results) if result.status == "invalid"]
        if searches and invalid and backend.takes_grammar:
            retried = backend.answers([self._shown(images[at]) for at in invalid], grammar=True)
            rechecked = check_answers([images[at] for at in invalid], [answer.latex for answer in retried])
            for at, answer, result in zip(invalid, retried, rechecked, strict=True):
                if result.matches or (result.status != "invalid" and not _needs_packages(results[at].latex)):
                    outcomes[at] = _Outcome(answer, result)
        rivals = [own + further.get(at, []) for at, own in enumerate(offered)]
        return self._ranked(images, outcomes, rivals)

    def _ranked(self, images: list[InputImage], outcomes: list[_Outcome], rivals: list[list[str]]) -> list[_Outcome]:
        cases = {
            at: Undecided(images[at], checked, 0.0 if checked.edited else answer.likelihood, rivals[at])
            for at, (answer, checked, _) in enumerate(outcomes)
            if checked and is_undecided(checked)
        }
        if not cases or (matcher := self._matcher()) is None:
            return outcomes
        from formula_kit.predict.local import LocalBackend  # It imports PyTorch.

        if self.identity() == LocalBackend(matcher.model, self.settings).identity():
            cases = {at: case._replace(is_matchers=not case.checked.edited) for at, case in cases.items()}
        places, ranked = list(cases), list(outcomes)

        def reread(numbers: list[int]) -> list[list[str]]:
            """Beams share the first answer's view, and with it most of its errors."""
            views = zip(*(further_views(images[places[number]].close_up) for number in numbers), strict=True)
            answers = zip(*(self._backends[0].answers(view, grammar=False) for view in views), strict=True)
            return [[answer.latex for answer in own if answer.status == "unchecked"] for own in answers]

        among = reread if self.settings.candidates else None
        for at, (checked, confidence) in zip(places, rank(matcher, list(cases.values()), among), strict=True):
            answer = outcomes[at].answer if checked is cases[at].checked else Answer(checked.latex)
            ranked[at] = _Outcome(answer, checked, confidence)
        return ranked


def _has_likely_rivals(answer: Answer) -> bool:
    return answer.probability is None or answer.probability >= _LEAST_PROBABILITY


def _needs_packages(latex: str) -> bool:
    """Whether a formula is sound with the packages of papers only. The grammar would spoil it."""
    return _parses(latex, packages=True) and not _parses(latex, packages=False)


def _parses(latex: str, *, packages: bool) -> bool:
    try:
        parse(latex, packages=packages)
    except ParseError:
        return False
    return True
