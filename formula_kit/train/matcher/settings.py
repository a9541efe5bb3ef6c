"""What a matcher's pass may say. Needs no PyTorch."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from formula_kit.train.settings import Pass, Share

# What only a pass that changes the model has.
_FOREIGN = (
    "parts",
    "method",
    "rank",
    "alpha",
    "dropout",
    "freeze_vision_steps",
    "scheduled_sampling",
    "sort_window",
    "max_tiles",
)


class Matching(Pass):
    """A pass that leaves the model as it is, and trains a matcher to keep beside it."""

    kind: Literal["matcher"] = "matcher"  # type: ignore[assignment]
    epochs: PositiveFloat = 2
    batch_size: PositiveInt = 64
    optimizer: Literal["adamw", "muon"] = "muon"
    learning_rate: PositiveFloat = 4e-3
    weight_decay: NonNegativeFloat = 0.05
    near_misses: PositiveInt = 2
    """Edited labels for each image."""
    answered: Share = 0.2
    """The share of the images to which the model's own best answers are added, right or wrong."""
    contrastive: NonNegativeFloat = 1
    """The weight of InfoNCE, between a batch's images and its labels."""
    ranking: NonNegativeFloat = 1
    """The weight of the loss for scoring a wrong formula above the label."""
    cross_attention: bool = True

    @model_validator(mode="after")
    def _changes_no_model(self) -> "Matching":
        if given := [key for key in _FOREIGN if getattr(self, key) != Pass.model_fields[key].default]:
            raise ValueError(f"a matcher's pass leaves the model as it is, so it takes no {given[0]}")
        return self
