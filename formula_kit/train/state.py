"""The weights that a pass trains, their gradients and their optimisers: what must be saved for it to resume."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch

from formula_kit.files import atomic
from formula_kit.model.parts import part_of
from formula_kit.model.precision import LossScale
from formula_kit.train.job import Job, derive_seed, refuse_divergence
from formula_kit.train.muon import Muon
from formula_kit.train.settings import Pass

STATE_FILE = "state.pt"


class TrainingState:
    """It starts where `job.scratch` says that the pass stopped, and makes the run's log end there."""

    def __init__(self, network: Any, job: Job, settings: Pass) -> None:
        self._job, self._settings = job, settings
        self.step, self.steps = 0, settings.step_count(len(job.samples))
        self.weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self._vision = [weight for name, weight in self.weights.items() if part_of(name) == "vision"]
        tables = [network.get_input_embeddings().weight, network.get_output_embeddings().weight]
        self.optimizers = new_optimizers(list(self.weights.values()), tables, settings, job.dtype)
        self._scale, self._saved_at = LossScale(job.dtype), time.monotonic()
        if (job.scratch / STATE_FILE).exists():
            self._restore()
        job.cluster.once(lambda: job.log.rewind(settings.name, self.step))

    def find_gradients(self, accumulate: Callable[[float], torch.Tensor]) -> dict[str, float]:
        """Sum the step's gradients over the processes, clip them, and set its rate. Returns its row of the log.

        `accumulate` backpropagates this process's part of the loss times a factor, and returns that part unscaled. It
        is called again, with the same RNG state, if float16 overflows. The host waits for the device once a call.
        """
        job, settings = self._job, self._settings
        for weight in self._vision:
            weight.requires_grad_(self.step >= settings.freeze_vision_steps)
        learning = [weight for weight in self.weights.values() if weight.requires_grad]
        while True:
            torch.manual_seed(derive_seed(job.seed, settings.name, self.step, job.cluster.rank))
            own_loss = accumulate(self._scale.factor)
            job.cluster.add_gradients(learning)
            self._scale.unscale(learning)
            clipped = torch.nn.utils.clip_grad_norm_(learning, settings.max_grad_norm) if learning else 0 * own_loss
            loss, norm = torch.stack([own_loss, clipped]).tolist()
            loss = job.cluster.total(loss)
            if math.isfinite(norm) or not math.isfinite(loss) or not self._scale.lower():
                break
            self._clear_gradients()
        refuse_divergence(job, settings.name, self.step + 1, loss, norm)
        rate = settings.rate_at(self.step, self.steps)
        set_rate(self.optimizers, rate)
        return {"loss": loss, "learning_rate": rate, "grad_norm": norm}

    def update(self) -> None:
        """Move the weights, and count the step."""
        for optimizer in self.optimizers:
            optimizer.step()
        self._clear_gradients()
        self.count_step()

    def count_step(self) -> None:
        self.step += 1
        self._scale.after_step(self.step)

    def _clear_gradients(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad()

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at < self._job.runtime.save_seconds:
            return
        optimizers = [optimizer.state_dict() for optimizer in self.optimizers]
        state = {"step": self.step, "weights": self.weights, "optimizers": optimizers, "loss_scale": self._scale.factor}
        # Through a Python file, a full disk is an OSError that names the cause.
        with atomic(self._job.scratch / STATE_FILE) as scratch, scratch.open("wb") as sink:
            try:
                torch.save(state, sink)
            except RuntimeError as error:  # It then fails to close its archive, which hides that cause.
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise
        self._saved_at = time.monotonic()

    def _restore(self) -> None:
        saved = torch.load(self._job.scratch / STATE_FILE, map_location="cpu", weights_only=True)
        self.step = saved["step"]
        self._scale.restore(saved.get("loss_scale", 1))
        with torch.no_grad():
            for name, weight in self.weights.items():
                weight.copy_(saved["weights"][name])
        for optimizer, state in zip(self.optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)


def set_rate(optimizers: Iterable[torch.optim.Optimizer], rate: float) -> None:
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = rate


def new_optimizers(
    weights: list[torch.nn.Parameter], tables: list[torch.Tensor], settings: Pass, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    """Muon orthogonalises the updates of hidden matrices. Vectors and `tables`, the embeddings and head, use AdamW."""
    hidden, decayed, vectors = (list[torch.nn.Parameter]() for _ in range(3))
    for weight in weights:
        if settings.optimizer == "muon" and weight.ndim == 2 and all(weight is not table for table in tables):
            hidden.append(weight)
        else:
            (decayed if weight.ndim > 1 else vectors).append(weight)
    groups = [{"params": decayed, "weight_decay": settings.weight_decay}, {"params": vectors, "weight_decay": 0.0}]
    optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)]
    if hidden:
        optimizers.append(Muon(hidden, settings.weight_decay, dtype))
    return optimizers
