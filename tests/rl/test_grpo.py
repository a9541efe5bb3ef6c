import json
import logging
import subprocess
import sys
from statistics import fmean

import numpy as np
import pytest
import torch
from transformers import InternVLVisionModel

from formula_kit.augment import Degradation
from formula_kit.dataset import Sample, read_samples, write_samples
from formula_kit.doctor.rehearsal import WITH_GRPO
from formula_kit.errors import FormulaKitError
from formula_kit.model import cpu
from formula_kit.model.model import Model, load_model
from formula_kit.model.parts import part_of
from formula_kit.model.precision import LossScale
from formula_kit.recipe import dump_recipe, load_recipe
from formula_kit.rl.grpo import trainer
from formula_kit.rl.grpo.diagnostics import idle_groups, stalled
from formula_kit.rl.grpo.settings import Grpo
from formula_kit.rl.grpo.training import grpo_pass
from formula_kit.train.log import RunLog
from formula_kit.train.settings import Runtime
from tests.jobs import Waits
from tests.rl.test_grpo_step import alone, set_up


def small(**changes):
    return Grpo(**{"name": "one", "steps": 2, "batch_size": 2, "group_size": 4, "temperature": 1.5} | changes)


def figures(job):
    return [
        {key: value for key, value in row.items() if "seconds" not in key and key != "pass"} for row in job.log.rows()
    ]


def pass_rate(source, examples):
    """The mean probability of the labels, by the stock forward pass."""
    model = load_model(source)
    return fmean(alone(model, example.image, example.answer).sum().exp().item() for example in examples)


def test_it_learns_to_read_the_images_that_it_sometimes_got_right(make_job, tmp_path):
    scans = make_job(degradation=Degradation(operations=4, magnitude=1, clean_share=0))
    selector = set_up(scans, Grpo(name="one", batch_size=4, candidates=12))[-1]
    unsure = [prompt.example for prompt in selector.choose(range(48))[0]]
    samples = [Sample(str(n), example.sample.latex, tmp_path / f"{n}.png") for n, example in enumerate(unsure)]
    for sample, example in zip(samples, unsure, strict=True):
        example.image.save(sample.image)
    job = make_job(samples=samples)
    grpo_pass(job, Grpo(name="one", steps=6, batch_size=4, candidates=1, learning_rate=5e-4))
    assert 1 - pass_rate(job.destination, unsure) < 0.6 * (1 - pass_rate(job.source, unsure))


@pytest.mark.parametrize(("method", "parts"), [("lora", ("llm",)), ("full", ("projector", "vision"))])
def test_the_merged_model_differs_only_in_the_parts_trained(make_job, method, parts):
    job = make_job()
    grpo_pass(job, small(steps=1, method=method, parts=parts))
    before, after = (load_model(folder).network for folder in (job.source, job.destination))
    old, new = before.state_dict(), after.state_dict()
    assert old.keys() == new.keys()
    assert {part_of(name) for name in old if not torch.equal(old[name], new[name])} == set(parts)
    assert job.adapter_folder.exists() == (method == "lora")
    assert after.generation_config == before.generation_config
    assert after.config.to_dict() | {"_name_or_path": ""} == before.config.to_dict() | {"_name_or_path": ""}


def test_an_interrupted_pass_resumes_to_the_same_log_and_weights(make_job, monkeypatch):
    settings = small(steps=3, kl=0.1, learning_rate=1e-3)
    whole, cut = (make_job(n, degradation=Degradation(), runtime=Runtime(save_seconds=0)) for n in ("whole", "cut"))
    grpo_pass(whole, settings)
    add = cut.log.add

    def add_then_stop(name, step, **values):
        add(name, step, **values)
        if step == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cut.log, "add", add_then_stop)
        grpo_pass(cut, settings)
    grpo_pass(cut, settings)
    assert figures(cut) == figures(whole)
    assert [row["kl"] > 1e-7 for row in figures(whole)] == [False, True, True]
    assert len({(job.destination / "model.safetensors").read_bytes() for job in (whole, cut)}) == 1


def test_micro_batches_and_checkpointing_do_not_change_the_gradient(make_job):
    plain = make_job("plain")
    split = make_job("split", runtime=Runtime(micro_batch_tokens=1, gradient_checkpointing=True))
    for job in (plain, split):
        grpo_pass(job, small(steps=1, batch_size=3))
    assert figures(plain)[0]["grad_norm"] > 0
    for key in ("reward", "loss", "grad_norm"):
        assert figures(split)[0][key] == pytest.approx(figures(plain)[0][key], rel=1e-3, abs=1e-5)


