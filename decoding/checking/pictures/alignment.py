"""Lay a rendering over a degraded image, and measure the worst place where they still differ.

The warp is a low polynomial, which follows rotation, shear, scale, perspective and a lens, and can't follow the step
that a missing space makes. It starts from the two inks' moments, and is refined by Gauss-Newton from coarse to fine.
"""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import cv2
import numpy as np

_BORDER = 8
_WINDOW = 7  # Pixels: about the part in which two letters differ.
# What each term of the warp costs, against the mean squared error: 1, x, y, xy, x², x³, x²y.
_STIFFNESS = np.array([0, 1, 1, 4, 4, 4, 4]) * 2e-7
_SCALES = (0.15, 12)
_LONGEST_SIDE = 32_000  # OpenCV's limit, on an image and on a map.
_LARGEST_CANVAS = 4_000_000
_GLYPH_RADIUS = 14
_SHORTEST_RULE = 13  # Pixels: the bar of a fraction in a script.
_RULE_WEIGHTS = (0.4, 2.0)  # A rule is 1.4 pixels thick, and each program rounds that in its own way.


class _Pass(NamedTuple):
    blur: float
    spacing: int
    steps: int


_PASSES = (_Pass(6.0, 4, 4), _Pass(3.0, 3, 3), _Pass(1.3, 2, 3))


@dataclass(frozen=True, eq=False)
class Blur:
    """What became of a rendering on its way into the image: a mix of its two flattenings and their curvatures."""

    radius: float
    mix: np.ndarray

    def applied(self, ink: np.ndarray) -> np.ndarray:
        drawn = ink.astype(np.float32) / 255
        return np.tensordot(self.mix, _blur_terms(drawn, (drawn > 0).astype(np.float32), self.radius), 1)


@dataclass(frozen=True, eq=False)
class Alignment:
    misfit: float
    """The root mean square difference in the worst small window, as a share of the ink's contrast. At most 1."""
    scale: float = 1.0
    """The image's size over the rendering's."""
    drawn: np.ndarray | None = None
    """The rendering's ink, padded. This and the rest are None where the two can't be laid over each other."""
    corner: complex = 0
    """Where the rendering starts in `drawn`."""
    residual: np.ndarray | None = None
    """The image laid on `drawn`, less what that explains."""
    blur: Blur | None = None


