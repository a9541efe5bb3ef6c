import pytest

from formula_kit.decoding.loop import cache_bytes
from formula_kit.model.model import load_model, reply_budget
from formula_kit.model.scratch import create_model, fit_tokenizer
from formula_kit.model.shape import Shape
from formula_kit.recipe import load_recipe
from formula_kit.recipe.plan import plan_recipe
from formula_kit.recipe.runner import run_recipe


def test_the_memory_of_grpo_covers_the_cache_of_its_sampling(tmp_path):
    # A thin network with wide keys, so that the cache outweighs what a training step holds.
    shape = Shape(llm={"layers": 8, "width": 16, "heads": 4, "mlp": 16}, head_width=128, max_tiles=1, vocabulary=300)
    create_model(shape, fit_tokenizer(["x"], 300)).save(tmp_path / "model")
    (tmp_path / "data.txt").write_text("a\nb\nc\n")
    tree = {
        "model": tmp_path / "model",
        "data": {"mine": {"path": tmp_path / "data.txt"}},
        "passes": [{"name": f"n{n}", "kind": "grpo", "batch_size": n, "group_size": 8} for n in (1, 3)],
    }
    one, three = plan_recipe(load_recipe(tree)).passes

    model = load_model(tmp_path / "model")
    budget = reply_budget(len(model.encode_answer("a")))
    held = cache_bytes(model.network, model.request_length((20, 20)), 8, budget, model.network.dtype)
    assert held <= (three.memory_bytes - one.memory_bytes) / 2


def test_the_dry_run_of_a_branch_counts_only_its_new_passes(small_recipe, small_run):
    plan = plan_recipe(load_recipe(small_recipe, ["passes.last.rank=3"]), from_run=small_run)
    assert [one.name for one in plan.passes] == ["last"]
    assert "the stages base, llm, vision" in plan.table()


def test_the_dry_run_says_which_card_is_needed_and_for_how_long(small_recipe):
    changes = ["passes.vision=null", "passes.last=null", "passes.llm.batch_size=64"]
    short, long = (plan_recipe(load_recipe(small_recipe, [*changes, f"passes.llm.steps={10**n}"])) for n in (9, 10))
    hours = [estimate.hours for estimate in long.gpus]
    assert hours == sorted(hours, reverse=True)
    assert hours == pytest.approx([10 * estimate.hours for estimate in short.gpus], rel=0.01)
    assert all(words in long.table() for words in ("Needs a GPU of 1.", "A100", "about ", "counted FLOPs"))
    huge = plan_recipe(load_recipe(small_recipe, [*changes, "passes.llm.rank=5000000"]))
    assert [estimate.hours is not None for estimate in huge.gpus] == [
        estimate.gpu.gigabytes * 1e9 >= huge.passes[0].least_gpu_bytes for estimate in huge.gpus
    ]
    assert "too small" in huge.table()


def test_auto_takes_the_least_budget_that_shrinks_nothing_and_saves_it(small_recipe, tmp_path):
    wide = tmp_path / "wide"
    load_model(small_recipe.model, tile=160).save(wide)
    recipe = load_recipe(small_recipe, ["max_tiles=auto", f"model={wide}", "passes.vision=null", "passes.last=null"])
    plan = plan_recipe(recipe)
    chosen = plan.tile_costs[plan.max_tiles - 1]
    assert 1 < plan.max_tiles < 12
    assert chosen.shrunk == plan.tile_costs[-1].shrunk < plan.tile_costs[0].shrunk
    assert [line.split()[0] for line in plan.table().splitlines() if "this recipe" in line] == [str(plan.max_tiles)]
    run = run_recipe(recipe, tmp_path / "run").folder
    for stage in ("base", "llm"):
        assert load_model(f"{run}:{stage}", weights=False).processor.image_processor.max_patches == plan.max_tiles
