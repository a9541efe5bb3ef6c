"""The processes that torchrun or accelerate started, or this one alone."""

import atexit
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from formula_kit.errors import FormulaKitError
from formula_kit.model.hardware import pick_device
from formula_kit.parallel import batched


@dataclass(frozen=True)
class Cluster:
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls) -> "Cluster":
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return cls()
        if not distributed.is_initialized():
            if torch.cuda.is_available():
                torch.cuda.set_device(pick_device())
            # The others wait while the leader generates data.
            backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
            distributed.init_process_group(backend, timeout=timedelta(hours=12))
            # Its threads would otherwise outlive the interpreter, and can abort a run that has succeeded.
            atexit.register(lambda: distributed.destroy_process_group() if distributed.is_initialized() else None)
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def once[T](self, work: Callable[[], T]) -> T:
        """Let the leader do `work`, and give every process its result or its refusal."""
        if self.size == 1:
            return work()
        shared: list[Any] = [None]
        if self.leads:
            try:
                shared[0] = work()
            except FormulaKitError as error:
                shared[0] = error
        distributed.broadcast_object_list(shared)
        if isinstance(shared[0], FormulaKitError):
            raise shared[0]
        return shared[0]

    def gather[T](self, own: T) -> list[T]:
        """Every process's value, by rank."""
        values = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, own)
        return values

    def total(self, value: float) -> float:
        if self.size == 1:
            return value
        values = torch.tensor(value, dtype=torch.float64)
        distributed.all_reduce(values)
        return float(values)

    def add_gradients(self, parameters: Sequence[torch.nn.Parameter]) -> None:
        """Sum the gradients over the processes. Unlike with DDP, each may run its own number of micro-batches."""
        if self.size == 1:
            return
        # A message costs more than an adapter's few numbers do, so many gradients travel together.
        for group in batched(parameters, 64):
            flat = torch.cat([(torch.zeros_like(one) if one.grad is None else one.grad).flatten() for one in group])
            distributed.all_reduce(flat)
            for parameter, total in zip(group, flat.split([one.numel() for one in group]), strict=True):
                parameter.grad = total.view_as(parameter)
