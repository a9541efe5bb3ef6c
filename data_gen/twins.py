"""Find the samples that show one formula: by their labels, their renderings, and their pictures."""

import hashlib
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from formula_kit.dataset import Sample
from formula_kit.errors import FormulaKitError, Problem
from formula_kit.images import image_file, load_image
from formula_kit.latex import normalize, tokenize
from formula_kit.latex.table import COMMANDS, Kind
from formula_kit.parallel import batched, ordered_map
from formula_kit.progress import progress
from formula_kit.render import render

MAX_COMPARED = 300_000
"""The most images that are compared by their looks, each with each."""
_HASH_SIZE, _NEAR, _NEAREST = 16, 56, 80
_BLOCK = 2048
_LAYOUT_KINDS = {Kind.SPACE, Kind.STYLE, Kind.SIZE, Kind.SIZED, Kind.FENCE, Kind.LIMITS, Kind.ROW, Kind.SILENT}
_LAYOUT = {*"{}~&$ ", *(name for name, command in COMMANDS.items() if command.kind in _LAYOUT_KINDS)}
_SIZED_FRACTION = re.compile(r"\\[dtc](?=frac|binom)")
_UNSEEN = re.compile(r"\\(?:left|right)\.|\\[hv]space\*?\{[^{}]*\}")
_SAME_GLYPH = {r"\mid": "|", r"\parallel": r"\|", r"\colon": ":", r"\text": r"\mathrm", r"\operatorname": r"\mathrm"}


@dataclass(frozen=True)
class _Looks:
    """What a sample's images are known by."""

    digests: tuple[bytes, ...] = ()
    hashes: tuple[np.ndarray, ...] = ()
    problem: Problem | None = None


def find_twins(samples: Sequence[Sample], problems: list[Problem], workers: int | None = None) -> list[list[int]]:
    """The indexes of `samples`, in groups that must not be parted. One with an unreadable image is a problem instead.

    Samples are twins if their labels differ only in spacing, size and closing punctuation, or render to the same
    pixels; if they have the same image or the same clean one; or, where one has no label, if their images look alike.
    """
    by_looks = any(not sample.latex and (sample.image or sample.clean) for sample in samples)
    if by_looks and len(samples) > MAX_COMPARED:
        raise FormulaKitError(f"data without labels can be split up to {MAX_COMPARED:,} samples, not {len(samples):,}")
    firsts: dict[Hashable, int] = {}
    links = [(i, firsts.setdefault(key, i)) for i, keys in _label_keys(samples, workers) for key in keys]
    hashes: list[np.ndarray] = []
    owners: list[int] = []
    unreadable = set()
    batches = ordered_map(lambda batch: [_looks(s, by_looks) for s in batch], batched(samples, 32), workers=workers)
    with progress("reading images", len(samples)) as bar:
        for index, looks in enumerate(itertools.chain.from_iterable(batches)):
            if looks.problem:
                problems.append(looks.problem)
                unreadable.add(index)
            links += [(index, firsts.setdefault(digest, index)) for digest in looks.digests]
            hashes += looks.hashes
            owners += [index] * len(looks.hashes)
            bar.update()
    unlabelled = np.array([not samples[owner].latex for owner in owners], bool)
    component = _join(np.arange(len(samples)), *np.array(links, int).reshape(-1, 2).T)
    owner_of = np.array(owners, int)
    for first, second in _near_pairs(hashes):
        # Two labels that differ settle the matter, however alike the pictures are.
        open_question = unlabelled[first] | unlabelled[second]
        component = _join(component, owner_of[first[open_question]], owner_of[second[open_question]])
    groups: dict[int, list[int]] = {}
    for index, number in enumerate(component.tolist()):
        if index not in unreadable:
            groups.setdefault(number, []).append(index)
    return list(groups.values())


