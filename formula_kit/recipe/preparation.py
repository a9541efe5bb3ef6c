"""Everything before a run's first new stage: its folder, its data and its starting model."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from formula_kit.errors import FormulaKitError, Problem
from formula_kit.files import write_bytes
from formula_kit.model.checkpoint import has_checkpoint
from formula_kit.model.model import Model
from formula_kit.progress import log
from formula_kit.recipe.branching import Reuse, find_reuse
from formula_kit.recipe.claiming import Claim, claim
from formula_kit.recipe.data import RunData, gather
from formula_kit.recipe.identity import Identity
from formula_kit.recipe.inputs import read_inputs
from formula_kit.recipe.layout import RunLayout
from formula_kit.recipe.leaks import keys_by_stage
from formula_kit.recipe.lengths import measure
from formula_kit.recipe.loading import RECIPE_FILE, run_copy
from formula_kit.recipe.passes import check_model
from formula_kit.recipe.schema import BASE, SCRATCH, Recipe, Tiling
from formula_kit.recipe.stages import StageKeeper
from formula_kit.recipe.start import save_base, starting_model, tile_budget, weightless_models
from formula_kit.recipe.summary import read_summary
from formula_kit.render import versions


@dataclass(frozen=True)
class PreparedRun:
    """What every process needs to train."""

    layout: RunLayout
    data: dict[Tiling, RunData]
    """By a pass's tiling, which decides what is too long."""
    max_tiles: int | None
    problems: tuple[Problem, ...]


def prepare_run(
    recipe: Recipe, out: Path, stack: ExitStack, *, overwrite: bool, numbered: bool, from_run: Path | None
) -> tuple[PreparedRun, StageKeeper]:
    """Claim the run's folder until `stack` closes, and put its data and its base model there.

    A refusal, such as for missing TeX or an unusable dataset or model, leaves an earlier run in the folder whole.
    """
    versions()
    claimed = claim(Identity.of(recipe), out, stack, overwrite=overwrite, numbered=numbered)
    output, layout = claimed.output, RunLayout(claimed.output.folder)
    reuse = _reuse(from_run, claimed) if from_run else None
    base = layout.checkpoint(BASE)
    known = base if claimed.resumed and has_checkpoint(base) else recipe.model
    if known != SCRATCH:
        _checked_models(recipe, known, None if recipe.max_tiles == "auto" else recipe.max_tiles)
    inputs = read_inputs(recipe)

    copy = run_copy(recipe, layout.folder)  # Before `--overwrite` sets the file aside.
    claimed.start()
    write_bytes(layout.folder / RECIPE_FILE, copy)
    if reuse:
        log.info("%s", reuse)
        reuse.copy_into(output)
    data = gather(recipe, layout.data, inputs)
    source = base if has_checkpoint(base) else starting_model(recipe, data, layout.scratch(BASE) / "model")
    max_tiles = tile_budget(recipe, source, data.image_sizes(inputs))
    if recipe.max_tiles == "auto":
        log.info("max_tiles: %d", max_tiles)
    models = _checked_models(recipe, source, max_tiles)
    fitting = {tiling: measure(recipe, data, inputs, model, tiling).data for tiling, model in models.items()}
    problems = tuple(dict.fromkeys(problem for part in (data, *fitting.values()) for problem in part.problems))
    log.info("Training samples: %s", ", ".join(f"{n} {len(s):,}" for n, s in (data.training | data.unlabelled).items()))
    if problems:  # The whole list comes only at the end, which may be hours away.
        log.info("Unusable samples: %s, such as %s", f"{len(problems):,}", problems[0])
    if not has_checkpoint(base) and not read_summary(layout.folder).stages:
        save_base(recipe, source, max_tiles, base)
    output.commit()
    keeper = StageKeeper(recipe, output, keys_by_stage(recipe, data.seen, data.keys))
    return PreparedRun(layout, fitting, max_tiles, problems), keeper


def _reuse(run: Path, claimed: Claim) -> Reuse | None:
    if claimed.output.folder.resolve().is_relative_to(run.resolve()):
        raise FormulaKitError(f"--from never changes {run}, so choose an --out outside it")
    if claimed.resumed is not None and not run.exists():
        return None  # The same command goes on after the earlier run is deleted.
    return find_reuse(run, claimed.identity)


def _checked_models(recipe: Recipe, source: str | Path, max_tiles: int | None) -> dict[Tiling, Model]:
    models = weightless_models(recipe, source, max_tiles)
    check_model(recipe, next(iter(models.values())))
    return models
