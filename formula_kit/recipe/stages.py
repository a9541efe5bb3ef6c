"""Validate a run's stages, and keep what is needed to rebuild each."""

import json
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from formula_kit.dataset import Sample, read_samples, write_samples
from formula_kit.eval import score
from formula_kit.eval.leaderboard import GREEDY, Leaderboard
from formula_kit.eval.leaderboard.run_folder import VALIDATION_SETS
from formula_kit.eval.report import report
from formula_kit.files import OutputFolder, atomic
from formula_kit.model.checkpoint import BEST, CONFIG, has_adapter, has_checkpoint
from formula_kit.model.history import HISTORY_FILE, write_history
from formula_kit.model.model import load_model
from formula_kit.model.precision import MASTER, precision_of
from formula_kit.model.shape import Precision
from formula_kit.progress import log
from formula_kit.recipe.layout import BOARD_FILE, RunLayout, validation_sets
from formula_kit.recipe.schema import Recipe
from formula_kit.recipe.summary import RunSummary, Stage, read_summary
from formula_kit.train.cluster import Cluster
from formula_kit.train.log import RunLog
from formula_kit.train.settings import Runtime
from formula_kit.train.validation import greedy_answers, load_for_validation


def answer_validation(layout: RunLayout, name: str, runtime: Runtime, cluster: Cluster) -> Precision:
    """Store a stage's answers, and return the precision that gave them. Every process reads its share of the images."""
    model = load_for_validation(layout.checkpoint(name), runtime)
    for references, file in zip(validation_sets(layout.data), layout.predictions(name), strict=True):
        answers = greedy_answers(model, list(read_samples(references)), cluster)
        cluster.once(
            partial(
                write_samples, [Sample(*answer) for answer in answers.items()], file, layout="plain", overwrite=True
            )
        )
    return precision_of(model.network.dtype)


@dataclass(frozen=True)
class StageKeeper:
    """Only the leading process has one."""

    recipe: Recipe
    output: OutputFolder
    trained_on: dict[str, list[set[bytes]]]
    """For each stage, the keys of the datasets that its weights have seen."""

    @property
    def layout(self) -> RunLayout:
        return RunLayout(self.output.folder)

    def take_up(self) -> RunSummary:
        """The stages that an earlier attempt, or another run, has finished.

        Their answers are scored again, since the scorer may have changed, and stages must be comparable.
        """
        summary = read_summary(self.layout.folder)
        board = Leaderboard(self.layout.folder / BOARD_FILE)
        for entry in board.runs() if board.path.exists() and summary.stages else ():
            if entry.name in self.recipe.stage_names():
                board.remove(entry.name, on=entry.board.id)
        stages = [
            self._score(stage.name, stage.seconds, stage.precision, reused=stage.reused) for stage in summary.stages
        ]
        return self._keep(replace(summary, stages=tuple(stages))) if stages else summary

    def record(
        self, summary: RunSummary, name: str, started: float, precision: Precision, run_log: RunLog
    ) -> RunSummary:
        """Score a stage's answers, and add it to the summary. Until that is saved, a resumed run validates it again."""
        stage = self._score(name, round(time.monotonic() - started, 1), precision)
        run_log.keep(lambda row: row["pass"] != name or "loss" in row or "degraded_score" not in row)
        step = max((row["step"] for row in run_log.rows() if row["pass"] == name), default=0)
        run_log.add(name, step, score=stage.score, degraded_score=stage.degraded_score)
        summary = self._keep(replace(summary, stages=(*summary.stages, stage)))
        note = ", worse than before" if summary.changes()[-1] < 0 else ""
        log.info("%s: %.1f clean, %.1f degraded%s", name, stage.score, stage.degraded_score, note)
        return summary

    def finish(self, summary: RunSummary) -> None:
        layout, name = self.layout, summary.best.name
        summary.save()
        for answers, references, page in zip(
            layout.predictions(name), validation_sets(layout.data), summary.reports, strict=True
        ):
            title = f"{layout.folder.name}: {name}, on {references.name}"
            report(answers, references, page, title=title, run=layout.folder, overwrite=True)
        self.output.finish()

    def _score(self, name: str, seconds: float, precision: Precision, *, reused: bool = False) -> Stage:
        """Score a stage's stored answers, and enter them on the run's leaderboard."""
        layout, cards = self.layout, []
        for title, references, file in zip(
            VALIDATION_SETS, validation_sets(layout.data), layout.predictions(name), strict=True
        ):
            cards.append(score(read_answers(file), list(read_samples(references)), diagnose=True))
            recipe = self.recipe.model_dump(mode="json")
            Leaderboard(layout.folder / BOARD_FILE).add(
                name, cards[-1], recipe, title=title, overwrite=True, decoding=GREEDY
            )
        clean, degraded = cards
        return Stage(name, clean.score, degraded.score, clean.signature, seconds, precision, reused)

    def _keep(self, summary: RunSummary) -> RunSummary:
        """Save the summary, and link the best checkpoint. Delete those that aren't needed, since each is gigabytes."""
        layout = self.layout
        for stage in summary.stages:
            self._write_history(stage.name)
        summary.save()  # Stages are found through it.
        summary = self._with_losses(summary)
        needed = {summary.best.name, summary.stages[-1].name}
        for name in needed:
            if not has_checkpoint(layout.checkpoint(name)):
                load_model(layout.model(name), device="cpu", precision=MASTER).save(layout.checkpoint(name))
                self._write_history(name)
        for stage in summary.stages:
            self.output.discard(layout.scratch(stage.name))
        with atomic(layout.folder / BEST) as link:
            link.symlink_to(layout.checkpoint(summary.best.name).relative_to(layout.folder), target_is_directory=True)
        for name in self._spare_checkpoints(summary):
            if name not in needed:
                self.output.discard(layout.checkpoint(name) / CONFIG)
                self.output.discard(layout.checkpoint(name))
        summary = self._with_losses(summary)
        summary.save()
        return summary

    def _with_losses(self, summary: RunSummary) -> RunSummary:
        stages = (replace(stage, lost=not self.layout.can_rebuild(stage.name)) for stage in summary.stages)
        return replace(summary, stages=tuple(stages))

    def _spare_checkpoints(self, summary: RunSummary) -> list[str]:
        """The stages that adapters rebuild from a checkpoint that stays, and those that the recipe doesn't keep."""
        unwanted = {settings.name for settings in self.recipe.passes if not settings.keep}
        spare, is_previous_kept = [], False
        for name in (stage.name for stage in summary.stages):
            adapted = has_adapter(self.layout.adapter(name))
            if (adapted and is_previous_kept) or (not adapted and name in unwanted):
                spare.append(name)
                is_previous_kept = adapted
            else:
                is_previous_kept = has_checkpoint(self.layout.checkpoint(name))
        return spare

    def _write_history(self, name: str) -> None:
        for folder, is_whole in (
            (self.layout.checkpoint(name), has_checkpoint),
            (self.layout.adapter(name), has_adapter),
        ):
            if is_whole(folder) and not (folder / HISTORY_FILE).exists():
                write_history(folder, set().union(*self.trained_on[name]))


def read_answers(file: Path) -> dict[str, str]:
    """As they were written. The dataset reader would take a model's nonsense for a damaged row."""
    rows = map(json.loads, file.read_bytes().splitlines())
    return {str(row["id"]): row.get("latex") or "" for row in rows}
