"""What a recipe's passes take in memory and in time, on this machine's device and on common GPUs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from formula_kit.match.matcher import new_network
from formula_kit.model.hardware import pick_device
from formula_kit.model.precision import pick_dtype
from formula_kit.recipe.schema import AnyPass
from formula_kit.rl.grpo.cost import grpo_cost
from formula_kit.rl.grpo.settings import Grpo
from formula_kit.train.cost import DECODING_STEP_SECONDS, Cost, Lengths, NetworkSize, supervised_cost
from formula_kit.train.matcher.settings import Matching
from formula_kit.train.memory import training_memory
from formula_kit.train.settings import Runtime

UTILISATION = 0.35
"""The share of a GPU's peak that the matmuls are taken to reach. A guess, in the usual range for training."""
READ_AT_ONCE = 32
"""The images that validation is taken to decode together."""
METHOD = (
    f"Hours are the counted FLOPs at {UTILISATION:.0%} of the card's peak, plus {1000 * DECODING_STEP_SECONDS:.0f} ms "
    "for each step of decoding.\nThey are for one card, and were not timed: `formula-kit doctor --gpu` measures yours."
)


@dataclass(frozen=True)
class Gpu:
    name: str
    gigabytes: int
    half_teraflops: float
    """Its maker's peak for dense 16-bit matmuls that accumulate in float32."""
    single_teraflops: float
    """For float32, without TF32."""


GPUS = (
    Gpu("T4", 16, 65, 8.1),
    Gpu("RTX 4090", 24, 165, 82.6),
    Gpu("A100", 40, 312, 19.5),
    Gpu("H100 SXM", 80, 989, 67),
)


@dataclass(frozen=True)
class Workload:
    """A pass, with the size of its model and its data."""

    settings: AnyPass
    network: Any
    """It needs no weights."""
    lengths: Lengths
    dataset_size: int
    images_read: int
    """By validation, and by self-training to label them."""

    def step_cost(self, runtime: Runtime, dtype: torch.dtype, memory: int | None) -> Cost:
        if isinstance(self.settings, Grpo):
            return grpo_cost(self.network, self.settings, runtime, self.lengths, dtype=dtype, memory=memory)
        cost = supervised_cost(self.network, self.settings, runtime, self.lengths, dtype=dtype, memory=memory)
        if isinstance(self.settings, Matching):  # It takes less of the rest than tuning the model would.
            with torch.device("meta"):
                matcher = new_network(self.network, cross_attention=self.settings.cross_attention)
            return replace(cost, trainable_parameters=sum(weight.numel() for weight in matcher.parameters()))
        return cost

    def reading_seconds(self, dtype: torch.dtype, flops_a_second: float) -> float:
        size, request, answer = (
            NetworkSize(self.network, self.settings, dtype),
            self.lengths.request,
            self.lengths.answer,
        )
        flops = size.forward_flops("vision", request) + size.forward_flops("projector", request)
        flops += size.forward_flops("llm", request + answer) + size.head_flops(answer)
        steps = math.ceil(self.images_read / READ_AT_ONCE) * self.lengths.longest_answer
        return self.images_read * flops / flops_a_second + steps * DECODING_STEP_SECONDS


@dataclass(frozen=True)
class PassPlan:
    name: str
    trainable_parameters: int
    samples: int
    steps: int
    tokens: int
    memory_bytes: int
    """One process's peak on this machine's device."""
    least_gpu_bytes: int
    """The smallest GPU that runs it."""


@dataclass(frozen=True)
class GpuEstimate:
    gpu: Gpu
    hours: float | None
    """None if a pass doesn't fit in it."""


def plan_pass(workload: Workload, runtime: Runtime) -> PassPlan:
    # A recipe for a rented GPU is planned on a machine that has none.
    device = pick_device(runtime.device if torch.cuda.is_available() else "cpu")
    here = workload.step_cost(runtime, pick_dtype(device, runtime.precision), training_memory(device))
    settings, size = workload.settings, workload.dataset_size
    samples = settings.sample_count(size)
    return PassPlan(
        name=settings.name,
        trainable_parameters=here.trainable_parameters,
        samples=samples,
        steps=settings.step_count(size),
        tokens=round(here.tokens * samples / settings.batch_size),
        memory_bytes=here.memory_bytes,
        least_gpu_bytes=workload.step_cost(runtime, _gpu_dtype(runtime), None).least_memory_bytes,
    )


def estimate_gpus(workloads: Sequence[Workload], runtime: Runtime) -> tuple[GpuEstimate, ...]:
    """See `METHOD`. A smaller card takes more FLOPs, since it recomputes activations in place of keeping them."""
    dtype, estimates = _gpu_dtype(runtime), []
    for gpu in GPUS:
        memory = gpu.gigabytes * 10**9
        rate = UTILISATION * 1e12 * (gpu.single_teraflops if dtype == torch.float32 else gpu.half_teraflops)
        costs = [workload.step_cost(runtime, dtype, memory) for workload in workloads]
        seconds = sum(
            workload.settings.step_count(workload.dataset_size) * cost.seconds(rate)
            + workload.reading_seconds(dtype, rate)
            for workload, cost in zip(workloads, costs, strict=True)
        )
        fits = all(cost.least_memory_bytes <= memory for cost in costs)
        estimates.append(GpuEstimate(gpu, seconds / 3600 if fits else None))
    return tuple(estimates)


def _gpu_dtype(runtime: Runtime) -> torch.dtype:
    """Both 16-bit types cost the same."""
    return torch.float32 if runtime.precision == "float32" else torch.bfloat16
