"""Muon, with the matrices of one shape orthogonalised together."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor


class Muon(torch.optim.Muon):
    """PyTorch's update and state, with the rate scaled so that AdamW's suits it.

    PyTorch takes one matrix at a time, which keeps a GPU waiting for launches. It also always multiplies in bfloat16,
    which is several times slower than float32 on a CPU without instructions for it. Here `dtype` decides.
    """

    def __init__(self, weights: list[torch.nn.Parameter], weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(weights, weight_decay=weight_decay, adjust_lr_fn="match_rms_adamw")
        self._dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._move(weights, group)

    def _move(self, weights: list[Any], group: dict[str, Any]) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        gradients, momenta = [w.grad for w in weights], [self.state[w]["momentum_buffer"] for w in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
        ahead = torch.stack(torch._foreach_lerp(gradients, momenta, group["momentum"]))  # Nesterov's.
        updates = _orthogonalised(ahead.to(self._dtype), group).to(ahead.dtype).contiguous()
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(weights, updates.unbind(), alpha=-0.2 * math.sqrt(max(ahead.shape[1:])) * group["lr"])


def _orthogonalised(matrices: Tensor, group: dict[str, Any]) -> Tensor:
    """Newton-Schulz steps, which take every singular value to about 1."""
    if matrices.shape[1] > matrices.shape[2]:  # The Gram matrix of the shorter side is cheaper.
        return _orthogonalised(matrices.mT, group).mT
    linear, cubic, quintic = group["ns_coefficients"]
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices
