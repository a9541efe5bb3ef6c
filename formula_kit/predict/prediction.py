"""What becomes of an image."""

import base64
from dataclasses import dataclass
from html import escape
from typing import Literal

from formula_kit.errors import FormulaKitError
from formula_kit.predict.settings import Mode
from formula_kit.render import COMPETITION, PAPER, render

Status = Literal["verified", "aligned", "doubtful", "invalid", "unchecked", "loop", "truncated", "failed", "unanswered"]

_NO_ANSWER = ("failed", "unanswered")
NEARLY_SURE = 0.999  # Only a verified answer has a confidence of 1.


@dataclass(frozen=True)
class Answer:
    """A model's reply, before it is checked."""

    latex: str
    status: Status = "unchecked"
    probability: float | None = None
    """Of the whole reply. None where a server doesn't tell."""
    reason: str | None = None

    @property
    def missing(self) -> bool:
        return self.status in _NO_ANSWER

    @property
    def likelihood(self) -> float:
        """The confidence that the model alone gives it."""
        if self.status != "unchecked":
            return 0.0
        return 0.5 if self.probability is None else min(self.probability, NEARLY_SURE)


@dataclass(frozen=True)
class Prediction:
    """An answer, and how far to trust it."""

    id: str
    latex: str
    status: Status
    confidence: float
    """From 0 to 1. Only a `verified` answer has 1."""
    reason: str | None = None
    """Why the image has no answer, or TeX's error."""
    mode: Mode | None = None
    """How it was decoded."""
    models: int = 1
    """How many models it was chosen from."""

    @property
    def missing(self) -> bool:
        """The image was unusable or the server didn't answer, so `latex` is empty."""
        return self.status in _NO_ANSWER

    def _repr_html_(self) -> str:
        """For notebooks: the answer as TeX draws it, its source and its status."""
        verdict = f"{self.id}: {self.status}, with confidence {self.confidence:.3g}"
        reason = f" ({self.reason})" if self.reason else ""
        source = f'<pre style="white-space: pre-wrap">{escape(self.latex)}</pre>'
        # MathJax would set whatever stands between two dollars.
        classes = "tex2jax_ignore mathjax_ignore"
        return f'<div class="{classes}">{_picture(self.latex)}{source}<small>{escape(verdict + reason)}</small></div>'


def _picture(latex: str) -> str:
    for style in (COMPETITION, PAPER):
        try:
            png = render(latex, style=style)._repr_png_()
        except FormulaKitError:  # TeX or the packages of papers aren't installed.
            break
        if png:
            return f'<img alt="" style="max-width: 100%" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    return ""
