"""What becomes of a formula."""

import hashlib
import io
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from formula_kit.render.glyphs import Page


@dataclass(frozen=True)
class Rendering:
    """A formula's picture, or the reason why it has none."""

    png: bytes = b""
    error: str | None = None
    page: Page | None = field(default=None, compare=False, repr=False)
    """Its part of the DVI file, for `read_glyphs`."""

    @property
    def compiles(self) -> bool:
        return self.error is None

    @property
    def ink(self) -> NDArray[np.uint8]:
        """Height × width, from 0 for paper to 255 for solid ink. Decoded on each use, so that batches stay small."""
        if self.error is not None:
            raise ValueError(f"the formula has no picture: {self.error}")
        image = Image.open(io.BytesIO(self.png), formats=["PNG"])
        if image.mode != "P":
            return np.asarray(image.convert("RGBA").getchannel("A"))
        # Pillow gives each palette entry's alpha, or the index of the only transparent one.
        alphas = image.info.get("transparency", b"")
        table = b"\xff" * alphas + b"\0" if isinstance(alphas, int) else alphas
        pixels = image.tobytes().translate(table.ljust(256, b"\xff"))
        return np.frombuffer(pixels, np.uint8).reshape(image.height, image.width)

    @property
    def digest(self) -> str:
        """Equal for two renderings exactly when their pixels are."""
        ink = self.ink
        digest = hashlib.sha256(repr(ink.shape).encode())
        digest.update(ink.data)
        return digest.hexdigest()[:32]