def test_a_frozen_tower_sees_each_image_once_and_without_gradients(make_job, untrained, monkeypatch):
    prepared, outputs, encode, forward = [], [], Model.encode, InternVLVisionModel.forward
    monkeypatch.setattr(Model, "encode", lambda *args: prepared.append(encode(*args)) or dict(prepared[-1]))
    monkeypatch.setattr(InternVLVisionModel, "forward", lambda *a, **k: outputs.append(forward(*a, **k)) or outputs[-1])
    monkeypatch.setattr(Model, "request_length", lambda model, size: len(model.request))  # It prepares blank images.
    job = make_job(source=untrained, max_tiles=1, runtime=Runtime(gradient_checkpointing=True))
    settings = small(candidates=1, max_new_tokens=3, kl=0.1)
    grpo_pass(job, settings)
    images = (settings.steps + 2) * settings.batch_size  # The probe has two steps' worth.
    assert sum(len(output.last_hidden_state) for output in outputs) == images
    assert sum(len(inputs["pixel_values"]) for inputs in prepared) == images + 2  # Two blank ones in setting up.
    assert not any(output.last_hidden_state.requires_grad for output in outputs)


def test_the_waits_of_a_step_grow_with_its_tokens_but_not_with_its_micro_batches(make_job, untrained, monkeypatch):
    monkeypatch.setattr(cpu, "loader_threads", lambda *_: 1)

    def waits(budget, tokens):
        job = make_job(f"{budget}-{tokens}", source=untrained, max_tiles=1, runtime=Runtime(micro_batch_tokens=budget))
        settings = small(parts=("projector",), group_size=2, candidates=2, max_new_tokens=tokens)
        return Waits().by_step(job, lambda job: grpo_pass(job, settings))[0]

    usual = waits(8192, 2)
    assert (waits(1, 2), waits(8192, 5)) == (usual, usual + 3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_float16_finds_the_gradient_of_float32_though_its_first_scale_overflows(
    make_job, untrained, monkeypatch, device
):
    monkeypatch.setattr(LossScale, "START", 2.0**22)
    rewards = {"syntax": lambda completions, **_: [float(place % 2) for place in range(len(completions))]}
    settings = small(
        steps=1, candidates=1, max_new_tokens=2, temperature=0.05, rewards={"edit_distance": 0, "render": 0}
    )
    rows = []
    for precision in ("float32", "float16"):
        job = make_job(precision, source=untrained, runtime=Runtime(device=device, precision=precision, save_seconds=0))
        with monkeypatch.context() as patch:  # The same answers, which rounding might otherwise change.
            patch.setattr(trainer, "sample_groups", lambda *_, ends, **__: [[20 + n, min(ends)] for n in range(8)])
            grpo_pass(job, settings, rewards)
        rows += job.log.rows()
    assert torch.load(job.scratch / "state.pt")["loss_scale"] < LossScale.START
    assert rows[1]["grad_norm"] == pytest.approx(rows[0]["grad_norm"], rel=0.02)


@pytest.mark.parametrize("asked", [False, True])
def test_a_recipe_that_names_vllm_still_opens(caplog, asked):
    with caplog.at_level(logging.WARNING, "formula_kit"):
        recipe = load_recipe("quick-grpo", [f"passes.grpo.vllm={asked}", "passes.grpo.vllm_memory=0.3"])
    assert recipe == load_recipe("quick-grpo")
    assert ("no longer an option" in caplog.text) == asked


def test_answers_that_never_end_earn_nothing_and_are_named_as_the_cause(make_job, caplog):
    job = make_job()
    with caplog.at_level(logging.WARNING, "formula_kit"):
        grpo_pass(job, small(max_new_tokens=1, temperature=0.5))
    assert {(row["reward"], row["flat_groups"], row["cut_off"]) for row in job.log.rows()} == {(0, 1, 1)}
    assert "100% of the answers are cut off; raise max_new_tokens" in caplog.text


@pytest.mark.parametrize(
    ("flat", "reward", "cause"),
    [(0.9, 0.99, "nearly always right"), (0.9, 0.0, "hardly any answer"), (0.8, 0.6, "same wrong"), (0.3, 0.99, None)],
)
def test_groups_without_variance_get_their_likely_cause(flat, reward, cause):
    found = idle_groups([{"flat_groups": flat, "cut_off": 0, "reward": reward}])
    assert cause in found if cause else found is None


def test_a_pass_rate_that_does_not_rise_gets_its_likely_cause():
    rates = np.linspace(0.3, 0.7, 64)
    assert "raise learning_rate" in stalled(rates, rates + 1e-4)
    assert "getting worse" in stalled(rates, rates - 0.1)
    assert "noise" in stalled(rates, rates[::-1] - 1e-3)
    assert "almost never right" in stalled(rates / 100, rates / 90)
    assert stalled(rates, rates + 0.05) is None


def test_a_diverging_pass_stops_and_writes_no_model(make_job):
    job = make_job()
    with pytest.raises(FormulaKitError, match="diverged"):
        grpo_pass(job, small(method="full", steps=3, learning_rate=1e30, max_new_tokens=12))
    assert not job.destination.exists()


def test_the_command_trains_logs_and_names_a_label_that_does_not_render(cli, short_formulas, tmp_path, monkeypatch):
    sent = []
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr("trl.trainer.base_trainer.send_telemetry", lambda *args, **options: sent.append(options))
    samples = list(read_samples(short_formulas))
    write_samples([*samples[:6], Sample("bad", r"\frac{x", samples[0].image)], tmp_path / "train.parquet")
    write_samples(samples[6:9], tmp_path / "test.parquet")
    options = ["--steps", 2, "--batch-size", 2, "--reward", "syntax=0", "--validation", tmp_path / "test.parquet"]
    outcome = cli("grpo", tmp_path / "train.parquet", *options, "--out", tmp_path / "run")
    assert (outcome.status, sent) == (1, [])
    assert outcome.err.count("row 7: left out") == 2  # Before training, and at the end.
    assert outcome.out.startswith("stage")
    stages = json.loads((tmp_path / "run" / "summary.json").read_text())["stages"]
    assert [stage["name"] for stage in stages] == ["base", "grpo"]
    first = RunLog(tmp_path / "run").rows()[1]
    assert {"flat_groups", "pass_rate", "score", "degraded_score"} < first.keys()
    assert first["reward"] == pytest.approx((first["reward_edit_distance"] + first["reward_render"]) / 2)
    assert "reward_syntax" not in first


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--group-size", 1], "passes.0.group_size: Input should be greater than or equal to 2"),
        (["--reward", "rendr=1"], "passes.0.rewards: unknown key 'rendr'; did you mean 'render'?"),
        (["--reward", "render"], "is not NAME=WEIGHT"),
        (["--set", "passes.0.rewards={syntax: 0, edit_distance: 0, render: 0}"], "a weight above 0"),
        (["--set", "passes.0.kind=ppo"], "passes.0: kind must be one of supervised, grpo, self-training"),
        (["--set", "passes.0.kind=[]"], "passes.0: kind must be one of"),
        (["--set", "passes.0.kl=0.1", "--method", "full"], "kl needs `method: lora`"),
        (["--set", "runtime.device=cuda:1"], "choose one with CUDA_VISIBLE_DEVICES"),
    ],
)
def test_unusable_settings_are_refused_before_anything_is_written(cli, short_formulas, tmp_path, options, message):
    outcome = cli("grpo", short_formulas, *options, "--out", tmp_path / "run")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err
    assert not (tmp_path / "run").exists()


