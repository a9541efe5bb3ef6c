"""Everything that makes a network faster on a CPU only. On any other device, none of it applies."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from formula_kit.model.attention import Kernel, attending_with, fused_attention, registered
from formula_kit.parallel import core_count

# oneDNN spends a millisecond on preparing each new shape, which fewer multiplications than this don't earn back.
_LARGE_MATMUL = 3 * 10**7
_LONG = 1100  # Tokens. Beyond this, the scores that the backward pass keeps would take gigabytes.
_CACHED = 2**23  # More scores than this leave the CPU's cache, so they are made a head at a time.
_UNMASKED_TOWERS = {"internvl": "vision_tower", "idefics3": "vision_model"}  # Their tiles are stretched, never padded.
_BANDED = 256  # Tokens. From here on, skipping a third of the causal scores repays the extra calls.


def loader_threads(device: torch.device, processes: int) -> int:
    """The threads that prepare batches ahead. A CPU gets none, since its cores are busy with the network."""
    return 0 if device.type == "cpu" else max(1, core_count() // processes)


def attention_kernel(device: torch.device, dtype: torch.dtype) -> Kernel:
    """In bfloat16 on a CPU, PyTorch's fused kernel takes two to three times as long as plain matmuls."""
    return matmul_attention if device.type == "cpu" and dtype == torch.bfloat16 else fused_attention


def slow_vision_tower(network: Any, dtype: torch.dtype) -> Any:
    """The network's vision tower, if `matmul_attention` suits it and is faster than its own. Otherwise None."""
    name = _UNMASKED_TOWERS.get(network.config.model_type)
    return (
        getattr(network.base_model, name)
        if name and attention_kernel(network.device, dtype) is matmul_attention
        else None
    )


def matmul_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, causal: bool, scaling: float, dropout: float
) -> Tensor:
    if key.shape[2] > _LONG or dropout:
        return fused_attention(query, key, value, mask, causal=causal, scaling=scaling, dropout=dropout)
    # The heads that share a key go through one matmul: rows × key heads × sharing × tokens × width.
    parts = (query * scaling).unflatten(1, (key.shape[1], -1)), key, value
    length = key.shape[2]
    if causal:
        mask = torch.full((1, 1, length, length), -torch.inf, dtype=value.dtype, device=value.device).triu(1)
    banded = causal and not torch.compiler.is_compiling() and length >= _BANDED
    attend = partial(_in_bands if banded else _at_once, mask=mask)
    if query.shape[:3].numel() * length <= _CACHED:
        return attend(*parts)
    return torch.cat([attend(*head) for head in zip(*(part.split(1, 1) for part in parts), strict=True)], 2)


def _at_once(query: Tensor, key: Tensor, value: Tensor, mask: Any) -> Tensor:
    layout = query.shape[2:4]
    scores = query.flatten(2, 3) @ key.mT
    if mask is not None:
        scores.add_(mask.repeat(1, 1, layout[0], 1))
    return (scores.softmax(-1) @ value).unflatten(2, layout).flatten(1, 2).transpose(1, 2)


def _in_bands(query: Tensor, key: Tensor, value: Tensor, mask: Any) -> Tensor:
    """Each third of the queries meets only the keys up to its own end."""
    bands, end = [], 0
    for band in query.chunk(3, 3):
        start, end = end, end + band.shape[3]
        bands.append(_at_once(band, key[:, :, :end], value[:, :, :end], mask[:, :, start:end, :end]))
    return torch.cat(bands, 1)


def use_onednn(network: Any, dtype: torch.dtype) -> list[Any]:
    """Send the linear layers' float32 matmuls to oneDNN, where that is faster. Returns the layers that it changed."""
    if network.device.type != "cpu" or dtype != torch.float32 or not _mkl_is_held_back():
        return []
    layers = [layer for layer in network.modules() if type(layer) is torch.nn.Linear and "forward" not in vars(layer)]
    for layer in layers:
        vars(layer)["forward"] = partial(onednn_linear, weight=layer.weight, bias=layer.bias)
    return layers


@contextmanager
def reading_fast(network: Any) -> Iterator[None]:
    """The fastest matmuls and vision attention for a while, on a network that belongs to the caller."""
    with ExitStack() as undo:
        if not torch.is_autocast_enabled("cpu"):  # oneDNN's operator ignores it.
            for layer in use_onednn(network, network.dtype):
                undo.callback(delattr, layer, "forward")
        if (tower := slow_vision_tower(network, network.dtype)) is not None:
            undo.enter_context(attending_with(tower, registered(matmul_attention)))
        yield


@cache
def _mkl_is_held_back() -> bool:
    """PyTorch multiplies float32 with MKL, which on AMD's CPUs with AVX-512 is half as fast as oneDNN."""
    info = Path("/proc/cpuinfo")
    wide = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and info.exists() and "AuthenticAMD" in info.read_text(encoding="utf-8")


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if inputs.numel() * len(weight) < _LARGE_MATMUL:
        return torch.nn.functional.linear(inputs, weight, bias)
    return _OneDnnLinear.apply(inputs, weight, bias)


class _OneDnnLinear(torch.autograd.Function):
    """Gives a gradient to the operator that PyTorch's compiler emits for a linear layer."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs if weight.requires_grad else None, weight)
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        for_inputs, for_weight, for_bias = context.needs_input_grad
        rows = gradient.flatten(0, -2)
        return (
            onednn_linear(gradient, weight.T) if for_inputs else None,
            onednn_linear(rows.T, inputs.flatten(0, -2).T) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )
