import json
import resource
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import yaml
from PIL import Image

from formula_kit.dataset import Sample, read_samples, write_samples
from formula_kit.errors import FormulaKitError
from formula_kit.model.checkpoint import NANO
from formula_kit.model.model import load_model
from formula_kit.recipe import load_recipe
from formula_kit.recipe.data import gather
from formula_kit.recipe.layout import RunLayout
from formula_kit.recipe.plan import plan_recipe
from formula_kit.recipe.runner import run_recipe
from formula_kit.recipe.summary import read_summary
from tests.recipe.runs import losses


@pytest.fixture(scope="module")
def recipe_file(tmp_path_factory, short_formulas):
    shared = {"batch_size": 6, "steps": 12, "sort_window": 1, "rank": 4}
    recipe = {
        "data": {"mine": {"path": str(short_formulas)}},
        "holdout": 0.2,
        "passes": [
            {"name": "gentle", "parts": ["llm"], "learning_rate": 1e-5, **shared},
            {"name": "ruinous", "parts": ["vision", "projector"], "learning_rate": 0.03, **shared},
        ],
        "runtime": {"save_seconds": 0},
    }
    file = tmp_path_factory.mktemp("recipe") / "recipe.yaml"
    file.write_text(yaml.safe_dump(recipe))
    return file


@pytest.fixture(scope="module")
def finished(recipe_file):
    return run_recipe(load_recipe(recipe_file), recipe_file.with_name("我的 run"))


def test_a_run_scores_each_stage_and_shows_a_pass_that_harms(finished):
    stages = json.loads((finished.folder / "summary.json").read_text())["stages"]
    assert [stage["name"] for stage in stages] == ["base", "gentle", "ruinous"]
    assert stages[0]["score"] > 50 > stages[2]["score"]
    assert stages[2]["worse"]
    assert "worse by" in finished.table().splitlines()[-1]
    assert read_summary(finished.folder) == finished


def test_a_pass_may_have_a_degradation_of_its_own(recipe_file, tmp_path):
    def first_loss(name, *changes):
        recipe = load_recipe(recipe_file, ["passes.*.steps=1", *changes])
        run_recipe(recipe.model_copy(update={"passes": recipe.passes[:1]}), tmp_path / name)
        return losses(tmp_path / name)[0]

    harsh = "{clean_share: 0, operations: 5, magnitude: 1}"
    own = first_loss("own", "degradation=null", f"passes.gentle.degrade={harsh}")
    assert own == first_loss("shared", f"degradation={harsh}") != first_loss("usual")
    assert load_recipe(tmp_path / "own" / "recipe.yaml").passes[0].degrade.operations == 5


def test_a_pass_resizes_the_tiles_for_itself_and_those_after_it(recipe_file, tmp_path):
    recipe = load_recipe(recipe_file, ["passes.*.steps=1", "passes.gentle.tile=40", "holdout=0.05"])
    run_recipe(recipe, tmp_path / "run")
    last = load_model(tmp_path / "run" / "checkpoints" / "ruinous")
    assert last.encode([Image.new("RGB", (50, 50))])["pixel_values"].shape[2:] == (40, 40)


def test_a_pass_sets_the_tile_budget_for_itself_and_those_after_it(small_recipe, tmp_path):
    recipe = load_recipe(small_recipe, ["max_tiles=1", "passes.vision.max_tiles=3", "passes.*.steps=1"])
    run = run_recipe(recipe, tmp_path / "run").folder
    stages = (load_model(f"{run}:{stage}", weights=False) for stage in recipe.stage_names())
    assert [model.processor.image_processor.max_patches for model in stages] == [1, 1, 3, 3]
    plan = plan_recipe(recipe)
    assert plan.passes[0].tokens < plan.passes[1].tokens == plan.passes[2].tokens


def test_a_spelling_is_learnt_and_stays_with_the_model(small_recipe, small_run, tmp_path):
    recipe = load_recipe(small_recipe, ["spelling=spaced", "passes.vision=null", "passes.last=null"])
    run = run_recipe(recipe, tmp_path / "run").folder
    assert losses(run)[0] != losses(small_run)[0]
    assert plan_recipe(recipe).passes[0].tokens > plan_recipe(small_recipe).passes[0].tokens
    for model, written in ((f"{run}:llm", "x ^ { 2 }"), (small_run, "x^2")):
        loaded = load_model(model, weights=False)
        assert loaded.tokenizer.decode(loaded.encode_answer("x^2")[:-1]) == written


