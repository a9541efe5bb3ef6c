"""What runs each kind of pass. trl is imported only for GRPO, because ms-swift's environment has an older one."""

from collections.abc import Callable

from formula_kit.errors import FormulaKitError
from formula_kit.model.model import Model
from formula_kit.recipe.schema import AnyPass, Recipe
from formula_kit.rl.grpo.settings import Grpo
from formula_kit.rl.self_training.settings import SelfTraining
from formula_kit.rl.self_training.training import self_training_pass
from formula_kit.train.job import Job
from formula_kit.train.matcher import training as matcher
from formula_kit.train.matcher.settings import Matching
from formula_kit.train.settings import Pass
from formula_kit.train.swift import driver as swift


def check_setup(recipe: Recipe, processes: int = 1) -> None:
    """Refuse now what a late pass would otherwise refuse hours later."""
    if processes > 1 and (device := recipe.runtime.device or "").startswith("cuda:"):
        raise FormulaKitError(f"each process takes a GPU of its own, so runtime.device can't be {device}; remove it")
    for settings in recipe.passes:
        if isinstance(settings, Grpo):
            from formula_kit.rl.grpo import trainer

            trainer.check_setup(settings, recipe.runtime, processes)


def check_model(recipe: Recipe, model: Model) -> None:
    """Refuse a model that one of the passes can't train. It needs no weights."""
    if recipe.backend == "swift":
        swift.require_internvl(model)
    for settings in recipe.passes:
        if isinstance(settings, Grpo):
            from formula_kit.rl.grpo import trainer

            trainer.check_model(model, settings)
        elif isinstance(settings, Matching):
            matcher.check_model(model, settings)


def run_pass(job: Job, settings: AnyPass, supervised: Callable[[Job, Pass], None]) -> None:
    if isinstance(settings, Grpo):
        from formula_kit.rl.grpo.training import grpo_pass

        grpo_pass(job, settings)
    elif isinstance(settings, SelfTraining):
        self_training_pass(job, settings, supervised)
    elif isinstance(settings, Matching):
        matcher.matcher_pass(job, settings)
    else:
        supervised(job, settings)
