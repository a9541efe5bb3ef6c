"""Gather a recipe's datasets, and keep the validation set apart from all that the model learns from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from formula_kit.augment import Degradation, augment_dataset
from formula_kit.data_gen import find_leaks, generate_dataset, leak_keys, split_samples
from formula_kit.dataset import DatasetWriter, Sample, read_samples, write_samples
from formula_kit.errors import FormulaKitError, Problem
from formula_kit.files import is_finished
from formula_kit.latex import normalize
from formula_kit.model.checkpoint import find_model
from formula_kit.progress import log
from formula_kit.recipe.inputs import Inputs, Size, read_inputs
from formula_kit.recipe.layout import RunLayout, generated_set, seed_file, validation_sets
from formula_kit.recipe.leaks import Keys, seen_by_model
from formula_kit.recipe.schema import VALIDATION, DataSource, Generate, Recipe
from formula_kit.render import Style
from formula_kit.train.job import derive_seed


@dataclass(frozen=True)
class RunData:
    training: dict[str, list[Sample]]
    clean: Path
    """The validation set."""
    degraded: Path
    """The same, with every image degraded once."""
    problems: list[Problem]
    unlabelled: dict[str, list[Sample]] = field(default_factory=dict)
    unrewarded: frozenset[str] = frozenset()
    """The places of the samples that GRPO leaves out, because their labels give no picture."""
    keys: dict[str, Keys] = field(default_factory=dict)
    """Of each dataset's samples."""
    seen: Keys = field(default_factory=set)
    """Of what the starting model was trained on."""

    def for_pass(self, names: Sequence[str], *, rewarded: bool = False) -> list[Sample]:
        """The labelled samples of these datasets, or of all."""
        samples = [sample for name in names or self.training for sample in self.training.get(name, ())]
        return [sample for sample in samples if sample.where not in self.unrewarded] if rewarded else samples

    def image_sizes(self, inputs: Inputs) -> Iterator[Size]:
        """Of every image, the clean validation set's included."""
        samples = chain(*self.training.values(), *self.unlabelled.values())
        yield from (inputs.size(sample.image) for sample in samples)
        yield from (inputs.size(sample.image, copied=True) for sample in read_samples(self.clean))


@dataclass(frozen=True)
class _Dataset:
    samples: list[Sample]
    keys: list[frozenset[bytes]]
    """Each sample's."""

    def without(self, taken: Keys) -> "_Dataset":
        kept = [index for index, own in enumerate(self.keys) if own.isdisjoint(taken)]
        return _Dataset([self.samples[index] for index in kept], [self.keys[index] for index in kept])

    def all_keys(self) -> Keys:
        return set[bytes]().union(*self.keys)


def gather(recipe: Recipe, folder: Path, inputs: Inputs | None = None) -> RunData:
    """Read or generate each dataset. What is generated goes under `folder`, and is found there when a run resumes."""
    inputs = inputs or read_inputs(recipe)
    loader, seen = _Loader(recipe, folder, inputs), seen_by_model(recipe)
    # The validation set is settled first, so that no other dataset is generated like any of it.
    for name in recipe.validation_origins():
        loader.load(name)
    clean, degraded = validation_sets(folder)
    if not is_finished(clean):
        chosen = _choose_validation(recipe, loader, seen)
        with DatasetWriter(clean, {"command": "run"}) as writer:
            for sample in chosen:
                if sample.id not in writer:
                    writer.add(sample)
    if not is_finished(degraded):
        # The same test whatever the training's own degradation is, so that runs can be compared.
        augment_dataset(clean, degraded, Degradation(clean_share=0), seed=0)
    held = list(read_samples(clean))
    loader.held = set[bytes]().union(*leak_keys(held))

    training, unlabelled, keys = dict[str, list[Sample]](), dict[str, list[Sample]](), dict[str, Keys]()
    for name, source in recipe.data.items():
        whole = loader.load(name)
        kept = whole.without(loader.held)
        keys[name], samples = kept.all_keys(), kept.samples
        if source.unlabelled:  # A label that they come with serves this check alone.
            leaks = find_leaks(samples, held, rendered=source.generate is not None)
            samples = unlabelled[name] = [
                replace(s, latex=None) for index, s in enumerate(samples) if index not in leaks
            ]
        elif recipe.normalize and source.generate is None:  # Generated labels are in the normal form already.
            training[name] = list(map(_normalized, samples))
        else:
            training[name] = samples
        is_split = recipe.validation is None and name in recipe.validation_origins()
        if (lost := len(whole.samples) - len(samples) - is_split * len(held)) > 0:
            log.info("Left out of %s: %d samples whose formula or image is in the validation set", name, lost)
        if not samples:
            raise FormulaKitError(
                f"the dataset {name} has no sample left: all of its formulas are in the validation set"
            )
    problems = [*inputs.problems, *_unrewarded(recipe, training, inputs)]
    return RunData(training, clean, degraded, problems, unlabelled, frozenset(inputs.unrendered), keys, seen)


