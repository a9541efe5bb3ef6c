import json
from statistics import fmean

import pytest
import torch

from formula_kit.dataset import read_samples
from formula_kit.errors import FormulaKitError
from formula_kit.match import load_matcher
from formula_kit.match.matcher import MATCHER_FILE
from formula_kit.model.model import load_model
from formula_kit.recipe import load_recipe
from formula_kit.recipe.plan import plan_recipe
from formula_kit.recipe.runner import run_recipe
from formula_kit.train.matcher import cases
from formula_kit.train.matcher.settings import Matching
from formula_kit.train.matcher.training import matcher_pass
from tests.jobs import job_maker


def recipe_for(data, *changes):
    passes = [{"name": "fit", "kind": "matcher", "steps": 30, "batch_size": 16}]
    return load_recipe(
        {"data": {"own": {"path": data}}, "audit": False, "degradation": None, "passes": passes}, changes
    )


def test_a_run_trains_a_matcher_and_leaves_the_model_as_it_is(short_formulas, tmp_path):
    recipe = recipe_for(short_formulas)
    assert run_recipe(recipe, tmp_path).best.name == "fit"
    rows = [row for row in map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines()) if "loss" in row]
    for name in ("verdict", "ranking", "pointing", "contrastive"):
        assert fmean(row[name] for row in rows[-5:]) < rows[0][name] / 2, name
    matcher, samples = load_matcher(tmp_path), list(read_samples(short_formulas))
    for ours, theirs in zip(matcher.model.network.parameters(), load_model().network.parameters(), strict=True):
        assert torch.equal(ours, theirs)
    fits = matcher.fits([s.image for s in samples], [[s.latex, f"{s.latex}+q"] for s in samples])
    assert fmean(right.probability > wrong.probability for right, wrong in fits) > 0.9
    [planned] = plan_recipe(recipe).passes
    assert planned.trainable_parameters == sum(weight.numel() for weight in matcher.network.parameters())


def test_a_pass_that_was_killed_reads_nothing_twice_and_gives_the_same_weights(short_formulas, tmp_path, monkeypatch):
    settings, make = Matching(name="fit", steps=2, cross_attention=False), job_maker("nano", short_formulas, tmp_path)
    first = make()
    matcher_pass(first, settings)
    monkeypatch.setattr(cases, "read_cases", None)
    matcher_pass(second := make("second", scratch=first.scratch), settings)
    assert len({(job.destination / MATCHER_FILE).read_bytes() for job in (first, second)}) == 1
    assert load_matcher(second.destination).network.cross_attention is None


def test_keys_that_would_change_the_model_are_refused(short_formulas):
    with pytest.raises(FormulaKitError, match="takes no rank"):
        recipe_for(short_formulas, "passes.fit.rank=8")
