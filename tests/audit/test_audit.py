import io
import json
from dataclasses import replace

import pytest
from PIL import Image, ImageDraw

from formula_kit.audit import audit_samples, find_certainly_wrong
from formula_kit.augment import Degradation, degrade
from formula_kit.dataset import DatasetWriter, Sample, read_samples
from formula_kit.errors import FormulaKitError
from formula_kit.render import render, render_batch

FORMULAS = [
    "x^2+16y=40",
    r"\frac{a+b}{2}\ge\sqrt{ab}",
    r"\sum_{k=1}^n k=\frac{n(n+1)}{2}",
    r"e^{i\pi}+1=0",
    r"\int f(x)\,dx=F(x)+C",
    r"\alpha_1+\beta_2=\gamma_3",
    r"y=\sin x+7\cos z",
    r"A=\begin{pmatrix}1&2\\3&4\end{pmatrix}",
]


def png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def clean():
    drawn = zip(FORMULAS, render_batch(FORMULAS), strict=True)
    return [Sample(f"s{number}", latex, own.png) for number, (latex, own) in enumerate(drawn)]


@pytest.fixture(scope="module")
def degraded(clean):
    settings = Degradation(clean_share=0)
    return [replace(own, image=png(degrade(own.image, settings, seed).image)) for seed, own in enumerate(clean)]


@pytest.fixture(scope="module")
def scribble():
    image = Image.new("RGB", (240, 80), "white")
    for left in range(10, 220, 45):
        ImageDraw.Draw(image).line(
            [(left, 60), (left + 9, 15 + left // 9), (left + 25, 66), (left + 3, 41)], "black", 4
        )
    return png(image)


def relabelled(samples, **labels):
    return [replace(sample, latex=labels.get(sample.id, sample.latex)) for sample in samples]


def test_wrong_labels_of_renderings_are_named_explained_and_mended(clean):
    samples = relabelled(
        clean, s0="x^2+18y=40", s1=r"$$\frac {a+b} 2 \geq \sqrt{ab}$$", s3=r"\nope", s4=r"\int f(x)dx=F(x)+C"
    )
    audit = audit_samples(samples)
    assert [(own.id, own.cause, own.suggestion, own.verified) for own in audit.suspects] == [
        ("s0", "symbols", FORMULAS[0], True),
        ("s3", "doesn't compile", FORMULAS[3], True),
        ("s4", "spacing", FORMULAS[4], True),
    ]
    assert audit.suspects[0].reason == "the image has `6` where the label has `8` (character 6)"
    assert audit.counts == {"right": 5, "suspect": 3, "unjudged": 0, "verified": 3}


def test_a_degraded_image_gives_a_suggestion_which_only_its_clean_one_verifies(clean, degraded):
    samples = relabelled(degraded, s0="x^2+18y=40", s6=r"y=\sin x+1\cos z")
    samples[6] = replace(samples[6], clean=clean[6].image)
    found = [(own.id, own.suggestion, own.verified) for own in audit_samples(samples).suspects]
    assert found == [("s0", FORMULAS[0], False), ("s6", FORMULAS[6], True)]


@pytest.mark.parametrize(("kind", "offset"), [("clean", 3), ("degraded", 1)])
def test_a_run_of_shifted_labels_is_found(kind, offset, request):
    samples = request.getfixturevalue(kind)
    labels = FORMULAS[:1] + ["q=0"] * offset + FORMULAS[1:]
    audit = audit_samples(replace(sample, latex=latex) for sample, latex in zip(samples, labels, strict=False))
    [run] = audit.runs
    assert (run.first, run.last, run.offset) == ("s1", f"s{7 - offset}", offset)
    assert [own.id for own in audit.suspects] == [sample.id for sample in samples[1:]]
    assert audit.suspects[0].reason == f"the image shows the label of s{1 + offset}"


def test_an_image_that_no_style_fits_is_unjudged_unless_its_copy_has_another_label(scribble):
    unread = "no style fits the image, and the matcher can't read it"
    alone = audit_samples([Sample("a", "x+y", scribble), Sample("b", r"x \, + y", scribble)])
    assert [(own.verdict, own.reason) for own in alone.findings] == [("unjudged", unread)] * 2
    both = audit_samples([Sample("a", "x+y", scribble), Sample("b", "x-y", scribble)])
    assert [own.reason for own in both.suspects] == [f"{other} has the same image and another label" for other in "ba"]


def test_only_other_symbols_in_an_untouched_rendering_are_certainly_wrong(clean, degraded, scribble):
    style = "competition,display,170dpi"
    samples = [
        *relabelled(clean[:5], s0="x^2+18y=40", s4=r"\int f(x)dx=F(x)+C"),
        replace(degraded[0], latex="x^2+18y=40"),
        replace(degraded[0], latex="x^2+18y=40", clean=clean[0].image),
        Sample("hand", "z", scribble),
        Sample("styled", FORMULAS[2], render(FORMULAS[2], style=style).png, style=style),
        Sample("styled and wrong", FORMULAS[2].replace("2", "3"), render(FORMULAS[2], style=style).png, style=style),
        Sample("unrecorded", FORMULAS[2], render(FORMULAS[2], style="competition,display").png),
        Sample("unreadable", "x", b"junk"),
    ]
    assert list(find_certainly_wrong(samples)) == [0, 6, 9]


def test_the_command_writes_a_cleaned_dataset_and_leaves_its_input_alone(clean, degraded, scribble, cli, tmp_path):
    wrong = [replace(own[0], id=name, latex="x^2+18y=40") for name, own in (("mended", clean), ("aside", degraded))]
    with DatasetWriter(data := tmp_path / "data", {}) as writer:
        for sample in (*clean[1:4], *wrong, Sample("hand", "<b>z</b>", scribble), replace(clean[5], id="lost")):
            writer.add(sample)
    (data / "images" / "lost.png").write_bytes(b"junk")
    before = {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}
    result = cli("audit", data, "--out", out := tmp_path / "out", "--json")
    rows = {row["id"]: row for row in json.loads(result.out)["samples"]}
    assert result.status == 1 and "lost.png" in result.err
    assert [name for name, row in rows.items() if row["suspect"]] == ["mended", "aside"]
    assert (rows["aside"]["suggestion"], rows["hand"]["verdict"]) == (FORMULAS[0], "unjudged")
    kept = {sample.id: sample.latex for sample in read_samples(out)}
    assert kept == {"s1": FORMULAS[1], "s2": FORMULAS[2], "s3": FORMULAS[3], "mended": FORMULAS[0], "hand": "<b>z</b>"}
    [aside] = read_samples(out / "set-aside")
    assert (aside.id, aside.latex, aside.extra["audit_suggestion"]) == ("aside", "x^2+18y=40", FORMULAS[0])
    assert "where the label has" in (out / "audit.html").read_text()
    assert before == {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}
    assert [cli("audit", data, "--out", *where).status for where in ([out], [data, "--overwrite"])] == [2, 2]
    assert cli("audit", out / "data.jsonl", "--out", again := tmp_path / "again").out.endswith("1 unjudged\n")
    assert cli("audit", data, "--out", again, "--overwrite").status == 1
    assert cli("audit", out, "--out", again, "--overwrite").status == 0
    assert not (again / "set-aside" / "data.jsonl").exists()


def test_labels_without_images_are_refused():
    with pytest.raises(FormulaKitError, match="both an image and a label"):
        audit_samples([Sample("a", "x")])
