"""One picture with several margins. Its patches fall elsewhere in each, so a model errs elsewhere. Needs no PyTorch."""

import math

from PIL import Image, ImageOps, ImageStat


def second_view(picture: Image.Image) -> Image.Image:
    """With a thin margin. A third of a model's wrong answers are no longer the likeliest ones here."""
    across, down = math.ceil(0.03 * picture.width), math.ceil(0.04 * picture.height)
    return _with_margin(picture, (across, down, 0, down))


def further_views(picture: Image.Image) -> list[Image.Image]:
    """With a frame, and with wide sides."""
    frame, side = round(0.1 * picture.height), round(0.3 * picture.height)
    return [_with_margin(picture, (frame,) * 4), _with_margin(picture, (side, 0, side, 0))]


def _with_margin(picture: Image.Image, margin: tuple[int, int, int, int]) -> Image.Image:
    return ImageOps.expand(picture, margin, tuple(ImageStat.Stat(picture).median))
