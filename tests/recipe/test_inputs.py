from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngImageFile

from formula_kit.dataset import read_samples, write_samples
from formula_kit.images import load_image
from formula_kit.model.model import load_model
from formula_kit.recipe import load_recipe
from formula_kit.recipe.data import admit, gather
from formula_kit.recipe.inputs import read_inputs


def test_lengths_are_those_of_training_and_only_the_users_images_are_decoded(short_formulas, tmp_path, monkeypatch):
    samples = list(read_samples(short_formulas))[:6]
    ImageOps.expand(load_image(samples[0].image), 400, "white").save(tmp_path / "page.png")
    mine = [replace(samples[0], image=tmp_path / "page.png"), replace(samples[1], image=None), *samples[2:]]
    write_samples(mine, tmp_path / "mine.jsonl")
    tree = {
        "data": {"mine": {"path": tmp_path / "mine.jsonl"}, "made": {"generate": {"count": 30}}},
        "validation": {"generate": {"count": 1}},
        "passes": [{"name": "one"}],
    }
    recipe, model, decoded = load_recipe(tree), load_model("nano", weights=False), Counter()
    prepare = PngImageFile.load_prepare

    def count(image):
        decoded[Path(image.filename).resolve()] += 1
        prepare(image)

    with monkeypatch.context() as patch:
        patch.setattr(PngImageFile, "load_prepare", count)
        inputs = read_inputs(recipe)
        data, lengths = admit(gather(recipe, tmp_path / "data", inputs), inputs, model, 4096)

    assert [decoded[sample.image.resolve()] for sample in mine if sample.image] == [1] * 5
    assert not any(decoded[sample.image.resolve()] for sample in data.training["made"])
    assert inputs.size(data.training["mine"][0].image) != Image.open(tmp_path / "page.png").size
    for name, kept in data.training.items():
        requests = [model.encode([load_image(sample.image)])["input_ids"].shape[1] for sample in kept]
        answers = [len(model.encode_answer(sample.latex)) for sample in kept]
        assert lengths[name] == list(map(sum, zip(requests, answers, strict=True)))


@pytest.mark.parametrize(("fault", "cause"), [("data", "gone.png does not exist"), ("model", "can't load the model")])
def test_unusable_data_or_model_neither_makes_a_folder_nor_empties_one(cli, short_formulas, tmp_path, fault, cause):
    (tmp_path / "lost.jsonl").write_text('{"image": "gone.png", "latex": "x"}\n')
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text("{}")
    given = [tmp_path / "lost.jsonl"] if fault == "data" else [short_formulas, "--model", tmp_path / "model"]
    cli("generate", "--count", 1, "--out", tmp_path / "earlier")
    for out in ("new", "earlier"):
        outcome = cli("train", *given, "--out", tmp_path / out, "--overwrite")
        assert (outcome.status, outcome.err.count("\n"), cause in outcome.err) == (2, 1, True), outcome.err
    assert not (tmp_path / "new").exists()
    assert len(list(read_samples(tmp_path / "earlier"))) == 1


def test_a_missing_dataset_is_named_with_the_key_that_sets_it(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for options in ([], ["--dry-run"]):
        outcome = cli("run", "quick", "--set", "data.more.path=nowhere.jsonl", *options)
        assert (outcome.status, "--set data.more.path=DATA" in outcome.err) == (2, True)
    assert cli("train", "nowhere.jsonl").err == "formula-kit: nowhere.jsonl does not exist\n"
