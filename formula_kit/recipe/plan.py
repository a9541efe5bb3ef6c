"""A dry run: check the data, and say what each pass will take, without loading any weights."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from formula_kit.dataset import read_samples
from formula_kit.errors import Problem
from formula_kit.model.model import Model
from formula_kit.model.tiles import TileCost, tile_costs
from formula_kit.recipe.branching import Reuse, find_reuse
from formula_kit.recipe.costs import METHOD, GpuEstimate, PassPlan, Workload, estimate_gpus, plan_pass
from formula_kit.recipe.data import gather
from formula_kit.recipe.identity import Identity, check_files
from formula_kit.recipe.inputs import read_inputs
from formula_kit.recipe.lengths import measure
from formula_kit.recipe.passes import check_model, check_setup
from formula_kit.recipe.schema import AnyPass, DataSource, Recipe
from formula_kit.recipe.start import starting_model, tile_budget, weightless_models
from formula_kit.rl.self_training.settings import SelfTraining
from formula_kit.train.cost import Lengths

TRIAL_COUNT = 200
"""Of a generated dataset, only this many samples are made to measure."""


@dataclass(frozen=True)
class Plan:
    parameters: int
    datasets: dict[str, int]
    validation: int
    longest: int
    """In tokens."""
    max_tiles: int | None
    images: int
    """How many were measured: the user's own, and `TRIAL_COUNT` of each generated dataset."""
    tile_costs: tuple[TileCost, ...]
    """Of the measured images. Empty for a model that doesn't cut tiles as InternVL does."""
    passes: tuple[PassPlan, ...]
    """Those that are to be trained."""
    gpus: tuple[GpuEstimate, ...]
    reuse: Reuse | None
    problems: tuple[Problem, ...]

    def table(self) -> str:
        counts = ", ".join(f"{name} {count:,}" for name, count in self.datasets.items())
        head = [
            f"Model: {self.parameters:,} parameters. Longest sample: {self.longest:,} tokens.",
            f"Training samples: {counts}. Validation samples: {self.validation:,}.",
            *([str(self.reuse)] if self.reuse else []),
        ]
        blocks = [head, self._tiles(), *([self._gpus(), self._passes()] if self.passes else [])]
        return "\n".join(line for lines in blocks for line in lines)

    def _tiles(self) -> list[str]:
        lines = [
            f"What each tile budget makes of the {self.images:,} images that were measured:",
            f"  {'max_tiles':<11}{'mean tiles':>10}{'mean tokens':>13}{'most tokens':>13}{'images shrunk':>15}",
        ]
        for cost in self.tile_costs:
            figures = f"{cost.mean_tiles:>10.1f}{cost.mean_tokens:>13,.0f}{cost.most_tokens:>13,}{cost.shrunk:>15,}"
            lines.append(f"  {cost.budget:<11}{figures}{'  this recipe' * (cost.budget == self.max_tiles)}")
        return lines if self.tile_costs else []

    def _gpus(self) -> list[str]:
        hungriest = max(self.passes, key=lambda plan: plan.least_gpu_bytes)
        lines = [f"Needs a GPU of {hungriest.least_gpu_bytes / 1e9:.1f} GB or more, for the pass {hungriest.name}."]
        for estimate in self.gpus:
            hours = estimate.hours
            time = (
                "too small"
                if hours is None
                else "under 0.1 hours"
                if hours < 0.1
                else f"about {hours:.{hours < 10:d}f} hours"
            )
            lines.append(f"  {estimate.gpu.name:<10}{estimate.gpu.gigabytes:>3} GB  {time}")
        return [*lines, *(f"  {line}" for line in METHOD.splitlines())]

    def _passes(self) -> list[str]:
        width = max(len("pass"), *(len(plan.name) for plan in self.passes)) + 2
        lines = [
            f"{'pass':<{width}}{'trainable':>13}{'samples':>11}{'steps':>9}{'tokens':>15}"
            f"{'least GPU':>12}{'memory here':>13}"
        ]
        for plan in self.passes:
            counts = f"{plan.trainable_parameters:>13,}{plan.samples:>11,}{plan.steps:>9,}{plan.tokens:>15,}"
            memory = f"{plan.least_gpu_bytes / 1e9:>9.1f} GB{plan.memory_bytes / 1e9:>10.1f} GB"
            lines.append(f"{plan.name:<{width}}{counts}{memory}")
        return lines