def test_without_trl_supervised_passes_load_and_grpo_names_its_extra(short_formulas, tmp_path):
    code = (
        "import sys; sys.modules['trl'] = None; import formula_kit.recipe.runner, formula_kit.recipe.plan;"
        "from formula_kit.cli.main import main; sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", code, "grpo", short_formulas, "--out", tmp_path / "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    assert 'pip install ".[rl]"' in done.stderr


@pytest.mark.parametrize(("name", "changes"), [("quick-grpo", []), ("internvl3.5-1b", [WITH_GRPO])])
def test_a_recipe_that_ends_with_grpo_can_be_saved(name, changes, tmp_path):
    recipe = load_recipe(name, changes)
    (tmp_path / "saved.yaml").write_text(dump_recipe(recipe))
    assert load_recipe(tmp_path / "saved.yaml") == recipe
    assert isinstance(recipe.passes[-1], Grpo)


EACH_RANK = """
import sys, torch
from pathlib import Path
from formula_kit.cli.main import main
from formula_kit.rl.grpo import training

def keep_result(job, adapted, weights, keep=training.keep_result):
    torch.save(weights, Path(__file__).with_name(f"{job.cluster.rank}.pt"))
    return keep(job, adapted, weights)

training.keep_result = keep_result
sys.exit(main(sys.argv[1:]))
"""


def test_two_processes_share_a_step_and_end_with_equal_weights(short_formulas, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "each.py").write_text(EACH_RANK)
    launcher = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    options = ["--steps=2", "--batch-size=4", "--temperature=2", "--set=passes.0.validations=0"]
    options.append("--set=runtime.micro_batch_tokens=150")  # So that the two have different numbers of micro-batches.
    command = [sys.executable, "-m", "torch.distributed.run", *launcher, tmp_path / "each.py", "grpo", short_formulas]
    done = subprocess.run([*command, *options, "--out", tmp_path / "run"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = [row for row in RunLog(tmp_path / "run").rows() if "loss" in row]
    assert [(row["step"], row["grad_norm"] > 0) for row in rows] == [(1, True), (2, True)]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert all(weight.any() for weight in first.values())
