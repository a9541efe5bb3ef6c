from collections import Counter
from itertools import combinations

import cv2
import numpy as np
import pytest
from PIL import Image

from formula_kit.augment import OPERATIONS, Degradation, degrade, transform
from formula_kit.augment.geometry import PROJECTIONS, RESHAPES
from formula_kit.dataset import Operation
from formula_kit.errors import FormulaKitError
from formula_kit.images import flatten, load_image
from formula_kit.render import render_batch

GEOMETRY = (*PROJECTIONS, *RESHAPES)
MARKS = {"minus": "-", "dot": r"\cdot", "prime": "{}'", "small minus": "{}^{{}^-}"}


@pytest.fixture(scope="module")
def formula():
    return render_batch([r"f'(x) = \sum_{i=1}^n \dot{a}_i x^{-i}"])[0]


@pytest.fixture(scope="module")
def marks():
    inks = [rendering.ink for rendering in render_batch(list(MARKS.values()))]
    return {name: ink[np.ix_(ink.any(axis=1), ink.any(axis=0))] for name, ink in zip(MARKS, inks, strict=True)}


@pytest.fixture
def full_strength(monkeypatch):
    """Every drawn operation gets the strength 1, which sampling only approaches."""
    draw = transform._draw
    monkeypatch.setattr(transform, "_draw", lambda *args: tuple(Operation(step.name, 1.0) for step in draw(*args)))


def only(*names, magnitude=1.0):
    return Degradation(len(names), magnitude, clean_share=0, composite_share=0, only=names)


def in_corners(mark, size=(90, 420)):
    """A rendering with the mark touching each corner, where it is first to be cropped."""
    ink = np.zeros(size, np.uint8)
    height, width = mark.shape
    ink[:height, :width] = ink[:height, -width:] = ink[-height:, :width] = ink[-height:, -width:] = mark
    return Image.fromarray(np.dstack([flatten(ink, "drop")] * 3 + [ink]))


def darkness(image):
    grey = np.asarray(image.convert("L"), np.float32)
    return 1 - grey / np.median(grey)


def test_all_17_operations_occur_and_so_do_clean_images_of_both_flattenings(formula):
    results = [degrade(formula.png, Degradation(), seed) for seed in range(400)]
    counts = Counter(step.name for result in results for step in result.operations)
    assert len(OPERATIONS) == 17 and set(counts) == {*OPERATIONS, "composite"}
    clean = [result for result in results if {step.name for step in result.operations} <= {"composite"}]
    assert 50 < len(clean) < 110
    assert {np.asarray(result.image)[..., 1].tobytes() for result in clean} == {
        flatten(formula.ink, how).tobytes() for how in ("drop", "composite")
    }


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_changes_a_two_level_image_and_is_recorded(formula, name):
    results = [degrade(formula.png, only(name, magnitude=0.5), seed) for seed in range(10)]
    assert all(result.image.mode == "RGB" for result in results)
    assert {step.name for result in results for step in result.operations} == {name}
    assert sum(result.image.tobytes() != load_image(formula.png).tobytes() for result in results) >= 9
    assert len({result.image.tobytes() for result in results}) >= 3


def test_the_seed_alone_decides(formula):
    def pixels(seed):
        return degrade(formula.png, only("rotation", "gaussian-noise"), seed).image.tobytes()

    seeds = [1, -1, (1, 0), (1, 0, 0), (1, 0, 1), (1, 1, 0), 2**70 + 5]
    first = [pixels(seed) for seed in seeds]
    assert len(set(first)) == len(seeds)
    assert [pixels(seed) for seed in reversed(seeds)] == first[::-1]


