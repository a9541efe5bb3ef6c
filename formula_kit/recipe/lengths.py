"""Count each sample's tokens, and leave out the samples that are too long."""

from dataclasses import dataclass, replace
from functools import cache

from formula_kit.dataset import Sample
from formula_kit.errors import FormulaKitError, Problem
from formula_kit.model.model import Model
from formula_kit.progress import progress
from formula_kit.recipe.data import RunData
from formula_kit.recipe.inputs import Inputs
from formula_kit.recipe.schema import Recipe, Tiling


@dataclass(frozen=True)
class Measured:
    """The data of the passes that have one tiling."""

    data: RunData
    """Its `problems` are the samples that are too long."""
    tokens: dict[str, list[tuple[int, int]]]
    """By dataset, those of each kept sample's request and of its answer."""


def measure(recipe: Recipe, data: RunData, inputs: Inputs, model: Model, tiling: Tiling) -> Measured:
    """Measure the datasets of the passes that have this tiling. `model` needs no weights."""
    passes = (settings for settings, own in zip(recipe.passes, recipe.tilings(), strict=True) if own == tiling)
    used = {name for settings in passes for name in recipe.datasets(settings)}
    kept: dict[str, list[Sample]] = {name: [] for name in data.training if name in used}
    tokens: dict[str, list[tuple[int, int]]] = {name: [] for name in kept}
    problems, request_length = list[Problem](), cache(model.request_length)
    with progress("Measuring", sum(len(data.training[name]) for name in kept)) as bar:
        for name in kept:
            for sample in data.training[name]:
                pair = request_length(inputs.size(sample.image)), len(model.encode_answer(sample.latex or ""))
                if sum(pair) > recipe.max_length:
                    cause = f"left out: {sum(pair)} tokens, over max_length {recipe.max_length}"
                    problems.append(Problem(sample.where, cause))
                else:
                    kept[name].append(sample)
                    tokens[name].append(pair)
                bar.update()
            if not kept[name]:
                raise FormulaKitError(f"the dataset {name} has no sample left to train on ({problems[-1]})")
    return Measured(replace(data, training=kept, problems=problems), tokens)
