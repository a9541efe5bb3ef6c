"""What a pass does, and how the machine runs it. Needs no PyTorch."""

import math
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from formula_kit.augment import Degradation
from formula_kit.model.shape import Part, Precision
from formula_kit.settings import Name, Settings, refuse_unknown_keys

MAX_TILE = 4096
Share = Annotated[float, Field(ge=0, le=1)]
DEGRADATION_KEYS = BeforeValidator(lambda given: refuse_unknown_keys(given, [key.name for key in fields(Degradation)]))


class Tuning(Settings):
    """What every kind of pass has."""

    name: Name
    parts: Annotated[tuple[Part, ...], Field(min_length=1)] = ("llm", "projector")
    method: Literal["lora", "full"] = "lora"
    rank: PositiveInt = 32
    alpha: PositiveFloat = 64
    learning_rate: PositiveFloat = 1e-4
    data: tuple[Name, ...] = ()
    """The recipe's datasets to use; all of them if empty. One that is named twice is seen twice as often."""
    degrade: Annotated[Degradation | bool, DEGRADATION_KEYS] = True
    """Whether the recipe's degradation applies, or one of the pass's own."""
    tile: Annotated[int, Field(gt=0, le=MAX_TILE)] | None = None
    """A tile's side in pixels, from this pass on."""
    max_tiles: PositiveInt | None = None
    """The tile budget, from this pass on."""
    keep: bool = True
    """Whether a pass that is tuned in full keeps its checkpoint, once it is neither the best nor the latest."""


class Pass(Tuning):
    """A supervised pass."""

    kind: Literal["supervised"] = "supervised"
    epochs: PositiveFloat = 1
    steps: PositiveInt | None = None
    """Replaces `epochs`."""
    batch_size: PositiveInt = 16
    """Samples a step, over all processes."""
    sort_window: PositiveInt = 16
    """This many batches are drawn together and regrouped by length, so that little is spent on padding."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    warmup: Share = 0.05
    decay: Share = 1
    """The last share of the steps, over which the learning rate falls to zero."""
    schedule: Literal["cosine", "linear"] = "cosine"
    weight_decay: NonNegativeFloat = 0.01
    max_grad_norm: PositiveFloat = 1
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0
    freeze_vision_steps: NonNegativeInt = 0
    scheduled_sampling: Share = 0
    """The share of answer tokens that, by the last step, are fed as the model predicted them."""

    def sample_count(self, dataset_size: int) -> int:
        return self.steps * self.batch_size if self.steps else math.ceil(self.epochs * dataset_size)

    def step_count(self, dataset_size: int) -> int:
        return math.ceil(self.sample_count(dataset_size) / self.batch_size)

    def rate_at(self, step: int, steps: int) -> float:
        """The learning rate of a step, counted from 0."""
        rise = min(1.0, (step + 1) / max(1.0, self.warmup * steps))
        left = min(1.0, (steps - step) / max(1.0, self.decay * steps))
        fall = left if self.schedule == "linear" else (1 - math.cos(math.pi * left)) / 2
        return self.learning_rate * rise * fall


def kind_of(settings: Any) -> Any:
    """The `kind` of a pass, before or after it is validated."""
    return settings.get("kind", "supervised") if isinstance(settings, dict) else getattr(settings, "kind", "supervised")


class Runtime(Settings):
    """These change speed and memory, not what is learnt, so a run may resume with other values."""

    device: str | None = None
    precision: Precision = "auto"
    micro_batch_tokens: PositiveInt | Literal["auto"] = "auto"
    """A batch is split into micro-batches of at most this many tokens. `auto` takes it from the device's memory."""
    gradient_checkpointing: bool | Literal["auto"] = "auto"
    """`auto` turns it on where the longest sample wouldn't fit without."""
    compile: bool = False
    """Compile each transformer layer. It pays for itself after a few minutes, and needs a C++ compiler."""
    feature_cache_mb: NonNegativeInt = 4000
    """Main memory for the frozen vision tower's output, in a pass that sees undegraded images more than once."""
    swift: Path | None = None
    """ms-swift's program, for `backend: swift`. Defaults to the one that `make swift` installs."""
    save_seconds: NonNegativeFloat = 120
    trackers: tuple[Literal["tensorboard", "swanlab"], ...] = ()
