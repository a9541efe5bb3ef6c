"""Predict a whole dataset into a folder, in a way that survives an interruption."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from html import escape
from itertools import chain
from pathlib import Path

from formula_kit import __version__
from formula_kit.dataset import Sample, fingerprint, read_samples, source_files
from formula_kit.dataset.fields import FORMAT, FORMAT_FIELD
from formula_kit.dataset.layouts import to_json
from formula_kit.errors import FormulaKitError, Problem
from formula_kit.files import OutputFolder, write_text
from formula_kit.predict.backend import Models, model_folders
from formula_kit.predict.prediction import Prediction
from formula_kit.predict.predictor import Predictor
from formula_kit.predict.settings import Decoding
from formula_kit.progress import log, progress

PREDICTIONS_FILE = "predictions.jsonl"
_PARTS = ".unfinished"


@dataclass(frozen=True)
class PredictionSummary:
    path: Path
    """The folder's `predictions.jsonl`."""
    statuses: dict[str, int]
    """How many predictions have each status."""
    problems: tuple[Problem, ...]
    """The rows that couldn't be read, and the images that have no answer."""

    def __str__(self) -> str:
        return f"{self.path}: {', '.join(f'{count} {status}' for status, count in self.statuses.items())}"

    def _repr_html_(self) -> str:
        rows = "".join(f"<tr><th>{status}</th><td>{count:,}</td></tr>" for status, count in self.statuses.items())
        return f"<table><caption>{escape(str(self.path))}</caption>{rows}</table>"


def predict_dataset(
    data: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    model: Models = "nano",
    settings: Decoding | None = None,
    overwrite: bool = False,
) -> PredictionSummary:
    """Write `out/ID.txt` for each image, and `out/predictions.jsonl` with every status and confidence.

    The same call takes up an interrupted job, and asks a server again about the images that it left `unanswered`.
    """
    datasets = [data] if isinstance(data, str | Path) else list(data)
    out, settings, problems = Path(out), settings or Decoding(), list[Problem]()
    inputs = chain(model_folders(model), source_files(*datasets))
    with OutputFolder(out, "predict", inputs=inputs, overwrite=overwrite) as output:
        ids = _list_ids(datasets, problems)
        with Predictor(model, settings, samples=_samples(datasets)) as predictor:
            prints = " ".join(map(fingerprint, datasets))
            job = {"version": __version__, "data": prints, "model": predictor.identity()}
            # A smaller batch is the cure for a job that ran out of memory, so it may change on resuming.
            job |= settings.model_dump(exclude={"batch_size", "matcher"})
            output.start(job | settings.model_dump(include={"matcher"}, exclude_defaults=True))
            parts = sorted((out / _PARTS).glob("[0-9]*.jsonl"))
            done = {kept.id: kept for part in parts for kept in _read(part) if kept.status != "unanswered"}
            if done:
                log.info("Resuming: %d of %d images are done", len(done), len(ids))
            waiting = (sample for sample in _samples(datasets) if sample.id not in done)
            with progress("predicting", len(ids), unit="image", initial=len(done)) as bar:
                for number, window in enumerate(predictor.predict_windows(waiting), len(parts)):
                    answered = [prediction for prediction in window if not prediction.missing]
                    for prediction in answered:
                        write_text(out / f"{prediction.id}.txt", prediction.latex)
                    _write(out / _PARTS / f"{number:09}.jsonl", window)
                    if answered:
                        output.commit()
                    done |= {prediction.id: prediction for prediction in window}
                    bar.update(len(window))
        predictions = [replace(done[name], mode=settings.mode) for name in ids]  # Release 0.1 saved no mode.
        _write(out / PREDICTIONS_FILE, predictions)
        statuses = Counter[str](prediction.status for prediction in predictions)
        if "unanswered" not in statuses:
            output.finish()
            output.discard(out / _PARTS)
    problems += [Problem(prediction.id, str(prediction.reason)) for prediction in predictions if prediction.missing]
    return PredictionSummary(out / PREDICTIONS_FILE, dict(statuses.most_common()), tuple(problems))


def _samples(datasets: Sequence[str | Path]) -> Iterator[Sample]:
    return chain.from_iterable(read_samples(data, []) for data in datasets)


def _list_ids(datasets: Sequence[str | Path], problems: list[Problem]) -> list[str]:
    """Refuses a dataset without images, and two samples whose answers would go to one file."""
    ids, places = [], dict[str, str]()
    for data in datasets:
        has_images = False
        for sample in read_samples(data, problems):
            if (key := sample.id.casefold()) in places:
                raise FormulaKitError(f"{places[key]} and {sample.where} have one id, {sample.id}; predict them apart")
            places[key] = sample.where
            ids.append(sample.id)
            has_images |= sample.image is not None
        if not has_images:
            raise FormulaKitError(f"{data} has no images")
    return ids


def _write(file: Path, predictions: Iterable[Prediction]) -> None:
    rows = (asdict(prediction) | {FORMAT_FIELD: FORMAT} for prediction in predictions)
    write_text(file, "".join(to_json(row) + "\n" for row in rows))


def _read(file: Path) -> list[Prediction]:
    rows = map(json.loads, file.read_text(encoding="utf-8").split("\n")[:-1])
    return [Prediction(**{key: value for key, value in row.items() if key != FORMAT_FIELD}) for row in rows]
