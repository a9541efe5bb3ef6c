"""What a recipe may say."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    Tag,
    model_validator,
)

from formula_kit.augment import Degradation
from formula_kit.errors import FormulaKitError
from formula_kit.model.checkpoint import Spelling
from formula_kit.model.shape import Shape
from formula_kit.render.style import Style
from formula_kit.rl.grpo.settings import Grpo
from formula_kit.rl.self_training.settings import SelfTraining
from formula_kit.settings import Name, Settings
from formula_kit.train.matcher.settings import Matching
from formula_kit.train.settings import DEGRADATION_KEYS, Pass, Runtime, Share, kind_of
from formula_kit.train.swift.options import refuse_unsupported

BASE = "base"
"""The stage before the first pass."""
SCRATCH = "scratch"
"""The `model` that is built from the recipe's `shape`."""
VALIDATION = "validation"
KINDS = ("supervised", "grpo", "self-training", "matcher")
AnyPass = Annotated[
    Annotated[Pass, Tag("supervised")]
    | Annotated[Grpo, Tag("grpo")]
    | Annotated[SelfTraining, Tag("self-training")]
    | Annotated[Matching, Tag("matcher")],
    Discriminator(kind_of, custom_error_type="kind", custom_error_message=f"kind must be one of {', '.join(KINDS)}"),
]


def _known_style(name: str) -> str:
    return name if name == "varied" else str(Style.parse(name))


class Tiling(NamedTuple):
    """How a pass cuts images. Each is None while it is as at the run's start."""

    side: int | None = None
    budget: int | None = None


class Generate(Settings):
    """Synthetic formulas, with their images."""

    count: PositiveInt
    like: Name | Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The name of an earlier dataset, or a list of formulas. Without it, the built-in seed."""
    min_symbols: PositiveInt | None = None
    max_symbols: PositiveInt | None = None
    floor: Share | None = None
    focus: dict[str, NonNegativeFloat] | None = None
    style: Annotated[str, AfterValidator(_known_style)] | None = None
    """`competition`, `paper`, any other style, or `varied`."""
    table: Share | None = None


class DataSource(Settings):
    """A dataset: the user's own, or a generated one."""

    path: Path | None = None
    generate: Generate | None = None
    unlabelled: bool = False
    """Only its images are used, and only by self-training."""

    @property
    def like_dataset(self) -> str | None:
        """The name of the dataset that this one is generated like."""
        return self.generate.like if self.generate and isinstance(self.generate.like, str) else None

    @model_validator(mode="after")
    def _has_one_origin(self) -> "DataSource":
        if (self.path is None) == (self.generate is None):
            raise ValueError("give either path or generate")
        return self