def _join(component: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each sample's component, once those of `first[i]` and `second[i]` are one for every `i`."""
    first, second = component[first], component[second]
    apart = first != second
    if not apart.any():
        return component
    # SciPy takes a moment to import, which data without twins shouldn't pay.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((apart[apart], (first[apart], second[apart])), (len(component),) * 2)
    return np.asarray(connected_components(links, directed=False)[1][component])


def _label_keys(samples: Sequence[Sample], workers: int | None) -> Iterator[tuple[int, list[Hashable]]]:
    labels = list(dict.fromkeys(sample.latex for sample in samples if sample.latex))
    keys: dict[str, list[Hashable]] = {}
    with progress("rendering labels", len(labels)) as bar:
        for label, rendering in zip(labels, render(labels, workers=workers), strict=True):
            keys[label] = [("symbols", _symbols(label)), *([rendering.digest] if rendering.compiles else [])]
            bar.update()
    return ((index, keys[sample.latex]) for index, sample in enumerate(samples) if sample.latex)


def _symbols(label: str) -> str:
    tokens = tokenize(_SIZED_FRACTION.sub(r"\\", _UNSEEN.sub(" ", normalize(label))))
    return " ".join(_SAME_GLYPH.get(token, token) for token in tokens if token not in _LAYOUT).rstrip(" .,;")


def _looks(sample: Sample, by_looks: bool) -> _Looks:
    images = [image for image in (sample.image, sample.clean) if image is not None]
    try:
        digests = tuple(hashlib.sha256(image_file(image)[0]).digest()[:16] for image in images)
        return _Looks(digests, tuple(perceptual_hash(load_image(image)) for image in images if by_looks))
    except FormulaKitError as error:
        return _Looks(problem=Problem(sample.where or sample.id, str(error)))


def perceptual_hash(image: Image.Image) -> np.ndarray:
    """256 bits that say how the ink lies, whatever the paper, the margins, the scale and a slight turn."""
    import cv2
    import imagehash

    grey = cv2.GaussianBlur(np.asarray(image.convert("L")), (0, 0), 1.5)
    level, _ = cv2.threshold(grey, 0, 255, cv2.THRESH_OTSU)
    # A generous level and a wider stroke make thin and bold type alike.
    level += 0.15 * (float(np.median(grey)) - level)
    ink = cv2.dilate((grey <= level).astype(np.uint8) * 255, np.ones((3, 3), np.uint8))
    moments = cv2.moments(ink, binaryImage=True)
    if moments["m00"] < 4:
        return np.asarray(imagehash.phash(image, _HASH_SIZE).hash).ravel()
    # Undo any affine map, bar a shear along the line: level the ink's main axis, and give it a fixed spread.
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    spread = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / moments["m00"]
    side = 8 * _HASH_SIZE
    scale = np.linalg.cholesky(spread + np.eye(2)) * 4.4 / side
    to_source = np.column_stack([scale, centre - scale @ np.full(2, side / 2)])
    smooth = cv2.blur(ink, tuple(int(step) + 1 for step in np.diag(scale)))
    upright = cv2.warpAffine(smooth, to_source, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return np.asarray(imagehash.phash(Image.fromarray(upright), _HASH_SIZE).hash).ravel()


def _near_pairs(hashes: Sequence[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In blocks, the pairs that differ in at most `_NEAR` bits, and each hash with its nearest within `_NEAREST` bits.

    The second kind catches a heavily degraded copy. Taking every such pair would chain most formulas together.
    """
    bits = np.array(hashes, bool)
    nearest, least = np.zeros(len(bits), int), np.full(len(bits), np.inf)
    for start, other in itertools.combinations_with_replacement(range(0, len(bits), _BLOCK), 2):
        rows, columns = (np.where(bits[at : at + _BLOCK], np.float32(1), np.float32(-1)) for at in (start, other))
        # As signs, two hashes have the product: bits − 2 × distance.
        distances = (_HASH_SIZE**2 - rows @ columns.T) / 2
        if start == other:
            np.fill_diagonal(distances, np.inf)
        row, column = np.nonzero(distances <= _NEAR)
        yield start + row, other + column
        for mine, theirs, table in ((start, other, distances), (other, start, distances.T)):
            closer = np.flatnonzero(table.min(axis=1) < least[mine : mine + _BLOCK])
            least[mine + closer], nearest[mine + closer] = (
                table[closer].min(axis=1),
                theirs + table[closer].argmin(axis=1),
            )
    close = np.flatnonzero(least <= _NEAREST)
    yield close, nearest[close]
