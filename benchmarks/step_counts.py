"""Count what can't be timed without a GPU: one micro-batch's arithmetic, casts and peak bytes at the full shape.

The real training code runs on fake tensors, which have shapes but no data, with 13 tiles an image and in bfloat16. The
kernels are the CPU's, so a GPU's figures will differ a little. Beside each count stands the dry run's estimate.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from peft.helpers import disable_input_dtype_casting
from PIL import Image
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.tables import header, row
from formula_kit.dataset import Sample
from formula_kit.doctor.rehearsal import FULL_SHAPE, RECIPE
from formula_kit.model.model import WIDE_IMAGE, Model
from formula_kit.model.precision import autocast
from formula_kit.model.scratch import create_model, fit_tokenizer
from formula_kit.model.shape import Shape
from formula_kit.recipe import load_recipe
from formula_kit.rl.grpo.cost import grpo_footprint
from formula_kit.rl.grpo.selection import Prompt
from formula_kit.rl.grpo.settings import Grpo
from formula_kit.rl.grpo.tree import score_answers
from formula_kit.train.batches import collate
from formula_kit.train.cost import PROCESS_BYTES, Lengths, NetworkSize, supervised_cost
from formula_kit.train.draws import Example
from formula_kit.train.forward import image_features
from formula_kit.train.job import Job
from formula_kit.train.log import RunLog
from formula_kit.train.loss import answer_loss
from formula_kit.train.memory import MemoryPlan
from formula_kit.train.network import make_trainable, prepare_network
from formula_kit.train.settings import Pass, Runtime

CPU, META, DTYPE = torch.device("cpu"), torch.device("meta"), torch.bfloat16
LABEL_TOKENS = 512


class Counter(TorchDispatchMode):
    """The operations of matmuls and of attention, the bytes that casts write, and the most bytes alive at once."""

    def __init__(self) -> None:
        super().__init__()
        self.flops = self.cast_bytes = self.peak_bytes = self._alive = 0
        self._storages: set[int] = set()

    def hold(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._storages:
            self._storages.add(id(storage))
            weakref.finalize(storage, self._release, id(storage), storage.nbytes())
            self._alive += storage.nbytes()
            self.peak_bytes = max(self.peak_bytes, self._alive)

    def _release(self, key: int, size: int) -> None:
        self._storages.remove(key)
        self._alive -= size

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result, name = operator(*args, **kwargs or {}), operator.overloadpacket.__name__
        if name in ("mm", "addmm", "bmm"):
            self.flops += 2 * result.numel() * args[-1].shape[-2]
        elif name.startswith("_scaled_dot_product"):
            backward = name.endswith("backward")
            query, key = args[backward], args[backward + 1]
            causal = any(argument is True for argument in args)
            self.flops += (10 if backward else 4) * query.numel() * key.shape[2] // (1 + causal)
        elif name == "_to_copy" and result.dtype != args[0].dtype:
            self.cast_bytes += result.nbytes
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                self.hold(tensor)
        return result


@dataclass(frozen=True)
class Count:
    flops: int
    cast_bytes: int
    peak_bytes: int
    """With the weights, the optimiser's moments and GRPO's merged copy."""
    estimated_bytes: int
    estimated_flops: float | None = None


def count_step(settings: Pass | Grpo, *, checkpointing: bool, shape: Shape = FULL_SHAPE) -> Count:
    """One sample with a long label, or one GRPO group whose answers all differ and all run to their limit."""
    with META:
        model = create_model(shape, fit_tokenizer(["x"], 0))
    answer, request = [9] * LABEL_TOKENS, model.request_length(WIDE_IMAGE)
    example = Example(0, Sample("one"), Image.new("RGB", WIDE_IMAGE), answer, request + len(answer))
    batch = collate(model, [example]).rounded(DTYPE)
    runtime = Runtime(device="cpu", precision="bfloat16", gradient_checkpointing=checkpointing)
    if isinstance(settings, Pass):
        one, lengths = settings.model_copy(update={"batch_size": 1}), Lengths(*[request, len(answer)] * 2)
        cost = supervised_cost(model.network, one, runtime, lengths, dtype=DTYPE)
        counts = _count(model, settings, checkpointing, autocast(CPU, DTYPE)(lambda: answer_loss(model, batch)))
        return Count(*counts, cost.memory_bytes - PROCESS_BYTES, cost.flops)

    one = settings.model_copy(update={"batch_size": 1, "candidates": 1})
    footprint = grpo_footprint(model.network, one, DTYPE, request, len(answer))
    runtime = runtime.model_copy(update={"micro_batch_tokens": footprint.row_tokens})
    plan = MemoryPlan(Job("", Path(), Path(), [], RunLog(Path()), runtime=runtime), one, footprint)
    merged_bytes = (4 + DTYPE.itemsize) * NetworkSize(model.network, one, DTYPE).changed

    def loss() -> torch.Tensor:
        with torch.no_grad(), autocast(CPU, DTYPE):
            features = image_features(model.network, batch.pictures)
        prompt = Prompt(example, batch.requests[0], features.projected, features.unprojected, {})
        answers = [(prompt, (10 + number,) * settings.max_new_tokens) for number in range(settings.group_size)]
        return score_answers(model.network, answers, one, plan, DTYPE)[0].sum()

    flops, casts, peak = _count(model, settings.optimisation(), checkpointing, loss)
    return Count(flops, casts, peak + merged_bytes, footprint.peak(footprint.row_tokens, checkpointing) - PROCESS_BYTES)


def _count(model: Model, settings: Pass, checkpointing: bool, loss: Callable[[], torch.Tensor]) -> tuple[int, int, int]:
    network, counter = model.network, Counter()
    with META:
        make_trainable(network, settings)
    prepare_network(network, META, DTYPE, checkpointing=checkpointing)
    with FakeTensorMode(allow_non_fake_inputs=True):  # Autocast and fused attention don't know the meta device.
        for module in network.modules():
            for name, weight in list(module.named_parameters(recurse=False)):
                setattr(
                    module,
                    name,
                    torch.nn.Parameter(torch.empty(weight.shape, dtype=weight.dtype), weight.requires_grad),
                )
                counter.hold(getattr(module, name))
            for name, buffer in list(module.named_buffers(recurse=False)):
                setattr(module, name, torch.empty(buffer.shape, dtype=buffer.dtype))
        with disable_input_dtype_casting(network), counter:
            loss().backward()
    moments = 2 * sum(weight.nbytes for weight in network.parameters() if weight.requires_grad)
    return counter.flops, counter.cast_bytes, counter.peak_bytes + moments


def main() -> None:
    header("Pass", "Checkpointing", "TFLOP", "Estimate", "GB cast", "Peak GB", "Estimate", words=2)
    for settings in load_recipe(RECIPE).passes:
        for checkpointing in (True, False) if settings.name in ("llm", "vision") else (True,):
            count = count_step(settings, checkpointing=checkpointing)
            flops = [f"{value / 1e12:.1f}" if value else "" for value in (count.flops, count.estimated_flops)]
            sizes = [f"{value / 1e9:.1f}" for value in (count.cast_bytes, count.peak_bytes, count.estimated_bytes)]
            row(settings.name, "on" if checkpointing else "off", *flops, *sizes)


if __name__ == "__main__":
    main()
