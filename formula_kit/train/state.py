"""The weights that a pass trains and their optimisers: what must be saved for it to resume."""

from pathlib import Path
from typing import Any

import torch

from formula_kit.files import atomic
from formula_kit.model.parts import part_of
from formula_kit.train.settings import Pass


class TrainingState:
    def __init__(self, network: Any, settings: Pass) -> None:
        self.step = 0
        self.weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self._vision = [weight for name, weight in self.weights.items() if part_of(name) == "vision"]
        self._settings = settings
        # Muon orthogonalises the updates of hidden matrices. Embeddings, the head and vectors stay with AdamW.
        tables = {id(network.get_input_embeddings().weight), id(network.get_output_embeddings().weight)}
        hidden, decayed, vectors = (list[torch.nn.Parameter]() for _ in range(3))
        for weight in self.weights.values():
            if settings.optimizer == "muon" and weight.ndim == 2 and id(weight) not in tables:
                hidden.append(weight)
            else:
                (decayed if weight.ndim > 1 else vectors).append(weight)
        groups = [{"params": decayed, "weight_decay": settings.weight_decay}, {"params": vectors, "weight_decay": 0.0}]
        self.optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)]
        if hidden:
            self.optimizers.append(
                torch.optim.Muon(hidden, weight_decay=settings.weight_decay, adjust_lr_fn="match_rms_adamw")
            )

    def begin_step(self) -> list[torch.nn.Parameter]:
        """The weights that learn in this step."""
        for weight in self._vision:
            weight.requires_grad_(self.step >= self._settings.freeze_vision_steps)
        return [weight for weight in self.weights.values() if weight.requires_grad]

    def update(self, learning_rate: float) -> None:
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate
            optimizer.step()
            optimizer.zero_grad()
        self.step += 1

    def save(self, file: Path) -> None:
        optimizers = [optimizer.state_dict() for optimizer in self.optimizers]
        # Through a Python file, a full disk is an OSError that names the cause.
        with atomic(file) as scratch, scratch.open("wb") as sink:
            try:
                torch.save({"step": self.step, "weights": self.weights, "optimizers": optimizers}, sink)
            except RuntimeError as error:  # It then fails to close its archive, which hides that cause.
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise

    def restore(self, file: Path) -> None:
        saved = torch.load(file, map_location="cpu", weights_only=True)
        self.step = saved["step"]
        with torch.no_grad():
            for name, weight in self.weights.items():
                weight.copy_(saved["weights"][name])
        for optimizer, state in zip(self.optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)
