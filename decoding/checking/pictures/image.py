"""The input image as ink on paper, with its colour and its specks undone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from PIL import Image

from formula_kit.decoding.checking.pictures.marks import IDENTICAL, THIN_CUT, distances, find_marks, rendering_marks
from formula_kit.errors import FormulaKitError
from formula_kit.images import ImageLike, crop_to_ink, flatten, load_image, open_image, rendered_ink
from formula_kit.render import Style

_MARGIN = 4
_LARGEST = 2_000_000  # Pixels. A full page of formula at the competition's resolution is smaller.
_TIGHT = 2  # dvipng leaves at most one blank row above its ink, and one column after it.
_DVIPNG_LEVELS, _DVIPNG_STEP = 48, 17  # It shades with 16 levels, and overlapping glyphs make a few more.

PixelBox = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""


@dataclass(frozen=True, eq=False)
class _Crop:
    ink: np.ndarray
    left: int = 0
    top: int = 0
    shrink: float = 1.0


class InputImage:
    """An image to check answers against.

    `picture` is from `load_image`. `alpha` is from `rendered_ink`, where the file is as dvipng writes it. `style` is
    the one recorded with the image: it is tried first, and ignored if it is no style's name or doesn't fit.
    """

    def __init__(self, picture: Image.Image, alpha: np.ndarray | None = None, style: Style | str | None = None) -> None:
        self.picture = picture
        self._alpha = alpha
        self.style: Style | None = None
        with suppress(FormulaKitError):
            self.style = Style.parse(style) if style else None

    @classmethod
    def open(cls, source: ImageLike, style: Style | str | None = None) -> "InputImage":
        opened = open_image(source)
        return cls(load_image(opened), rendered_ink(opened), style)

    @cached_property
    def close_up(self) -> Image.Image:
        """The picture without the margins of a screenshot or a scan. A rendering keeps its own, which are spacing."""
        return self.picture if self._alpha is not None else crop_to_ink(self.picture)

    def shows(self, ink: np.ndarray) -> bool:
        """Whether the image is this rendering, pixel for pixel: with its alpha, without it, or composited on white."""
        if ink.shape != self.picture.size[::-1]:
            return False
        if self._alpha is not None:
            return np.array_equal(ink, self._alpha)
        pixels = np.asarray(self.picture)
        return any((pixels == flatten(ink, how)[..., None]).all() for how in ("drop", "composite"))

    def differs_by_specks(self, ink: np.ndarray) -> bool:
        """Whether the image is this rendering but for scattered pixels, which no other formula would give."""
        if self._alpha is not None or ink.shape != self.picture.size[::-1]:
            return False
        grey = np.asarray(self.picture.getchannel(0))
        changes = ((grey != flatten(ink, how)).view(np.uint8) for how in ("drop", "composite"))
        return any(
            cv2.connectedComponentsWithStats(own)[2][1:, cv2.CC_STAT_AREA].max(initial=0) <= 2 for own in changes
        )

    def shares_glyphs_with(self, ink: np.ndarray) -> bool:
        """Whether it is untouched, and many of its marks are this rendering's to the pixel: if so, it has its style."""
        if not self.pristine:
            return False
        seen, drawn = find_marks(self.ink, THIN_CUT), rendering_marks(ink, bool(np.isin(self.ink, (0, 1)).all()))
        return len(seen) > 0 < len(drawn) and np.mean(distances(seen, drawn).min(axis=1) < IDENTICAL) > 0.3

    @cached_property
    def pristine(self) -> bool:
        """Whether it looks like an untouched rendering, which the right answer would then match exactly."""
        if self._alpha is not None:
            return True
        shades = {colour for _, colour in self.picture.getcolors(_DVIPNG_LEVELS) or []}
        if (255, 255, 255) not in shades or any(len(set(np.ravel(shade))) > 1 for shade in shades):
            return False
        grey = np.asarray(self.picture.getchannel(0))
        inked = grey < 255
        if not inked.any() or np.mean((grey[inked].astype(int) + 1) % _DVIPNG_STEP <= 2) < 0.95:
            return False
        crowd = cv2.boxFilter(inked.view(np.uint8), -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)
        is_untouched = (
            not ((grey == 0) & (crowd == 1)).any() and np.mean(inked & (grey > 0)) < 0.6
        )  # Pepper, or grey paper.
        return bool(grey.min() < 64 and inked[:_TIGHT].any() and inked[:, -_TIGHT:].any() and is_untouched)

    @property
    def ink(self) -> np.ndarray:
        """Floats from about 0 for paper to about 1 for ink, cropped to the ink with a small margin."""
        return self._crop.ink

    @property
    def left(self) -> int:
        """Where `ink` starts across the picture."""
        return self._crop.left

    def box_in_picture(self, box: Sequence[float]) -> PixelBox:
        """A box in the pixels of `ink`, in those of `picture`."""
        crop = self._crop
        corners = (np.array(box) + (crop.left, crop.top) * 2) / crop.shrink
        left, top, right, bottom = np.rint(corners).clip(0, self.picture.size * 2).astype(int).tolist()
        return left, top, right, bottom

    @cached_property
    def _crop(self) -> _Crop:
        darkness = self._darkness()
        shrink = min((_LARGEST / darkness.size) ** 0.5, 1.0)
        if shrink < 1:
            size = [max(1, round(side * shrink)) for side in darkness.shape[::-1]]
            darkness = cv2.resize(darkness, size, interpolation=cv2.INTER_AREA)
        strongest = float(darkness.max())
        if strongest <= 0:
            return _Crop(np.zeros((2 * _MARGIN, 2 * _MARGIN), np.float32))
        if self._alpha is not None or self.pristine:
            ink = darkness / strongest
        else:
            ink = _without_specks(darkness / float(np.quantile(darkness[darkness > 0.4 * strongest], 0.85)))
        ink = np.pad(ink, _MARGIN)
        left, top, width, height = cv2.boundingRect((cv2.blur(ink, (2, 2)) > 0.25).astype(np.uint8))
        right, bottom = left + width + _MARGIN, top + height + _MARGIN
        left, top = max(left - _MARGIN, 0), max(top - _MARGIN, 0)
        return _Crop(np.ascontiguousarray(ink[top:bottom, left:right]), left - _MARGIN, top - _MARGIN, shrink)

    def _darkness(self) -> np.ndarray:
        if self._alpha is not None:
            return self._alpha.astype(np.float32)
        # The channels count equally, which averages their noise and survives the loss of one.
        grey = cv2.transform(np.asarray(self.picture), np.full((1, 3), 1 / 3))
        counts = np.bincount(np.asarray(grey, np.uint8).ravel(), minlength=256)
        paper = 255 if self.pristine else np.searchsorted(counts.cumsum(), 0.6 * grey.size)
        return np.float32(paper) - grey


def _without_specks(ink: np.ndarray) -> np.ndarray:
    """Erase dark pixels that stand alone, or in twos and threes. The smallest dot that TeX sets covers more."""
    around = cv2.boxFilter(np.maximum(ink, 0), -1, (5, 5), normalize=False)
    if not ((ink > 0.7) & (around < 1.9)).any():
        return ink
    _, labels, stats, _ = cv2.connectedComponentsWithStats((ink > 0.25).astype(np.uint8))
    return np.where((stats[:, cv2.CC_STAT_AREA] <= 3)[np.asarray(labels, np.int32)], np.float32(0), ink)