class Recipe(Settings):
    format: Literal[1] = 1
    model: str = "nano"
    """Any name that `find_model` knows, or `scratch`."""
    shape: Shape | None = None
    prompt: str | None = None
    """Defaults to the one that was saved with the model."""
    spelling: Spelling | None = None
    """Of the answers that it learns. Defaults to the model's own."""
    max_tiles: PositiveInt | Literal["auto"] | None = None
    """`auto` is the least budget that shrinks none of the data's images."""
    max_length: PositiveInt = 4096
    """A sample with more tokens than this, image included, is reported and left out."""
    seed: NonNegativeInt = 0
    data_seed: NonNegativeInt | None = None
    """Replaces `seed` for the generated data and the split, so that runs with other seeds share a validation set."""
    data: Annotated[dict[Name, DataSource], Field(min_length=1)]
    validation: DataSource | None = None
    """Without it, `holdout` of the first dataset."""
    holdout: Annotated[float, Field(gt=0, lt=1)] = 0.1
    audit: bool = True
    """Whether to leave out the samples whose label is certainly wrong, or doesn't compile."""
    normalize: bool = True
    degradation: Annotated[Degradation | None, DEGRADATION_KEYS] = Degradation()
    passes: Annotated[tuple[AnyPass, ...], Field(min_length=1)]
    backend: Literal["native", "swift"] = "native"
    """What runs the supervised passes."""
    runtime: Runtime = Runtime()

    @property
    def seed_of_data(self) -> int:
        return self.seed if self.data_seed is None else self.data_seed

    @property
    def has_local_model(self) -> bool:
        """Whether the model's name holds a path of this machine."""
        return any(Path(part).is_absolute() for part in self.model.split("+"))

    def stage_names(self) -> list[str]:
        return [BASE, *(settings.name for settings in self.passes)]

    def paths(self) -> dict[str, Path]:
        """The user's own datasets, by their dotted keys."""
        sources = {f"data.{name}": source for name, source in self.data.items()} | {VALIDATION: self.validation}
        return {key: source.path for key, source in sources.items() if source and source.path}

    def datasets(self, settings: AnyPass) -> list[str]:
        """The names of the labelled datasets that a pass uses."""
        return [name for name in settings.data or self.data if not self.data[name].unlabelled]

    def images_of(self, settings: AnyPass) -> list[str]:
        """The names of the unlabelled datasets that a pass uses. Only self-training has any."""
        names = settings.data or self.data if isinstance(settings, SelfTraining) else ()
        return [name for name in names if self.data[name].unlabelled]

    def validation_origins(self) -> list[str]:
        """The datasets that the validation set is made from, the earliest first."""
        if self.validation is None:
            return [next(name for name, source in self.data.items() if not source.unlabelled)]
        origins, name = list[str](), self.validation.like_dataset
        while name is not None:
            origins.insert(0, name)
            name = self.data[name].like_dataset
        return origins

    def tilings(self) -> list[Tiling]:
        """Each pass's."""
        tilings = [Tiling()]
        for settings in self.passes:
            tilings.append(Tiling(settings.tile or tilings[-1].side, settings.max_tiles or tilings[-1].budget))
        return tilings[1:]

    def degradation_of(self, settings: AnyPass) -> Degradation | None:
        return settings.degrade if isinstance(settings.degrade, Degradation) else self.degradation

    @model_validator(mode="after")
    def _check_references(self) -> "Recipe":
        if self.shape is not None and self.model != SCRATCH:
            raise ValueError(f"shape needs `model: {SCRATCH}`")
        names = [BASE, *(settings.name.casefold() for settings in self.passes)]
        if len(set(names)) < len(names):
            raise ValueError(f"each pass needs a name of its own, other than {BASE!r}")
        known: list[str] = []
        for name, source in [*self.data.items(), ("validation", self.validation)]:
            if source and source.like_dataset:
                _require_dataset(source.like_dataset, known, f"{name} is generated like")
            known.append(name)
        for settings in self.passes:
            for name in settings.data:
                _require_dataset(name, list(self.data), f"the pass {settings.name} uses")
            if settings.tile and settings.kind != "supervised":
                raise ValueError(
                    f"the pass {settings.name} learns from the model's answers, so set tile in an earlier one"
                )
        return self

    @model_validator(mode="after")
    def _check_labels(self) -> "Recipe":
        labelled = [name for name, source in self.data.items() if not source.unlabelled]
        if self.validation.unlabelled if self.validation else not labelled:
            raise ValueError("validation needs a dataset with labels")
        for source in (*self.data.values(), self.validation):
            if source and (like := source.like_dataset) and like not in labelled:
                raise ValueError(f"nothing can be generated like {like!r}, which is unlabelled")
        for settings in self.passes:
            images = [name for name in settings.data or self.data if self.data[name].unlabelled]
            if isinstance(settings, SelfTraining):
                if not images:
                    raise ValueError(f"the pass {settings.name} needs a dataset with `unlabelled: true`")
            elif images and (settings.data or not labelled):
                raise ValueError(f"the pass {settings.name} needs labels, and {images[0]!r} is unlabelled")
        return self

    @model_validator(mode="after")
    def _check_backend(self) -> "Recipe":
        for settings in self.passes:
            if self.backend == "swift" and isinstance(settings, Pass) and not isinstance(settings, Matching):
                refuse_unsupported(settings, self.runtime)
        return self


def _require_dataset(name: str, known: list[str], use: str) -> None:
    if name not in known:
        raise FormulaKitError(f"{use} {name!r}, which is not one of the datasets above it ({', '.join(known)})")
