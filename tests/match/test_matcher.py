"""The bundled matcher, on pictures that another program drew."""

import io
import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import math_to_image
from PIL import Image

from formula_kit.audit import audit_samples
from formula_kit.dataset import Sample, read_samples, write_samples
from formula_kit.decoding.checking import Checked, InputImage, check_answers
from formula_kit.errors import FormulaKitError
from formula_kit.match import Fit, load_matcher, matcher_on_demand
from formula_kit.match.matcher import MATCHER_FILE, picture_of
from formula_kit.match.reading import read
from formula_kit.model.checkpoint import NANO
from formula_kit.predict import Decoding, predict_samples
from formula_kit.predict.local import LocalBackend
from formula_kit.predict.prediction import Answer
from formula_kit.predict.ranking import Undecided, _best, _is_open, is_undecided, rank

FORMULAS = [
    r"f(x)=3x^2+5x-7",
    r"\frac{a+b}{2}\geq\sqrt{ab}",
    r"E^2=p^2+m^2",
    r"A(t)=B(t)+4C(t)",
    r"y=\sin x+7\cos z",
    r"\alpha+\beta=2\pi-\theta",
]


def drawn(latex):
    """At a screen's size, which is too small for the checker."""
    file = io.BytesIO()
    math_to_image(f"${latex}$", file, FontProperties(size=11, math_fontfamily="stix"), 130, "png")
    return file.getvalue()


@pytest.fixture(scope="module")
def samples():
    return [Sample(f"s{number}", latex, drawn(latex)) for number, latex in enumerate(FORMULAS)]


@pytest.fixture(scope="module")
def matcher():
    return load_matcher()


def test_the_bundled_weights_are_small():
    assert (NANO / MATCHER_FILE).stat().st_size < 8_000_000


def test_a_reading_has_the_likelihood_of_a_plain_forward_pass(matcher, samples):
    model, pictures = matcher.model, [picture_of(sample.image) for sample in samples[:3]]
    answers = [[model.encode_answer(latex) for latex in own] for own in (FORMULAS[:2], [], ["x", "", FORMULAS[2]])]
    for picture, own, reading in zip(pictures, answers, read(model, pictures, answers), strict=True):
        inputs = model.encode([picture])
        for tokens, formula in zip(own, reading.formulas, strict=True):
            ids = torch.cat([inputs["input_ids"], torch.tensor([tokens])], 1)
            with torch.no_grad():
                logits = model.network(input_ids=ids, pixel_values=inputs["pixel_values"]).logits
            expected = logits[0, -len(tokens) - 1 : -1].log_softmax(-1)[range(len(tokens)), tokens].sum()
            assert formula.log_likelihood == pytest.approx(float(expected), abs=1e-2)


def test_it_tells_a_label_from_a_near_miss_and_points_at_the_fault(matcher, samples):
    wrong, cut = r"$$f( x ) = 3 x^{2} + 9 x - 7$$", "f(x)=3x^2+5x"
    right, miss, short, other = matcher.fits([samples[0].image], [[FORMULAS[0], wrong, cut, FORMULAS[5]]])[0]
    assert right.probability > 0.5 > 0.1 > max(miss.probability, short.probability, other.probability)
    assert right.resembles and miss.resembles
    assert (wrong[slice(*miss.worst)], short.worst) == ("9", (len(cut), len(cut)))


def test_a_fit_does_not_depend_on_the_rest_of_the_batch(matcher, samples):
    together = matcher.fits([s.image for s in samples], [FORMULAS[: number % 4] for number in range(len(samples))])
    assert list(map(len, together)) == [0, 1, 2, 3, 0, 1]
    alone = matcher.fit(samples[2].image, FORMULAS[1]), matcher.fit(samples[1].image, FORMULAS[0])
    for one, other in zip(alone, (together[2][1], together[1][0]), strict=True):
        assert one.probability == pytest.approx(other.probability, rel=0.02)


@pytest.mark.parametrize("latex", ["", r"\frac{", "<|im_end|>", "速度", "x+" * 3000])
def test_no_other_text_passes_for_the_label(matcher, samples, latex):
    fit = matcher.fit(samples[0].image, latex)
    assert not fit.resembles or fit.probability < 0.1


def test_embeddings_retrieve_each_images_label(matcher, samples):
    similarities = matcher.embed_images(s.image for s in samples) @ matcher.embed_formulas(FORMULAS).T
    assert similarities.argmax(1).tolist() == list(range(len(samples)))
    assert np.abs(similarities).max() <= 1
    assert matcher.embed_formulas([]).shape == matcher.embed_images([]).shape == (0, 256)


def test_audit_finds_what_pixels_cannot(samples, cli, tmp_path):
    labels = [r"f(x)=3x^2+9x-7", FORMULAS[1], *FORMULAS[3:], FORMULAS[2]]
    write_samples([replace(s, latex=latex) for s, latex in zip(samples, labels, strict=True)], tmp_path / "d.parquet")
    alone = json.loads(cli("audit", tmp_path / "d.parquet", "--json", "--matcher", "none").out)
    assert alone["counts"]["unjudged"] >= 4
    found = json.loads(cli("audit", tmp_path / "d.parquet", "--json", "--out", tmp_path / "out").out)
    assert [row["cause"] for row in found["samples"]] == ["symbols", None, *["another's label"] * 4]
    assert "`9` (character 11)" in found["samples"][0]["reason"]
    assert [row["suggestion"] for row in found["samples"][2:]] == FORMULAS[2:]
    assert found["runs"] == [{"first": "s3", "last": "s5", "count": 3, "offset": -1}]
    # Nothing that the matcher suggests is verified, so no label is replaced.
    assert [(s.id, s.latex) for s in read_samples(tmp_path / "out")] == [("s1", FORMULAS[1])]


