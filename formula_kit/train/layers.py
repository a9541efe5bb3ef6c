"""Cheaper ways to the same gradients, put in place of the stock linear layers for the length of a pass."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft.tuners.lora import Linear as AdaptedLinear
from torch import Tensor

Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]
"""`x Wᵀ + b`."""
# oneDNN spends a millisecond on preparing each new shape, which fewer multiplications than this don't earn back.
_LARGE_PRODUCT = 3 * 10**7


def streamline(network: Any, dtype: torch.dtype, *, compiled: bool) -> None:
    """Prepare a network to compute in `dtype`. Its frozen weights may be rounded, so it must not be saved after."""
    onednn = not compiled and dtype == torch.float32 and network.device.type == "cpu" and _mkl_is_held_back()
    product: Product = onednn_product if onednn else torch.nn.functional.linear
    table = network.get_input_embeddings().weight
    for layer in network.modules():
        if isinstance(layer, AdaptedLinear):
            # In bfloat16, the sum of a weight and its adapter would lose a small adapter.
            folds = dtype == torch.float32 and _is_cheaper_folded(layer)
            layer.forward = partial(_folded, layer, product) if folds else partial(_factored, layer, dtype, onednn)
        elif type(layer) is torch.nn.Linear:
            if not layer.weight.requires_grad and layer.weight is not table:
                # Autocast would make this copy in every call, and keep it for the backward pass.
                layer.weight.data = layer.weight.data.to(dtype)
            if onednn:
                layer.forward = partial(onednn_product, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]


def _factored(layer: Any, dtype: torch.dtype, onednn: bool, inputs: Tensor) -> Tensor:
    """`x Wᵀ + s (x Aᵀ) Bᵀ`, added in place, where peft makes three more tensors of the output's size."""
    [name] = layer.active_adapters
    rows = inputs.flatten(0, -2).to(dtype)
    narrow = layer.lora_A[name](layer.lora_dropout[name](rows)) * layer.scaling[name]  # rows × rank
    widen = layer.lora_B[name].weight.to(dtype)
    if onednn:
        total = layer.base_layer(rows).addmm_(narrow, widen.T)
    else:
        # Recomputation stops at the last tensor that the backward pass needs. With the wide product last, a
        # checkpointed layer never repeats its final one.
        total = torch.nn.functional.linear(narrow, widen, layer.bias).addmm_(rows, layer.weight.T)
    return total.unflatten(0, inputs.shape[:-1])


def _folded(layer: Any, product: Product, inputs: Tensor) -> Tensor:
    """`x (W + s B A)ᵀ`."""
    [name] = layer.active_adapters
    weight = torch.addmm(layer.weight, layer.lora_B[name].weight, layer.lora_A[name].weight, alpha=layer.scaling[name])
    return product(inputs, weight, layer.bias)


def _is_cheaper_folded(layer: Any) -> bool:
    """Folding costs one more product of the weight's size, and saves six narrow ones that run at half the speed."""
    [name] = layer.active_adapters
    narrow = layer.r[name] * (layer.in_features + layer.out_features)
    return isinstance(layer.lora_dropout[name], torch.nn.Identity) and layer.weight.numel() < 6 * narrow


def _mkl_is_held_back() -> bool:
    """PyTorch multiplies float32 with MKL, which on AMD's processors with AVX-512 is half as fast as oneDNN."""
    info = Path("/proc/cpuinfo")
    wide = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and info.exists() and "AuthenticAMD" in info.read_text(encoding="utf-8")


def onednn_product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if inputs.numel() * len(weight) < _LARGE_PRODUCT:
        return torch.nn.functional.linear(inputs, weight, bias)
    return _OneDnnProduct.apply(inputs, weight, bias)


class _OneDnnProduct(torch.autograd.Function):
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
            onednn_product(gradient, weight.T) if for_inputs else None,
            onednn_product(rows.T, inputs.flatten(0, -2).T) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )
