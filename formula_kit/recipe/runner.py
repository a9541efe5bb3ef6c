"""Follow a recipe: gather the data, then train and validate pass by pass. Every step can be taken up after a kill."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from formula_kit.errors import FormulaKitError
from formula_kit.model.checkpoint import has_checkpoint
from formula_kit.model.hardware import release_memory
from formula_kit.model.shape import Precision
from formula_kit.recipe.passes import check_setup, run_pass
from formula_kit.recipe.preparation import PreparedRun, prepare_run
from formula_kit.recipe.schema import Recipe
from formula_kit.recipe.stages import StageKeeper, answer_validation
from formula_kit.recipe.start import with_tile
from formula_kit.recipe.summary import RunSummary
from formula_kit.train.cluster import Cluster
from formula_kit.train.job import Job
from formula_kit.train.log import RunLog
from formula_kit.train.loop import train_pass
from formula_kit.train.swift import driver as swift

BACKENDS = {"native": train_pass, "swift": swift.train_pass}


def run_recipe(
    recipe: Recipe,
    out: str | Path,
    *,
    overwrite: bool = False,
    numbered: bool = False,
    from_run: str | Path | None = None,
) -> RunSummary:
    """Run a recipe in the folder `out`, or resume it there.

    With `numbered`, a folder that holds other work is passed over for the first free one of `out-2`, `out-3`, ….
    `from_run` is an earlier run, whose data and leading stages are copied where this recipe leaves them unchanged.
    Under torchrun or accelerate, call it in every process; all must see the same folder.
    """
    if recipe.backend == "swift":
        swift.check_setup(recipe.passes, recipe.runtime)
    cluster = Cluster.join()
    check_setup(recipe, cluster.size)
    keeper: StageKeeper  # It holds the folder's lock, so only the leading process has one.

    def prepare() -> tuple[PreparedRun, RunSummary]:
        nonlocal keeper
        earlier = None if from_run is None else Path(from_run).expanduser()
        run, keeper = prepare_run(recipe, Path(out), stack, overwrite=overwrite, numbered=numbered, from_run=earlier)
        return run, replace(keeper.take_up(), problems=run.problems)

    def record(name: str, started: float, precision: Precision) -> RunSummary:
        return keeper.record(summary, name, started, precision, run_log)

    with ExitStack() as stack:
        run, summary = cluster.once(prepare)
        run_log = RunLog(run.layout.folder, recipe.runtime.trackers if cluster.leads else ())
        for index, name in list(enumerate(recipe.stage_names()))[len(summary.stages) :]:
            started = time.monotonic()
            if not cluster.once(partial(has_checkpoint, run.layout.checkpoint(name))):
                job = _job(recipe, run, index - 1, run_log, cluster)
                with _naming_folder(run.layout.folder if numbered else None):
                    run_pass(job, recipe.passes[index - 1], BACKENDS[recipe.backend])
            precision = answer_validation(run.layout, name, recipe.runtime, cluster)
            release_memory()
            summary = cluster.once(partial(record, name, started, precision))
        cluster.once(lambda: keeper.finish(summary))
    return summary


@contextmanager
def _naming_folder(folder: Path | None) -> Iterator[None]:
    """A pass that stops advises a change to the command, which must find the folder that was chosen for the run."""
    try:
        yield
    except FormulaKitError as error:
        if folder is None:
            raise
        raise FormulaKitError(f"{error} (with --out {folder}, the run goes on there)") from error


def _job(recipe: Recipe, run: PreparedRun, position: int, run_log: RunLog, cluster: Cluster) -> Job:
    """What the pass at this position is given."""
    settings, tiling = recipe.passes[position], recipe.tilings()[position]
    data = run.data[tiling]
    source, scratch = run.layout.checkpoint(recipe.stage_names()[position]), run.layout.scratch(settings.name)
    if settings.tile:
        source = cluster.once(partial(with_tile, source, settings.tile, scratch / "retiled"))
    return Job(
        source=source,
        destination=run.layout.checkpoint(settings.name),
        # The stage before it and an adapter wouldn't rebuild another tiling, so that pass keeps its checkpoint.
        adapter=None if settings.tile or settings.max_tiles else run.layout.adapter(settings.name),
        scratch=scratch,
        samples=data.for_pass(recipe.datasets(settings), rewarded=settings.kind == "grpo"),
        log=run_log,
        degradation=recipe.degradation_of(settings),
        seed=recipe.seed,
        prompt=recipe.prompt,
        max_tiles=tiling.budget or run.max_tiles,
        runtime=recipe.runtime,
        cluster=cluster,
        validation=(data.clean, data.degraded),
        unlabelled=[image for name in recipe.images_of(settings) for image in data.unlabelled[name]],
    )
