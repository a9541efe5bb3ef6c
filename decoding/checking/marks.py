"""Cut ink into its connected marks, and describe each so that like marks have close descriptions."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

_GRID = 14
_SPAN = 2.3  # The grid reaches this many standard deviations from a mark's centre.
_THINNEST = 2.2  # Pixels added to each deviation, so that a rule or a dot is not magnified into noise.
_SIZE_WEIGHT = 0.9
_SMALLEST_MASS = 2.0
_MOST_INK = 1_000_000  # Pixels. Describing one takes 80 bytes, and describing a mark 20 kB.
_MOST_DESCRIBED = 3000


@dataclass(frozen=True)
class Marks:
    """Each array has a row for each mark."""

    centres: np.ndarray
    """x and y, in pixels."""
    spreads: np.ndarray
    """The second moments xx, xy and yy."""
    shapes: np.ndarray
    """The mark scaled onto a small grid, as a unit vector, and then the logarithms of its width and height."""
    pixels: np.ndarray
    """The flat index of one of its pixels."""

    def __len__(self) -> int:
        return len(self.centres)

    def take(self, rows: np.ndarray) -> "Marks":
        return Marks(self.centres[rows], self.spreads[rows], self.shapes[rows], self.pixels[rows])


def join(parts: Iterable[Marks]) -> Marks:
    return Marks(*map(np.concatenate, zip(*(vars(marks).values() for marks in parts), strict=True)))


def find_marks(ink: np.ndarray, threshold: float, linear: np.ndarray | None = None) -> Marks:
    """The marks of ink above `threshold`, as they would be after the 2 × 2 map `linear`.

    What is far too much for a formula, such as a halftone, has none.
    """
    where, owner, weight, mass = _components(ink, threshold)
    count = len(mass)
    y, x = np.divmod(where, ink.shape[1])
    if linear is not None:
        x, y = linear @ np.stack([x, y])

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(owner, weight * values, count) / mass

    centres = np.column_stack([mean(x), mean(y)])
    x, y = x - centres[owner, 0], y - centres[owner, 1]
    spreads = np.column_stack([mean(x * x), mean(x * y), mean(y * y)])
    sizes = np.sqrt(spreads[:, ::2] + _THINNEST**2)
    # Pixels are counted on a finer grid, which is then blurred down, so that a shift of a pixel changes little.
    fine = 3 * _GRID
    column, row = (
        (offset * (fine / 2 / _SPAN / sizes[:, axis])[owner] + fine / 2).clip(0, fine - 1).astype(np.intp)
        for axis, offset in enumerate((x, y))
    )
    grids = np.bincount((owner * fine + row) * fine + column, weight, count * fine**2).astype(np.float32)
    grids = (_blur().T @ (grids.reshape(-1, fine) @ _blur()).reshape(-1, fine, _GRID)).reshape(-1, _GRID**2)
    grids /= np.linalg.norm(grids, axis=1, keepdims=True)
    shapes = np.hstack([grids, _SIZE_WEIGHT * np.log(sizes, dtype=np.float32)])
    pixels = np.zeros(count, np.intp)
    pixels[owner] = where
    return Marks(centres, spreads, shapes, pixels)


def _components(ink: np.ndarray, threshold: float) -> tuple[np.ndarray, ...]:
    """The flat index, the mark and the ink of each pixel that is in a mark, and each mark's mass."""
    inked = ink > threshold
    if np.count_nonzero(inked) > _MOST_INK:
        inked[:] = False
    count, labels = cv2.connectedComponents(inked.view(np.uint8))
    where = np.flatnonzero(inked)
    owner, weight = labels.ravel()[where].astype(np.intp) - 1, ink.ravel()[where].astype(np.float64)
    mass = np.bincount(owner, weight, count - 1)
    heavy = mass >= _SMALLEST_MASS * ink.max()
    heavy &= np.count_nonzero(heavy) <= _MOST_DESCRIBED
    kept = heavy[owner]
    return where[kept], heavy.cumsum()[owner[kept]] - 1, weight[kept], mass[heavy]


def unlikeness(first: Marks, second: Marks, *, sizes: bool = True) -> np.ndarray:
    """Squared distances between descriptions: first × second. Different symbols are mostly over 0.05 apart."""
    result = 2 - 2 * first.shapes[:, :-2] @ second.shapes[:, :-2].T
    for axis in (-2, -1) if sizes else ():
        result += np.square(first.shapes[:, axis, None] - second.shapes[:, axis])
    return result


@cache
def _blur() -> np.ndarray:
    offsets = (np.arange(3 * _GRID)[:, None] + 0.5) / 3 - (np.arange(_GRID) + 0.5)
    return np.exp(-0.5 * (offsets / 0.75) ** 2).astype(np.float32)