def align(seen: np.ndarray, ink: np.ndarray, *, loose: bool = False) -> Alignment:
    """Compare `InputImage.ink` with `Rendering.ink`.

    With `loose`, each glyph may be off by the pixel or so by which another program or resolution would round it.
    """
    drawn = ink.astype(np.float32) / 255
    start = _match_moments(drawn, seen)
    if start is None:
        return Alignment(1.0)
    scale = math.sqrt(np.linalg.det(start[:, :2]))
    if scale > 1.5:  # Sampling it sparsely would alias.
        seen = cv2.GaussianBlur(seen, (0, 0), 0.4 * scale)
    points = cv2.findNonZero((seen > 0.4).astype(np.uint8))
    if points is None:  # Hairlines, where a rendering of that size would have strokes.
        return Alignment(1.0)
    left, top, right, bottom = _padding(drawn, points, start)
    height, width = top + ink.shape[0] + bottom, left + ink.shape[1] + right
    if max(height, width, *seen.shape) > _LONGEST_SIDE or height * width > _LARGEST_CANVAS:
        return Alignment(1.0)
    ink = cv2.copyMakeBorder(ink, top, bottom, left, right, cv2.BORDER_CONSTANT, value=0)
    start = np.column_stack([start[:, :2], start @ (-left, -top, 1)])
    drawn = ink.astype(np.float32) / 255
    upright = cv2.warpAffine(seen, start, (width, height), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    bold = (drawn > 0).astype(np.float32)
    # Dropping alpha makes glyphs bold. The amount of ink says how far that is so.
    boldness = float(np.clip((upright.sum() - drawn.sum()) / max(float(bold.sum() - drawn.sum()), 1), 0, 1))
    likeness = cv2.addWeighted(bold, boldness, drawn, 1 - boldness, 0)
    shift_x, shift_y = _refine(upright, likeness)
    x, y = np.arange(width, dtype=np.float32) + shift_x, np.arange(height, dtype=np.float32)[:, None] + shift_y
    (a, b, c), (d, e, f) = start.tolist()
    laid = _sample(seen, a * x + b * y + c, d * x + e * y + f)
    if loose:
        laid = _follow_glyphs(laid, likeness, reach=1.1 + 0.7 / min(scale, 1))
    blur, residual, contrast = _explain(laid, drawn, bold, max(1.0, (0.9 if loose else 0.6) / scale))
    misfit = math.sqrt(max(cv2.blur(residual * residual, (_WINDOW, _WINDOW)).max(), 0)) / max(contrast, 1e-3)
    return Alignment(min(misfit, 1.0), scale, ink, complex(left, top), residual, blur)


def _match_moments(drawn: np.ndarray, seen: np.ndarray) -> np.ndarray | None:
    """The 2 × 3 map from `drawn` to `seen` that matches their centres, slopes and spreads. None if it is absurd."""
    first, second = _moments(drawn), _moments(cv2.threshold(seen, 0.2, 0, cv2.THRESH_TOZERO)[1])
    if first is None or second is None:
        return None
    (centre, spread), (target, target_spread) = first, second
    # Of the maps that match the spreads, this one keeps upright strokes upright.
    linear = np.linalg.cholesky(target_spread) @ np.linalg.inv(np.linalg.cholesky(spread))
    across, down = linear[0, 0], linear[1, 1]
    if not (_SCALES[0] < across < _SCALES[1] and 0.6 < across / down < 1.6 and abs(linear[1, 0]) < 0.5 * across):
        return None
    return np.column_stack([linear, target - linear @ centre])


def _moments(ink: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    m = cv2.moments(ink)
    if m["m00"] <= 0:
        return None
    spread = np.array([[m["mu20"], m["mu11"]], [m["mu11"], m["mu02"]]]) / m["m00"] + np.eye(2)
    return np.array([m["m10"], m["m01"]]) / m["m00"], spread


def _padding(drawn: np.ndarray, points: np.ndarray, start: np.ndarray) -> tuple[int, int, int, int]:
    """What the rendering needs on each side for all the `points` of the image's ink to fall on it, and be judged."""
    outline = cv2.transform(cv2.convexHull(points).astype(np.float32), cv2.invertAffineTransform(start)).reshape(-1, 2)
    left, top = (np.maximum(-outline.min(axis=0), 0) + _BORDER).astype(int).tolist()
    right, bottom = (np.maximum(outline.max(axis=0) - drawn.shape[::-1], 0) + _BORDER).astype(int).tolist()
    return left, top, right, bottom


def _refine(seen: np.ndarray, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel of `drawn`, how far across and down it lies in `seen`."""
    height, width = drawn.shape
    across = np.linspace(-1, 1, width, dtype=np.float32)
    down = np.linspace(-1, 1, height, dtype=np.float32)
    # A short formula has no room to bend, and bending would hide a wrong space.
    bend = min(1.0, width / 500) ** 2
    reach = np.array([1, 1, 1, 1, bend, bend, bend], np.float32)
    stiffness = np.diag(np.tile(_STIFFNESS, 2) + 1e-9)
    weights = np.zeros(2 * len(reach))
    if bend > 0.5:
        weights[[0, 1, 4]] = _foreshortening(seen, drawn) / (1, 1, bend)
    for blur, spacing, steps in _PASSES:
        model, target = (_reduced(image, blur, spacing) for image in (drawn, seen))
        slope_x, slope_y = (cv2.Sobel(model, -1, *axis, ksize=1, scale=0.5 / spacing) for axis in ((1, 0), (0, 1)))
        rows, columns = np.nonzero(model > 0.05 * model.max())
        x, y = across[columns * spacing], down[rows * spacing]
        terms = np.stack([np.ones_like(x), x, y, x * y, x * x, x * x * x, x * x * y]) * reach[:, None]
        jacobian = np.concatenate([terms * slope_x[rows, columns], terms * slope_y[rows, columns]])
        wanted = model[rows, columns]
        inverse = np.linalg.inv(jacobian @ jacobian.T / len(x) + stiffness)
        for _ in range(steps):
            shift_x, shift_y = weights.reshape(2, -1).astype(np.float32) @ terms / spacing
            found = _sample(target, (columns + shift_x)[None], (rows + shift_y)[None])[0]
            error = wanted - found * (wanted.sum() / max(found.sum(), 1e-6))
            weights += inverse @ (jacobian @ error / len(x) - stiffness @ weights)
    flat = np.ones_like(across)
    shifts = []
    for one, x1, y1, xy, x2, x3, x2y in (weights.reshape(2, -1) * reach).tolist():
        level = one * flat + across * (x1 + across * (x2 + across * x3))
        shifts.append(level + down[:, None] * (y1 + across * (xy + across * x2y)))
    return shifts[0], shifts[1]


def _foreshortening(seen: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """The terms 1, x and x² of the shift across that best match the ink of each column, with the ends pinned.

    Perspective moves the middle of a long formula further than the coarsest level can see.
    """
    found, wanted = (np.where(ink > 0.3, ink, 0).sum(axis=0) for ink in (seen, drawn))
    width = len(wanted)
    if not found.any():
        return np.zeros(3)
    ends, own_ends = (np.flatnonzero(profile)[[0, -1]] for profile in (found, wanted))
    found, wanted = (cv2.GaussianBlur(profile[None], (0, 0), 3)[0] for profile in (found, wanted))
    columns = np.arange(0, width, 3)
    x, (left, right) = 2 * columns / width - 1, 2 * own_ends / width - 1
    slope = np.diff(ends - own_ends)[0] / max(right - left, 1e-3)
    bends = np.linspace(-0.06, 0.06, 41) * width
    options = np.array([ends[0] - own_ends[0] - slope * left, slope, 0]) + np.outer(
        bends, (left * right, -left - right, 1)
    )
    options = np.vstack([np.zeros(3), options])
    laid = np.interp(columns + options @ np.stack([x**0, x, x * x]), np.arange(width), found)
    likeness = laid @ (wanted[columns] - wanted.mean()) / (laid.std(axis=1) + 1e-6)
    return options[likeness.argmax()]


def _reduced(image: np.ndarray, blur: float, spacing: int) -> np.ndarray:
    """Blurred, at every `spacing`th pixel. A box does the first part of the blur, since it is cheap."""
    box = 2 * (spacing // 2) + 1
    small = np.ascontiguousarray(cv2.blur(image, (box, box))[::spacing, ::spacing])
    return cv2.GaussianBlur(small, (0, 0), math.sqrt(blur**2 - box**2 / 12) / spacing)


def _sample(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    x, y = x.astype(np.float32, copy=False), y.astype(np.float32, copy=False)
    parts = (slice(at, at + _LONGEST_SIDE) for at in range(0, x.shape[1], _LONGEST_SIDE))
    return np.hstack([cv2.remap(image, x[:, part], y[:, part], cv2.INTER_LINEAR) for part in parts])


def _follow_glyphs(seen: np.ndarray, drawn: np.ndarray, reach: float) -> np.ndarray:
    """`seen`, with what lies on each glyph and rule of `drawn` fitted to it within `reach`, and rules reweighted."""
    inked = (drawn > 0.25).view(np.uint8)
    rules = cv2.morphologyEx(inked, cv2.MORPH_OPEN, np.ones((1, _SHORTEST_RULE), np.uint8))
    rules[cv2.dilate(cv2.erode(inked, np.ones((4, 1), np.uint8)), np.ones((5, 5), np.uint8)) > 0] = 0
    first_rule, glyphs = cv2.connectedComponents(inked)
    _, bars = cv2.connectedComponents(rules)
    owners = np.where(rules, bars + (first_rule - 1), glyphs)
    # Each pixel goes with the nearest ink.
    _, nearest = cv2.distanceTransformWithLabels(1 - inked, cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL)
    owners = np.r_[0, owners[inked > 0]][np.asarray(nearest, np.int32)]
    count = int(owners.max()) + 1
    model, target = (cv2.GaussianBlur(image, (0, 0), 1.5) for image in (drawn, seen))
    rows, columns = np.nonzero(model > 0.04)
    if not len(rows):
        return seen
    owner, wanted = owners[rows, columns], model[rows, columns]

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(owner, values, count)

    mass = total(wanted) + 1e-3
    centre_x, centre_y = total(wanted * columns) / mass, total(wanted * rows) / mass
    across, down = (columns - centre_x[owner]) / _GLYPH_RADIUS, (rows - centre_y[owner]) / _GLYPH_RADIUS
    slope_x, slope_y = (cv2.Sobel(model, -1, *axis, ksize=1, scale=0.5)[rows, columns] for axis in ((1, 0), (0, 1)))
    # Hinting also stretches a glyph, to put its top and bottom on whole pixels.
    terms = [slope_x, slope_y, slope_x * across, slope_y * down]
    normal = np.zeros((count, len(terms), len(terms)))
    for first, second in combinations_with_replacement(range(len(terms)), 2):
        normal[:, first, second] = normal[:, second, first] = total(terms[first] * terms[second])
    inverse = np.linalg.inv(normal + 0.02 * np.eye(len(terms)))
    moves, weights, limits = np.zeros((len(terms), count)), np.ones(count), np.array([[reach, reach, 0.7, 1.0]]).T
    for _ in range(4):
        own = moves[:, owner]
        found = _sample(target, (columns + own[0] + own[2] * across)[None], (rows + own[1] + own[3] * down)[None])[0]
        weights = (total(found) + 1e-3) / mass
        error = wanted - found / weights.clip(0.2)[owner]
        moves = (moves + np.einsum("gij,jg->ig", inverse, [total(term * error) for term in terms])).clip(
            -limits, limits
        )
    gains = np.ones(count, np.float32)
    gains[first_rule:] = 1 / (weights[first_rule:] / np.median(weights[:first_rule]).clip(0.1)).clip(*_RULE_WEIGHTS)
    stretch = moves[2:] / _GLYPH_RADIUS
    start, factor = (moves[:2] - stretch * (centre_x, centre_y)).astype(np.float32), (1 + stretch).astype(np.float32)
    x = start[0][owners] + factor[0][owners] * np.arange(drawn.shape[1], dtype=np.float32)
    y = start[1][owners] + factor[1][owners] * np.arange(drawn.shape[0], dtype=np.float32)[:, None]
    return _sample(seen, x, y) * gains[owners]


def _explain(seen: np.ndarray, drawn: np.ndarray, bold: np.ndarray, radius: float) -> tuple[Blur, np.ndarray, float]:
    """The blur that best turns the rendering into `seen`, what it leaves unexplained, and the ink's contrast."""
    terms = _blur_terms(drawn, bold, radius)
    residual = np.asarray(cv2.GaussianBlur(seen, (0, 0), radius), np.float32)
    near = np.flatnonzero(terms[-1] > 0.0004)
    parts = np.stack([term.ravel()[near] for term in terms])
    gram = (parts @ parts.T).astype(np.float64)
    mix = np.linalg.solve(gram + 1e-5 * np.trace(gram) * np.eye(len(parts)), parts @ residual.ravel()[near])
    explained = mix.astype(np.float32) @ parts
    residual.ravel()[near] -= explained
    return Blur(radius, mix.astype(np.float32)), residual, float(np.quantile(explained[::3], 0.95))


def _blur_terms(drawn: np.ndarray, bold: np.ndarray, radius: float) -> list[np.ndarray]:
    """The curvatures stand for a blur in any direction, and the square for a change of gamma."""
    drawn, bold = (cv2.GaussianBlur(image, (0, 0), radius) for image in (drawn, bold))
    soft = cv2.GaussianBlur(drawn + bold, (0, 0), 0.7 * radius)
    curvatures = [cv2.Sobel(soft, -1, *axes, ksize=3, scale=0.25) for axes in ((2, 0), (0, 2), (1, 1))]
    return [drawn, bold, *curvatures, soft * soft]