def test_the_dry_run_counts_each_pass_at_its_own_tile(recipe_file):
    usual, changed = (plan_recipe(load_recipe(recipe_file, sets)) for sets in ([], ["passes.ruinous.tile=160"]))
    assert changed.passes[0] == usual.passes[0]
    assert changed.passes[1].tokens > 2 * usual.passes[1].tokens
    assert plan_recipe(
        load_recipe(recipe_file, ["passes.ruinous.tile=160", f"max_length={changed.longest - 1}"])
    ).problems


@pytest.mark.parametrize(
    ("second", "message"),
    [({"tile": 400}, "raise max_length"), ({"tile": 120, "kind": "grpo"}, "set tile in an earlier one")],
)
def test_a_tile_that_cannot_work_is_refused_before_the_run(short_formulas, tmp_path, second, message):
    tree = {"data": {"mine": {"path": short_formulas}}, "passes": [{"name": "one"}, {"name": "two", **second}]}
    with pytest.raises(FormulaKitError, match=message):
        run_recipe(load_recipe(tree), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_generated_dataset_takes_a_floor_and_a_focus(tmp_path):
    def labels(name, **options):
        generate = {"count": 60, "max_symbols": 20, **options}
        recipe = load_recipe({"data": {"made": {"generate": generate}}, "passes": [{"name": "one"}]})
        return [sample.latex for sample in gather(recipe, tmp_path / name).training["made"]]

    assert sum(r"\upsilon" in label for label in labels("focus", focus={r"\upsilon": 1})) >= 15
    assert labels("floor", floor=0.004) != labels("plain")


def test_a_moved_run_keeps_its_best_model_and_its_recipe(finished, recipe_file, tmp_path):
    moved = shutil.copytree(finished.folder, tmp_path / "moved", symlinks=True)
    assert finished.best.name != "ruinous"
    assert (moved / "best").resolve() == moved / "checkpoints" / finished.best.name
    assert {folder.name for folder in (moved / "checkpoints").iterdir()} == {"base", finished.best.name, "ruinous"}
    assert load_model(moved).prompt == load_model("nano").prompt
    assert load_recipe(moved / "recipe.yaml") == load_recipe(recipe_file)


def test_a_run_leaves_a_leaderboard_and_a_report(cli, finished):
    show = ["leaderboard", "show", "--json", "--board", finished.folder / "leaderboard.sqlite", "--on"]
    for board, field in (("validation", "score"), ("degraded", "degraded_score")):
        scores = {run["name"]: run["score"] for run in json.loads(cli(*show, board).out)["runs"]}
        assert scores == pytest.approx({stage.name: getattr(stage, field) for stage in finished.stages})
    assert all(finished.best.name in page.read_text(encoding="utf-8") for page in finished.reports)


def test_a_finished_run_is_not_overwritten(cli, finished, recipe_file):
    outcome = cli("run", recipe_file, "--out", finished.folder)
    assert (outcome.status, read_summary(finished.folder)) == (2, finished)
    assert "--overwrite" in outcome.err


def test_a_killed_run_resumes_to_the_same_losses(cli, finished, recipe_file, tmp_path):
    command = ["run", str(recipe_file), "--out", str(tmp_path / "run"), "--overwrite"]
    with subprocess.Popen([sys.executable, "-m", "formula_kit", *command], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and len(losses(tmp_path / "run")) < 15:
            time.sleep(0.005)
        process.kill()
    assert len(read_summary(tmp_path / "run").stages) == 2
    outcome = cli(*command)
    assert (outcome.status, "Resuming" in outcome.err) == (0, True)
    assert losses(tmp_path / "run") == losses(finished.folder)
    assert [stage.score for stage in read_summary(tmp_path / "run").stages] == [
        stage.score for stage in finished.stages
    ]


def test_a_write_that_fails_gives_one_line_and_the_run_resumes(cli, short_formulas, tmp_path):
    run, limits = tmp_path / "run", resource.getrlimit(resource.RLIMIT_FSIZE)
    # At this rank, a pass's saved state is larger than the weights.
    settings = ["holdout=0.02", "runtime.save_seconds=0", "passes.train.rank=128"]
    command = ["train", short_formulas, "--steps", 1, "--out", run, *(f"--set={setting}" for setting in settings)]
    weights = (NANO / "model.safetensors").stat().st_size
    for room, file in ((weights // 2, run / "checkpoints/base"), (weights * 5 // 4, run / "scratch/train/state.pt")):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            outcome = cli(*command)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (outcome.status, outcome.err.splitlines()[-1]) == (2, f"formula-kit: {file}: File too large")
        assert list(file.parent.iterdir()) == []
    outcome = cli(*command)
    assert (outcome.status, "Resuming" in outcome.err) == (0, True)


def test_two_processes_learn_what_one_does(finished, recipe_file, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
    ]
    command = [
        sys.executable,
        *launcher,
        "--local-addr=127.0.0.1",
        "-m",
        "formula_kit",
        "run",
        recipe_file,
        "--out",
        tmp_path / "run",
    ]
    printed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (printed.returncode, printed.stdout.count("Best model")) == (0, 1), printed.stderr
    for file in RunLayout(finished.folder).predictions("base"):  # Each process has read half of the images.
        assert (tmp_path / "run" / file.relative_to(finished.folder)).read_text() == file.read_text()
    together, alone = losses(tmp_path / "run"), losses(finished.folder)
    assert [row[:2] for row in together] == [row[:2] for row in alone]
    # The second pass's learning rate magnifies rounding, so it is compared for its first steps only.
    assert [row[2] for row in together[:15]] == pytest.approx([row[2] for row in alone[:15]], rel=0.01, abs=1e-4)


def test_a_dry_run_names_unusable_samples_and_counts_the_rest(cli, short_formulas, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good = list(read_samples(short_formulas))
    (tmp_path / "broken.png").write_bytes(b"not an image")
    bad = [
        Sample("long", "x+" * 300 + "x"),
        replace(good[0], id="broken", image=tmp_path / "broken.png"),
        Sample("wrong", "x^2^3"),
    ]
    write_samples(good[:20] + bad, "mine.jsonl")
    write_samples(good[20:], "held.jsonl")
    options = ["--parts", "projector", "--epochs", "2", "--set", "max_length=300", "--set", "passes.train.rank=2"]
    outcome = cli("train", "mine.jsonl", "--validation", "held.jsonl", "--dry-run", *options)
    assert outcome.status == 1
    for cause in ("mine.jsonl:21: left out", "over max_length 300", "broken.png", "Double superscript"):
        assert cause in outcome.err
    projector = load_model("nano").network.model.multi_modal_projector
    trainable = sum(2 * sum(layer.weight.shape) for layer in (projector.linear_1, projector.linear_2))
    assert outcome.out.splitlines()[-1].split()[:4] == ["train", f"{trainable:,}", "40", "3"]
    assert not (tmp_path / "runs").exists()


def test_a_model_from_scratch_learns_and_then_takes_a_lora_pass(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    letters = "abcdefghkmnp"  # With fewer it learns the pairs by heart, and the score is luck.
    (tmp_path / "pairs.txt").write_text("".join(f"{a}+{b}\n" for a in letters for b in letters))
    options = ["--set", "degradation=null", "--set", "holdout=0.2"]
    assert cli("train", "pairs.txt", "--model", "scratch", "--steps", "200", *options).status == 0
    base, trained = read_summary("runs/train").stages
    assert base.score == 0
    assert trained.score > 50
    assert cli("train", "pairs.txt", "--model", "runs/train", "--steps", "2", *options).status == 0
    assert read_summary("runs/train-2").stages[0].score == trained.score


@pytest.mark.parametrize("command", ["train", "predict"])
def test_overwrite_never_deletes_images_that_the_input_points_to(cli, tmp_path, command):
    cli("generate", "--count", 5, "--max-symbols", 5, "--out", tmp_path / "out")
    write_samples(read_samples(tmp_path / "out"), tmp_path / "table.jsonl")
    assert cli(command, tmp_path / "table.jsonl", "--out", tmp_path / "out", "--overwrite").status == 2
    assert len(list((tmp_path / "out" / "images").iterdir())) == 5