@pytest.mark.usefixtures("full_strength")
@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize("composite_share", [0, 1])
def test_small_marks_survive_every_pair_of_operations_at_full_strength(marks, mark, composite_share, monkeypatch):
    image = in_corners(marks[mark])
    faintest = 1
    for seed, pair in enumerate(combinations(OPERATIONS, 2)):
        settings = Degradation(2, 1, 0, composite_share, pair)
        # The same draw without its colour, blur and noise shows where the marks went, so noise can't pass for one.
        with monkeypatch.context() as patch:
            patch.setattr(transform, "TONES", {})
            moved = darkness(degrade(image, settings, seed).image)
        count, parts = cv2.connectedComponents((moved > 0.1).astype(np.uint8))
        assert count - 1 == 4, pair
        dark = darkness(degrade(image, settings, seed).image)
        for part in range(1, count):
            faintest = min(faintest, dark[(parts == part) & (moved > moved[parts == part].max() / 2)].mean())
            assert faintest > 0.25, pair
    print(f"{mark}: at least {faintest:.0%} darker than the paper")


@pytest.mark.usefixtures("full_strength")
@pytest.mark.parametrize("size", [(30, 1500), (400, 60), (60, 60)])
def test_geometry_keeps_the_ink_of_every_corner(size):
    image = in_corners(np.full((6, 6), 255, np.uint8), size)
    for seed in range(30):
        dark = darkness(degrade(image, only(*GEOMETRY), seed).image)
        count, parts = cv2.connectedComponents((dark > 0.05).astype(np.uint8))
        masses = [dark[parts == part].sum() for part in range(1, count)]
        assert len(masses) == 4 and min(masses) > 10


@pytest.mark.parametrize("name", GEOMETRY)
def test_new_border_has_the_papers_colour(formula, name):
    paper = np.array([240, 220, 170])
    tinted = Image.fromarray((flatten(formula.ink, "composite")[..., None] / 255 * paper).astype(np.uint8))
    pixels = np.asarray(degrade(tinted, only(name), 3).image, float)
    # Every pixel is a mix of that paper and black, and no black was added.
    assert np.abs(pixels - pixels[..., :1] / paper[0] * paper).max() < 3
    assert (1 - pixels[..., 0] / paper[0]).sum() < 1.5 * formula.ink.sum() / 255


def test_canvas_trims_blank_border_too(formula):
    padded = Image.fromarray(np.pad(flatten(formula.ink, "drop"), 70, constant_values=255))
    widths = [degrade(padded, only("canvas"), seed).image.width for seed in range(30)]
    assert min(widths) < padded.width < max(widths)


def test_channel_dropout_spares_the_channel_that_shows_coloured_ink(formula):
    grey = flatten(formula.ink, "drop")
    magenta_ink = Image.fromarray(np.dstack([grey | 255, grey, grey | 255]))
    assert all(darkness(degrade(magenta_ink, only("channel-dropout"), seed).image).max() > 0.5 for seed in range(20))


def test_the_loader_passes_degraded_images_on_unchanged(formula, marks):
    for source in (formula.png, in_corners(marks["dot"]), Image.fromarray(255 - marks["prime"])):
        for seed in range(60):
            image = degrade(source, Degradation(4, 1), seed).image
            assert load_image(image).tobytes() == image.tobytes()


@pytest.mark.parametrize("size", [(1, 1), (2, 1), (1, 300), (3, 3), (5000, 2)])
def test_images_of_any_shape_take_every_operation(size):
    for seed in range(3):
        assert len(degrade(Image.new("RGB", size, "ivory"), only(*OPERATIONS), seed).operations) == 17


@pytest.mark.parametrize("bad", [{"operations": 18}, {"magnitude": 9}, {"clean_share": -1}, {"only": ("fog",)}])
def test_settings_out_of_range_are_refused(bad):
    with pytest.raises(FormulaKitError):
        Degradation(**bad)


@pytest.mark.parametrize("size", [(16_001, 1), (5001, 5000)])
def test_an_image_too_large_to_degrade_is_refused(size):
    with pytest.raises(FormulaKitError, match="for degrading"):
        degrade(Image.new("L", size, "white"), Degradation(), 0)
