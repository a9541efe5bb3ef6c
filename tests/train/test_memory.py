import re
from dataclasses import replace

import pytest
import torch
import yaml

from benchmarks.step_counts import count_step
from formula_kit.doctor.rehearsal import FULL_SHAPE, RECIPE, WITH_GRPO
from formula_kit.errors import FormulaKitError
from formula_kit.model.scratch import create_model, fit_tokenizer
from formula_kit.recipe import load_recipe
from formula_kit.rl.grpo.cost import grpo_cost
from formula_kit.rl.grpo.settings import Grpo
from formula_kit.train import loop
from formula_kit.train.cost import Lengths, supervised_cost
from formula_kit.train.memory import Footprint, MemoryPlan
from formula_kit.train.settings import Pass, Runtime

LONGEST = Lengths(3351, 200, 3351, 745)  # 13 tiles, and as long a label as the default max_length admits.


@pytest.fixture(scope="module")
def full_network():
    with torch.device("meta"):
        return create_model(FULL_SHAPE, fit_tokenizer(["x"], 0)).network


def test_the_recipe_fits_24_gb_and_its_supervised_passes_16(full_network):
    recipe = load_recipe(RECIPE, [WITH_GRPO])
    for settings in recipe.passes:
        cost, card = (grpo_cost, 23e9) if isinstance(settings, Grpo) else (supervised_cost, 15e9)
        found = cost(full_network, settings, recipe.runtime, LONGEST, dtype=torch.bfloat16, memory=card)
        assert found.least_memory_bytes < card
        assert found.memory_bytes < 0.9 * card
    assert settings.max_new_tokens == 1024


@pytest.mark.parametrize(
    ("settings", "checkpointing"),
    [(Pass(name="one", parts=("llm", "vision")), False), (Grpo(name="one", parts=("projector",)), True)],
    ids=["supervised", "grpo"],
)
def test_the_estimate_covers_what_the_real_step_holds_at_the_full_width(settings, checkpointing):
    towers = {name: getattr(FULL_SHAPE, name).model_copy(update={"layers": 2}) for name in ("llm", "vision")}
    count = count_step(settings, checkpointing=checkpointing, shape=FULL_SHAPE.model_copy(update=towers))
    # With so few layers, the generous allowance for the one in the backward pass is most of the estimate.
    assert count.peak_bytes < count.estimated_bytes < 2.5 * count.peak_bytes
    if isinstance(settings, Pass):
        assert count.estimated_flops == pytest.approx(count.flops, rel=0.1)
    else:  # One float32 copy of the group's logits would be more.
        assert count.peak_bytes < 4 * settings.group_size * settings.max_new_tokens * FULL_SHAPE.vocabulary


def test_micro_batches_grow_with_the_device_and_only_a_small_one_checkpoints(make_job, monkeypatch):
    footprint = Footprint(1000, token=100, checkpointed_token=10, least_tokens=50, row_tokens=50, most_tokens=10**6)

    def plan(memory, **runtime):
        monkeypatch.setattr("formula_kit.train.memory.available_memory", lambda _: memory)
        made = MemoryPlan(make_job(runtime=Runtime(**runtime)), Pass(name="one"), footprint)
        return made.micro_batch_tokens, made.checkpointing

    assert [plan(memory) for memory in (1000, 4000, 20_000, 40_000)] == [
        (1, True),
        (240, True),
        (160, False),
        (330, False),
    ]
    assert plan(20_000, micro_batch_tokens=500) == (500, True)
    assert plan(4000, gradient_checkpointing=False) == (24, False)


def advised(error, runtime):
    """The runtime with the advice's changes."""
    changes = dict(re.findall(r"--set runtime\.(\w+)=(\w+)", str(error)))
    return Runtime(**runtime.model_dump() | {key: yaml.safe_load(value) for key, value in changes.items()})


def test_following_the_advice_ends_an_out_of_memory_and_the_pass_resumes(make_job, monkeypatch):
    settings = Pass(name="one", steps=3, batch_size=4, rank=2)
    whole, job = (make_job(name, max_tiles=1, runtime=Runtime(save_seconds=0)) for name in ("whole", "cramped"))
    loop.train_pass(whole, settings)
    answer_loss, needs = loop.answer_loss, []

    def on_a_card_that_fills_up(model, batch, *more):
        need = len(batch.input_ids) * (1 if model.network.get_decoder().layers[0].gradient_checkpointing else 3)
        if job.log.rows() and need > 1:
            needs.append(need)
            raise torch.OutOfMemoryError
        return answer_loss(model, batch, *more)

    monkeypatch.setattr(loop, "answer_loss", on_a_card_that_fills_up)
    for _ in range(4):
        try:
            loop.train_pass(job, settings)
            break
        except FormulaKitError as error:
            assert len(job.log.rows()) == 1
            job = replace(job, runtime=advised(error, job.runtime))
    assert needs == sorted(set(needs), reverse=True) != []
    assert [row["loss"] for row in job.log.rows()] == pytest.approx([row["loss"] for row in whole.log.rows()], rel=1e-4)


@pytest.mark.parametrize(
    ("method", "work", "advice"),
    [
        ("lora", {"rows": 2, "training": False}, "checkpointing=true --set runtime.micro_batch_tokens=45$"),
        (
            "lora",
            {"rows": 1, "training": False, "remedy": "passes.one.group_size=4"},
            "with --set passes.one.group_size=4$",
        ),
        ("full", {"rows": 1, "training": True}, "with --set passes.one.method=lora$"),
        ("lora", {"rows": 1, "training": True}, "takes about 4.1 GB, .* larger GPU"),
    ],
)
def test_the_advice_names_no_setting_that_is_already_at_its_leanest(make_job, method, work, advice):
    job = make_job(runtime=Runtime(gradient_checkpointing=True, micro_batch_tokens=100))
    plan = MemoryPlan(job, Pass(name="one", method=method), Footprint(3 * 10**9, 10**8, 10**7, 50, 50, 1000))
    plan.note(90, **work)
    with pytest.raises(FormulaKitError, match=advice), plan.advising():
        raise torch.OutOfMemoryError
