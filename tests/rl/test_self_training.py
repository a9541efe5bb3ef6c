import io
from dataclasses import replace

import pytest
from PIL import Image

from formula_kit.dataset import Sample, read_samples, write_samples
from formula_kit.errors import FormulaKitError
from formula_kit.eval import score
from formula_kit.images import load_image
from formula_kit.model.model import load_model
from formula_kit.recipe import load_recipe
from formula_kit.recipe.data import gather
from formula_kit.rl.self_training.settings import SelfTraining
from formula_kit.rl.self_training.training import training_set
from formula_kit.train.log import RunLog
from formula_kit.train.validation import greedy_answers

SETTINGS = SelfTraining(name="own", accept="verified")


@pytest.fixture(scope="module")
def samples(short_formulas):
    return list(read_samples(short_formulas))


def unlabelled(samples):
    return [replace(sample, latex=None) for sample in samples]


def png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def test_it_keeps_right_answers_and_hard_examples_and_resumes_without_the_model(make_job, samples, monkeypatch):
    noise = Sample("noise", image=png(Image.effect_noise((90, 30), 90)))
    labelled = [*samples[16:24], replace(samples[24], latex=r"\aleph")]
    job = make_job(samples=labelled, unlabelled=[*unlabelled(samples[:16]), noise])
    chosen = training_set(job, SETTINGS)
    own = {sample.id: sample.latex for sample in chosen if sample not in labelled}
    assert len(own) >= 8
    assert "noise" not in own
    assert score(own, [sample for sample in samples if sample.id in own]).hash_rate == 100
    answers = greedy_answers(load_model("nano"), labelled)
    hard = [sample for sample in chosen if sample in labelled]
    assert labelled[-1] in hard
    assert len(hard) < len(labelled)
    assert all(answers[sample.id] != sample.latex for sample in hard)
    monkeypatch.setattr("formula_kit.rl.self_training.training.load_for_validation", None)
    assert training_set(job, SETTINGS) == chosen


def test_neither_a_validation_image_nor_a_copy_of_its_formula_is_trained_on(make_job, samples, tmp_path):
    pictures = [load_image(sample.image) for sample in samples[:8]]
    larger = [
        Sample(f"large{n}", image=png(image.resize((image.width * 2, image.height * 2))))
        for n, image in enumerate(pictures)
    ]
    images, settings = unlabelled(samples[:12]) + larger, SelfTraining(name="own")
    free = {sample.id for sample in training_set(make_job("free", samples=[], unlabelled=images), settings)}
    assert free & {sample.id for sample in larger}
    write_samples(samples[:8], tmp_path / "held.parquet")
    job = make_job(samples=[], unlabelled=images, validation=[tmp_path / "held.parquet"])
    assert {sample.id for sample in training_set(job, settings)} == free & {sample.id for sample in samples[8:12]}


def test_a_sample_is_hard_or_not_by_its_picture_in_its_own_style(make_job, samples, monkeypatch):
    answer = {str(place): r"\frac{a}{b}" for place in range(4)}
    monkeypatch.setattr("formula_kit.rl.self_training.training.greedy_answers", lambda *_: answer)
    labelled = [
        replace(samples[0], latex=rf"\{name}{{a}}{{b}}", style=style)
        for name in ("dfrac", "tfrac")
        for style in (None, "competition,display")
    ]
    assert set(training_set(make_job(samples=labelled), SETTINGS)) == {labelled[0], labelled[3]}


def test_a_model_that_confirms_nothing_is_told_so(make_job):
    job = make_job(samples=[], unlabelled=[Sample("blank", image=png(Image.new("RGB", (40, 20), "white")))])
    with pytest.raises(FormulaKitError, match="nothing to train on"):
        training_set(job, SETTINGS)


@pytest.fixture
def recipe(samples, tmp_path):
    write_samples(samples[:12], tmp_path / "labelled.parquet")
    (tmp_path / "scans").mkdir()
    for sample in samples[12:20]:
        (tmp_path / "scans" / f"{sample.id}.png").write_bytes(sample.image.read_bytes())
    (tmp_path / "recipe.yaml").write_text("""
        data:
          scans: {path: scans, unlabelled: true}
          mine: {path: labelled.parquet}
        holdout: 0.25
        passes:
          - {name: first, steps: 1, batch_size: 2}
          - {name: own, kind: self-training, batch_size: 8, hard_candidates: 4}
    """)
    return tmp_path / "recipe.yaml"


def test_a_recipe_learns_from_a_folder_of_images(cli, recipe, tmp_path):
    outcome = cli("run", recipe, "--out", tmp_path / "run")
    assert outcome.status == 0, outcome.err
    assert "of 8 images have a confirmed answer" in outcome.err
    assert "own" in {row["pass"] for row in RunLog(tmp_path / "run").rows() if "loss" in row}


def test_a_dry_run_counts_every_kind_of_pass(cli, recipe):
    outcome = cli("run", recipe, "--dry-run", "--set", "passes.first.kind=grpo", "--set", "passes.first.steps=5")
    rows = {line.split()[0]: line.split()[2:4] for line in outcome.out.splitlines()}
    assert (outcome.status, rows["first"], rows["own"]) == (0, ["10", "5"], ["12", "2"])


def test_the_labels_of_an_unlabelled_dataset_are_dropped(recipe, tmp_path):
    data = gather(load_recipe(recipe, [f"data.scans.path={tmp_path / 'labelled.parquet'}"]), tmp_path / "data")
    assert [sample.latex for sample in data.unlabelled["scans"]] == [None] * 9
    assert len(data.for_pass(())) == 9


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("passes.first.data=[scans]", "the pass first needs labels, and 'scans' is unlabelled"),
        ("passes.own.data=[mine]", "the pass own needs a dataset with `unlabelled: true`"),
        ("data.mine.unlabelled=true", "validation needs a dataset with labels"),
        ("data.more.generate={count: 5, like: scans}", "generated like 'scans', which is unlabelled"),
        ("passes.own.acept=verified", r"passes\.1: unknown key 'acept'; did you mean 'accept'"),
    ],
)
def test_a_recipe_that_lacks_labels_or_images_is_refused(recipe, override, message):
    with pytest.raises(FormulaKitError, match=message):
        load_recipe(recipe, [override])
