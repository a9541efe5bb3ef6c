import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngImageFile

from formula_kit.dataset import Sample, read_samples, write_samples
from formula_kit.eval import score
from formula_kit.images import load_image
from formula_kit.latex import normalize
from formula_kit.model.model import load_model
from formula_kit.recipe import load_recipe
from formula_kit.recipe.data import gather
from formula_kit.recipe.inputs import read_inputs
from formula_kit.recipe.lengths import measure
from formula_kit.recipe.schema import Tiling
from formula_kit.render import render
from tests.recipe.runs import snapshot


def test_lengths_are_those_of_training_and_no_image_is_decoded_to_count_them(short_formulas, tmp_path, monkeypatch):
    samples = list(read_samples(short_formulas))[:6]
    ImageOps.expand(load_image(samples[0].image), 400, "white").save(tmp_path / "page.png")
    mine = [replace(samples[0], image=tmp_path / "page.png"), replace(samples[1], image=None), *samples[2:]]
    write_samples(mine, tmp_path / "mine.jsonl")
    tree = {
        "data": {"mine": {"path": tmp_path / "mine.jsonl"}, "made": {"generate": {"count": 30}}},
        "validation": {"generate": {"count": 1}},
        "passes": [{"name": "one"}],
        "audit": False,
    }
    recipe, model, decoded = load_recipe(tree), load_model("nano", weights=False), Counter()
    prepare = PngImageFile.load_prepare

    def count(image):
        decoded[Path(image.filename).resolve()] += 1
        prepare(image)

    with monkeypatch.context() as patch:
        patch.setattr(PngImageFile, "load_prepare", count)
        inputs = read_inputs(recipe)
        gathered = gather(recipe, tmp_path / "data", inputs)
        assert [decoded[sample.image.resolve()] for sample in mine if sample.image] == [1] * 5
        decoded.clear()
        measured = measure(recipe, gathered, inputs, model, Tiling())

    assert not decoded
    data = measured.data
    assert inputs.size(data.training["mine"][0].image) != Image.open(tmp_path / "page.png").size
    for name, kept in data.training.items():
        requests = [model.encode([load_image(sample.image)])["input_ids"].shape[1] for sample in kept]
        answers = [len(model.encode_answer(sample.latex)) for sample in kept]
        assert measured.tokens[name] == list(zip(requests, answers, strict=True))


@pytest.mark.parametrize(("fault", "cause"), [("data", "gone.png does not exist"), ("model", "can't load the model")])
def test_unusable_data_or_model_neither_makes_a_folder_nor_empties_one(
    cli, short_formulas, small_run, tmp_path, fault, cause
):
    (tmp_path / "lost.jsonl").write_text('{"image": "gone.png", "latex": "x"}\n')
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text("{}")
    given = [tmp_path / "lost.jsonl"] if fault == "data" else [short_formulas, "--model", tmp_path / "model"]
    before = snapshot(shutil.copytree(small_run, tmp_path / "earlier", symlinks=True))
    for out in ("new", "earlier"):
        outcome = cli("train", *given, "--out", tmp_path / out, "--overwrite")
        assert (outcome.status, outcome.err.count("\n"), cause in outcome.err) == (2, 1, True), outcome.err
    assert not (tmp_path / "new").exists()
    assert snapshot(tmp_path / "earlier") == before


def test_a_missing_dataset_is_named_with_the_key_that_sets_it(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for options in ([], ["--dry-run"]):
        outcome = cli("run", "quick", "--set", "data.more.path=nowhere.jsonl", *options)
        assert (outcome.status, "--set data.more.path=DATA" in outcome.err) == (2, True)
    assert cli("train", "nowhere.jsonl").err == "formula-kit: nowhere.jsonl does not exist\n"


def test_labels_in_other_dialects_and_those_that_need_the_paper_style_are_trained_on(short_formulas, tmp_path):
    picture = tmp_path / "photo.jpg"
    load_image(next(read_samples(short_formulas)).image).save(picture)
    given = [r"\[a \rarr \infin\]", "2×3", r"\mathscr{L}=\tfrac{1}{2}", r"x^2^3"]
    write_samples([Sample(str(n), label) for n, label in enumerate(given)], tmp_path / "mine.jsonl")
    write_samples(
        [Sample("kept", r"u\coloneqq v", picture), Sample("lost", r"\nonsense", picture)], tmp_path / "photos.jsonl"
    )
    write_samples([Sample("held", r"\cancel{q}")], tmp_path / "held.jsonl")
    data = {name: {"path": tmp_path / f"{name}.jsonl"} for name in ("mine", "photos")}
    data["made"] = {"generate": {"count": 2, "max_symbols": 5, "style": "paper,times"}}
    tree = {"data": data, "validation": {"path": tmp_path / "held.jsonl"}, "passes": [{"name": "one"}]}
    gathered = gather(load_recipe(tree), tmp_path / "data")
    assert [(sample.latex, sample.style) for sample in gathered.for_pass(["mine", "photos"])] == [
        (normalize(r"a\to\infty"), None),
        (normalize(r"2\times 3"), None),
        (normalize(r"\mathscr{L}=\tfrac{1}{2}", display=True), "paper"),
        (normalize(r"u\coloneqq v"), "paper"),
    ]
    assert [Path(problem.where).name for problem in gathered.problems] == ["mine.jsonl:4", "photos.jsonl:2"]
    assert {sample.style for sample in gathered.training["made"]} == {"paper,times"}
    for references in (gathered.clean, gathered.degraded):
        assert score({"held": r"\cancel{q}"}, list(read_samples(references))).score == 100


@pytest.mark.parametrize("layout", ["unimer", "crohme/sample"])
def test_right_answers_score_on_the_validation_sets_of_a_public_benchmark(shared, tmp_path, layout):
    tree = {"data": {"public": {"path": shared / "benchmarks" / layout}}, "passes": [{"name": "one"}]}
    data = gather(load_recipe(tree), tmp_path / "data")
    for references in (list(read_samples(data.clean)), list(read_samples(data.degraded))):
        assert score({sample.id: normalize(sample.latex) for sample in references}, references).score == 100


def test_a_label_that_is_certainly_wrong_is_named_and_left_out_of_training_alone(tmp_path):
    labels = {"x+6": "x+8", "y+1": "y + 1", "z^2": "z^{2}"}
    rows = [Sample(str(n), label, render(shown).png) for n, (shown, label) in enumerate(labels.items())]
    write_samples(rows, tmp_path / "mine.jsonl")
    mine = {"path": tmp_path / "mine.jsonl"}
    tree = {"data": {"mine": mine}, "validation": mine, "passes": [{"name": "one"}]}
    inputs = read_inputs(load_recipe(tree))
    assert [len(inputs.samples[key]) for key in ("data.mine", "validation")] == [2, 3]
    assert [(Path(one.where).name, "`6`" in one.reason) for one in inputs.problems] == [("mine.jsonl:1", True)]
    assert len(read_inputs(load_recipe(tree, ["audit=false"])).samples["data.mine"]) == 3
