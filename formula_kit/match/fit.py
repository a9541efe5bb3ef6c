"""What the matcher says of one formula and one image."""

from dataclasses import dataclass

from formula_kit.latex.tree import Span

RIGHT, SUSPECT = 0.5, 0.1
"""The probabilities from which a label is taken as right, and below which it is suspected."""


@dataclass(frozen=True)
class Fit:
    probability: float
    """That the formula has the image's symbols, if half of all formulas do and the rest are near misses."""
    confidence: float
    """The same, if the formula is a model's best answer. That is wrong in subtler ways than a label is."""
    resembles: bool
    """Whether the embeddings are alike, and the image is legible. If not, the other fields mean little."""
    familiar: bool = True
    """Whether the matcher can judge it at all: it is not too long, and has no command that training seldom had."""
    worst: Span | None = None
    """The characters that fit worst. Empty, and at the end, where the formula seems to stop too early."""
