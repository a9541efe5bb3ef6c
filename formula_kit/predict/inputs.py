"""Load samples' images for a model, a window of them at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from formula_kit.dataset import Sample, read_samples
from formula_kit.decoding.checking import InputImage
from formula_kit.errors import FormulaKitError
from formula_kit.images import ImageLike, is_blank, load_image, open_image
from formula_kit.predict.settings import Mode

type Samples = str | Path | Iterable[Sample | ImageLike]
"""A dataset's path, or samples, or bare images."""

_WINDOW_PIXELS = 64_000_000  # About 250 MB of pictures.


@dataclass(frozen=True)
class Input:
    """A sample's image, or the reason why it can't be used."""

    id: str
    image: InputImage | None
    reason: str | None = None


def load_input(source: ImageLike | None, mode: Mode, style: str | None = None) -> InputImage:
    """Raises `FormulaKitError` for an image that is absent, corrupt or blank."""
    if source is None:
        raise FormulaKitError("the sample has no image")
    opened = open_image(source)
    image = InputImage.open(opened, style) if mode == "checked" else InputImage(load_image(opened), style=style)
    if is_blank(image.picture):
        raise FormulaKitError(f"{source if isinstance(source, str | Path) else 'the image'} is blank")
    # The evaluator mends neither transparency, dark mode nor margins.
    return InputImage(opened.convert("RGB")) if mode == "hosted" else image


def load_inputs(samples: Samples, mode: Mode) -> Iterator[Input]:
    for place, sample in enumerate(read_samples(samples) if isinstance(samples, str | Path) else samples):
        source: ImageLike | None
        if isinstance(sample, Sample):
            name, source, style = sample.id, sample.image, sample.style
        else:
            name, source, style = name_of(sample, str(place)), sample, None
        try:
            yield Input(name, load_input(source, mode, style))
        except FormulaKitError as error:
            yield Input(name, None, str(error))


def name_of(image: ImageLike, otherwise: str) -> str:
    return Path(image).stem if isinstance(image, str | Path) else otherwise


def windows(inputs: Iterable[Input], size: int) -> Iterator[list[Input]]:
    """Lists of up to `size` inputs, and fewer where the images are large."""
    window: list[Input] = []
    pixels = 0
    for item in inputs:
        window.append(item)
        pixels += math.prod(item.image.picture.size) if item.image else 0
        if len(window) == size or pixels > _WINDOW_PIXELS:
            yield window
            window, pixels = [], 0
    if window:
        yield window