def plan_recipe(recipe: Recipe, *, from_run: str | Path | None = None) -> Plan:
    """Check every sample of the user's data, and measure the passes. Nothing is kept on disk."""
    check_files(recipe, fetch=True)
    check_setup(recipe)
    reuse = None if from_run is None else find_reuse(Path(from_run).expanduser(), Identity.of(recipe))
    inputs, trial = read_inputs(recipe), _with_trial_counts(recipe)
    with tempfile.TemporaryDirectory(prefix="formula-kit-") as scratch:
        data = gather(trial, Path(scratch) / "data", inputs)
        source, sizes = starting_model(recipe, data, Path(scratch) / "model"), list(data.image_sizes(inputs))
        models = weightless_models(recipe, source, tile_budget(recipe, source, sizes))
        first = next(iter(models.values()))
        check_model(recipe, first)
        measured = {tiling: measure(recipe, data, inputs, model, tiling) for tiling, model in models.items()}
        answers = [len(first.encode_answer(sample.latex or "")) for sample in read_samples(data.clean)]
        # Self-training's answers are yet to be read, and are taken to be as long as validation's.
        tokens = {
            tiling: measured[tiling].tokens
            | {
                name: [(model.request_length(inputs.size(sample.image)), round(fmean(answers))) for sample in images]
                for name, images in data.unlabelled.items()
            }
            for tiling, model in models.items()
        }
    scales = {name: _scale(source) for name, source in recipe.data.items()}
    validation = round(len(answers) * _scale(recipe.validation or recipe.data[recipe.validation_origins()[0]]))
    workloads = [
        _workload(recipe, settings, models[tiling], tokens[tiling], scales, validation)
        for settings, tiling in zip(recipe.passes, recipe.tilings(), strict=True)
    ][max(0, len(reuse.stages) - 1) if reuse else 0 :]
    counts = {name: len(samples) for name, samples in (data.training | data.unlabelled).items()}
    counts |= {name: len(pairs) for name, pairs in next(iter(tokens.values())).items()}
    budget = getattr(models[recipe.tilings()[-1]].processor.image_processor, "max_patches", None)
    problems = (problem for part in (data, *(one.data for one in measured.values())) for problem in part.problems)
    return Plan(
        parameters=first.network.num_parameters(),
        datasets={name: round(counts[name] * scales[name]) for name in recipe.data},
        validation=validation,
        longest=max(sum(pair) for by_name in tokens.values() for pairs in by_name.values() for pair in pairs),
        max_tiles=budget,
        images=len(sizes),
        tile_costs=tuple(tile_costs(first.processor, sizes)) if budget else (),
        passes=tuple(plan_pass(workload, recipe.runtime) for workload in workloads),
        gpus=estimate_gpus(workloads, recipe.runtime),
        reuse=reuse,
        problems=tuple(dict.fromkeys(problems)),
    )


def _workload(
    recipe: Recipe,
    settings: AnyPass,
    model: Model,
    tokens: dict[str, list[tuple[int, int]]],
    scales: dict[str, float],
    validation: int,
) -> Workload:
    labelled, unlabelled = recipe.datasets(settings), recipe.images_of(settings)
    size, images = (round(sum(len(tokens[name]) * scales[name] for name in names)) for names in (labelled, unlabelled))
    read = 2 * validation
    if isinstance(settings, SelfTraining):  # At most: every answer is confirmed, and every labelled sample is hard.
        size = min(size, settings.hard_candidates) + images
        read += size
    elif settings.kind == "grpo":
        read *= 1 + settings.validations
    requests, answers, weights = zip(
        *((*pair, scales[name]) for name in labelled + unlabelled for pair in tokens[name]), strict=True
    )
    request, answer = (
        sum(n * w for n, w in zip(side, weights, strict=True)) / sum(weights) for side in (requests, answers)
    )
    return Workload(settings, model.network, Lengths(request, answer, max(requests), max(answers)), size, read)


def _with_trial_counts(recipe: Recipe) -> Recipe:
    def shrunk(source: DataSource) -> DataSource:
        if source.generate is None:
            return source
        generate = source.generate.model_copy(update={"count": min(source.generate.count, TRIAL_COUNT)})
        return source.model_copy(update={"generate": generate})

    data = {name: shrunk(source) for name, source in recipe.data.items()}
    return recipe.model_copy(update={"data": data, "validation": recipe.validation and shrunk(recipe.validation)})


def _scale(source: DataSource) -> float:
    """How many samples of the run each one of the trial stands for."""
    return max(1, source.generate.count / TRIAL_COUNT) if source.generate else 1
