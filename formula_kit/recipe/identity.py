"""What decides each of a run's results. Resuming, `--from` and `sweep` keep a result where its digest is unchanged."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from formula_kit.dataset import fingerprint
from formula_kit.errors import FormulaKitError
from formula_kit.files.record import Record
from formula_kit.model.checkpoint import NANO, fetch_model, find_model
from formula_kit.recipe.schema import SCRATCH, VALIDATION, AnyPass, Recipe


@dataclass(frozen=True)
class Identity:
    """A recipe with the state of the files that it names. Needs neither the samples nor PyTorch."""

    recipe: Recipe
    inputs: Mapping[str, str]
    """The fingerprint of each of `Recipe.paths`."""
    weights: Any
    """JSON that changes when the starting model's files do."""

    @classmethod
    def of(cls, recipe: Recipe, fingerprint_of: Callable[[Path], str] = fingerprint) -> "Identity":
        weights = _weights(recipe.model)
        return cls(recipe, {key: fingerprint_of(path) for key, path in existing_paths(recipe).items()}, weights)

    @classmethod
    def stored(cls, record: Record | None, current: "Identity") -> "Identity | None":
        """That of the run in a folder, if there is one. What version 1 of the record leaves out is as in `current`."""
        if record is None or record.command != "run" or not (job := record.job):
            return None
        recipe = Recipe.model_validate(job["recipe"])
        if isinstance(job["inputs"], dict):
            return cls(recipe, job["inputs"], job["weights"])
        # Its fingerprints are the part before the plus sign, which leaves out the images.
        whole = {mark.partition("+")[0]: mark for mark in current.inputs.values()}
        inputs = {key: whole.get(mark, mark) for key, mark in zip(recipe.paths(), job["inputs"], strict=True)}
        # It knew nano by the time of its installation, which every upgrade changes.
        return cls(recipe, inputs, _weights("nano") if recipe.model == "nano" else job["weights"])

    def job(self) -> dict[str, Any]:
        """The record that a run's folder keeps."""
        recipe = self.recipe.model_dump(mode="json")
        return {"recipe": recipe, "inputs": dict(self.inputs), "weights": self.weights}

    def dataset(self, name: str) -> str:
        """Of a dataset, before the validation samples are taken out of it."""
        recipe, source = self.recipe, self.recipe.data[name]
        if source.generate is None:
            return _digest(self.inputs[f"data.{name}"], source.unlabelled, recipe.audit)
        is_seed_filtered = source.generate.like is not None and name not in recipe.validation_origins()
        return _digest(
            [name, recipe.seed_of_data, source.model_dump(mode="json")],
            source.like_dataset and self.dataset(source.like_dataset),
            is_seed_filtered and self.validation(),
        )

    def validation(self, *, with_model: bool = True) -> str:
        """Of the validation set. A model on disk bears on it, since what that was trained on is left out."""
        recipe = self.recipe
        if recipe.validation is None:
            chosen: Any = [recipe.holdout, recipe.seed_of_data]
        elif recipe.validation.generate is None:
            chosen = self.inputs[VALIDATION]
        else:
            chosen = [recipe.validation.model_dump(mode="json"), recipe.seed_of_data]
        model = with_model and recipe.has_local_model and [recipe.model, self.weights]
        return _digest(chosen, [self.dataset(name) for name in recipe.validation_origins()], model)

    def stages(self) -> list[str]:
        """Of the base and of each pass's result. Each covers all that came before it."""
        recipe = self.recipe
        model = recipe.model_dump(mode="json", include={"model", "shape", "prompt", "spelling", "max_tiles"})
        base = [model, self.weights, self.validation()]
        if recipe.model == SCRATCH or recipe.max_tiles == "auto":  # The tokenizer, or the tile budget, fits all data.
            base += [recipe.seed, recipe.normalize, [self.dataset(name) for name in recipe.data]]
        digests = [_digest(*base)]
        for settings in recipe.passes:
            digests.append(_digest(digests[-1], *self._pass(settings)))
        return digests

    def shared_stages(self, other: "Identity") -> int:
        """How many leading stages, the base included, two runs have in common."""
        if self.recipe.runtime.precision != other.recipe.runtime.precision:
            return 0
        return common_prefix(self.stages(), other.stages())

    def _pass(self, settings: AnyPass) -> list[Any]:
        recipe = self.recipe
        names = recipe.datasets(settings) + recipe.images_of(settings)
        degradation = recipe.degradation_of(settings) if settings.degrade else None
        return [
            settings.model_dump(mode="json", exclude={"keep", "data", "degrade"}),
            [self.dataset(name) for name in names],
            degradation and asdict(degradation),
            [recipe.seed, recipe.normalize, recipe.max_length, settings.kind != "grpo" and recipe.backend],
        ]


def common_prefix(first: list[str], second: list[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))


def check_files(recipe: Recipe, *, fetch: bool) -> None:
    """Refuse a missing dataset or model. With `fetch`, a hub is asked for the model's small files."""
    existing_paths(recipe)
    if recipe.model != SCRATCH:
        find_model(recipe.model)
        if fetch:
            fetch_model(recipe.model, weights=False)


def existing_paths(recipe: Recipe) -> dict[str, Path]:
    """`Recipe.paths`, of which a missing one is refused by its key."""
    for key, path in (paths := recipe.paths()).items():
        if not path.exists():
            raise FormulaKitError(f"{path} does not exist; name the right one with --set {key}.path=DATA")
    return paths


def _weights(model: str) -> Any:
    if model == "nano":  # By content, since installing it again changes nothing.
        return hashlib.sha256((NANO / "model.safetensors").read_bytes()).hexdigest()[:16]
    folders = [] if model == SCRATCH else find_model(model).folders
    files = (
        file for folder in folders for file in sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin"))
    )
    return [[file.name, file.stat().st_mtime_ns] for file in files]


def _digest(*values: Any) -> str:
    # A default that was never validated may be 1 where the same value read from a file is 1.0.
    canonical = json.loads(json.dumps(values), parse_float=lambda text: text.removesuffix(".0"), parse_int=str)
    return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()