def test_audit_does_not_suspect_the_labels_of_handwriting(shared):
    written = [sample for sample in read_samples(shared / "benchmarks" / "crohme" / "sample") if sample.image]
    assert len(written) > 10
    assert audit_samples(written).suspects == []


def test_a_likelier_rival_takes_an_answers_place(matcher, samples):
    image, wrong = InputImage.open(samples[0].image), r"f(x)=3x^2+9x-7"
    results = check_answers([image] * 3, [wrong, wrong, FORMULAS[0]])
    assert all(map(is_undecided, results))
    rivals, asked = [[FORMULAS[0]], [], [wrong, r"f(x)=3x^2\,+5x-7"]], []

    def alternatives(places):
        asked.extend(places)
        return [["f(x)=8x^2+9x-7", FORMULAS[0]] for _ in places]

    ranked = rank(
        matcher,
        [Undecided(image, own, 0.5, more, True) for own, more in zip(results, rivals, strict=True)],
        alternatives,
    )
    assert [own.checked.latex for own in ranked] == [FORMULAS[0]] * 3
    assert 1 in asked
    assert all(own.confidence > 0.3 for own in ranked)


@pytest.mark.parametrize(
    ("own", "likelihood", "is_matchers", "expected"),
    [
        (Fit(0.5, 0.4, True), 0.5, True, "y"),
        (Fit(0.05, 0.02, True), 0.5, False, "y"),
        (Fit(0.05, 0.02, True), 0.999, False, "x"),
    ],
)
def test_a_model_that_may_know_better_is_not_overruled(own, likelihood, is_matchers, expected):
    case = Undecided(None, Checked("x", "doubtful"), likelihood, ["y"], is_matchers)
    assert _best(case, {"x": own, "y": Fit(0.7, 0.6, True)}, {"x": -3, "y": -2}) == expected


@pytest.mark.parametrize(("own", "is_matchers"), [(Fit(0.2, 0.02, True), False), (Fit(0, 0, False, False), True)])
def test_an_answer_that_would_pass_an_audit_or_is_unfamiliar_meets_no_rival(own, is_matchers):
    assert not _is_open(Undecided(None, Checked("x", "doubtful"), 0.5, ["y"], is_matchers), own)


def test_an_unsure_answer_is_read_again_with_other_margins(samples, monkeypatch):
    answers, sizes = LocalBackend.answers, []

    def misread_at_first(self, images, *, grammar):
        sizes.extend(image.size for image in images)
        return answers(self, images, grammar=grammar) if len(sizes) > 1 else [Answer("f(x)=3x^2+9x-7", probability=0)]

    monkeypatch.setattr(LocalBackend, "answers", misread_at_first)
    [made] = predict_samples("nano", samples[:1])
    assert (made.latex, len(set(sizes))) == (FORMULAS[0], 3)


def test_a_label_with_commands_that_it_never_learnt_is_not_suspected():
    labels = [r"a+b\geqslant x^2-3y\geqslant 0", r"\mathscr{L}=a+bx^2-3y"]
    audit = audit_samples([Sample(str(number), latex, drawn(latex)) for number, latex in enumerate(labels)])
    assert audit.suspects == []


def test_predict_gives_its_probability_as_the_confidence(matcher, samples):
    [made], [plain] = (predict_samples("nano", samples[:1], Decoding(matcher=name)) for name in ("nano", None))
    assert made.status == "doubtful"
    assert made.confidence == pytest.approx(matcher.fit(samples[0].image, made.latex).confidence, abs=1e-3)
    assert plain.confidence != made.confidence


def test_it_abstains_on_what_it_cannot_read(matcher):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 300), np.uint8))
    images = [InputImage.open(noise)]
    [ranked] = rank(matcher, [Undecided(images[0], *check_answers(images, [FORMULAS[0]]), 0.5, FORMULAS)], None)
    assert (ranked.checked.latex, ranked.confidence) == (FORMULAS[0], None)


def test_without_pytorch_there_is_no_matcher(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert matcher_on_demand("nano")() is None


def test_a_missing_damaged_or_newer_file_is_named(untrained, tmp_path, cli, samples):
    (tmp_path / "a.png").write_bytes(samples[0].image)
    refused = cli("predict", tmp_path / "a.png", "--matcher", untrained)
    assert refused.status == 2 and "has no matcher" in refused.err
    folder = shutil.copytree(untrained, tmp_path / "model")
    for content, cause in (
        (b"junk", "damaged"),
        ((NANO / MATCHER_FILE).read_bytes(), "not this model's"),
        (safetensors.torch.save({}, {"formula_kit": '{"format": 2}'}), "newer"),
    ):
        (folder / MATCHER_FILE).write_bytes(content)
        with pytest.raises(FormulaKitError, match=cause):
            load_matcher(folder)