class _Loader:
    """Reads or generates each dataset once."""

    def __init__(self, recipe: Recipe, folder: Path, inputs: Inputs) -> None:
        self._recipe, self._folder, self._inputs = recipe, folder, inputs
        self._loaded: dict[str, _Dataset] = {}
        self.held: Keys = set()
        """Of the validation set, once it is settled. No seed has them from then on."""

    def load(self, name: str) -> _Dataset:
        if name not in self._loaded:
            self._loaded[name] = self._read(
                f"data.{name}", self._recipe.data[name], name, generated_set(self._folder, name)
            )
        return self._loaded[name]

    def load_validation(self, source: DataSource) -> _Dataset:
        return self._read(VALIDATION, source, "", self._folder / "validation-source")

    def seed_of(self, source: DataSource) -> _Dataset | None:
        """The formulas that a dataset is generated like, unless that is the built-in seed."""
        if source.like_dataset:
            return self.load(source.like_dataset)
        if source.generate and source.generate.like:
            samples = [Sample(str(number), label) for number, label in enumerate(source.generate.like)]
            return _Dataset(samples, leak_keys(samples))
        return None

    def _read(self, key: str, source: DataSource, name: str, place: Path) -> _Dataset:
        if source.generate is None:
            samples = self._inputs.samples[key]
        else:
            if not is_finished(place):
                self._generate(
                    key, source.generate, self.seed_of(source), derive_seed(self._recipe.seed_of_data, name), place
                )
            samples = list(read_samples(place))
        return _Dataset(samples, leak_keys(samples, rendered=source.generate is not None))

    def _generate(self, key: str, settings: Generate, like: _Dataset | None, seed: int, place: Path) -> None:
        file = None if like is None else seed_file(place)
        if like is not None and file is not None and not file.exists():
            if not (samples := like.without(self.held).samples):
                raise FormulaKitError(f"all the formulas that {key} is generated like are in the validation set")
            write_samples((Sample(str(number), sample.latex) for number, sample in enumerate(samples)), file)
        generate_dataset(place, seed=seed, like=file, **settings.model_dump(exclude={"like"}, exclude_none=True))


def _choose_validation(recipe: Recipe, loader: _Loader, seen: Keys) -> Sequence[Sample]:
    """The given set or a share of the first dataset, less what the model has `seen` and the generator's seeds."""
    origins = recipe.validation_origins()
    offered = loader.load_validation(recipe.validation) if recipe.validation else loader.load(origins[0])
    unseen = offered.without(seen)
    seeds = filter(None, (loader.seed_of(recipe.data[name]) for name in origins))
    free = unseen.without(set[bytes]().union(*(seed.all_keys() for seed in seeds))).samples
    if trained := len(offered.samples) - len(unseen.samples):
        log.info("Kept out of validation: %d samples that %s was trained on", trained, recipe.model)
    if recipe.validation is None and trained and not free and (run := find_model(recipe.model).run):
        log.info("Validating on the validation set of %s", run)
        return list(read_samples(validation_sets(RunLayout(run).data)[0]))
    if not free:
        cause = f"{recipe.model} was trained on" if trained else "the generator was seeded with"
        raise FormulaKitError(f"{cause} every sample that could be validated on; give another validation set")
    wanted = max(1, round(recipe.holdout * len(offered.samples)))
    if recipe.validation is not None or wanted >= len(free) < len(offered.samples):
        return free
    return split_samples(free, validation=wanted, seed=recipe.seed_of_data).validation


def _normalized(sample: Sample) -> Sample:
    display = sample.style is not None and Style.parse(sample.style).display
    return replace(sample, latex=normalize(sample.latex or "", display=display))


def _unrewarded(recipe: Recipe, training: dict[str, list[Sample]], inputs: Inputs) -> Iterator[Problem]:
    """Name the samples that a GRPO pass would use, but whose label gives no picture to compare answers with."""
    used = {name for settings in recipe.passes if settings.kind == "grpo" for name in recipe.datasets(settings)}
    for name in (name for name in training if name in used):
        faults = [
            Problem(sample.where, f"left out of GRPO: its label doesn't render: {inputs.unrendered[sample.where]}")
            for sample in training[name]
            if sample.where in inputs.unrendered
        ]
        if len(faults) == len(training[name]):
            raise FormulaKitError(f"the dataset {name} has no label that renders ({faults[-1]})")
        yield from faults
