"""The attention of a network that is being trained: causal without a mask, and then over a tree of answers.

transformers inspects the positions to choose a mask, which makes the host wait for the GPU. It builds none for an
implementation that registers none, and hands over a mask of four axes as it was given.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

Kernel = Callable[..., Tensor]
"""Takes the arguments of `fused_attention`."""
MASK_ALIGNMENT = 16
"""CUDA's fused attention copies a mask whose rows aren't a multiple of this, in each layer."""


def aligned(count: int, unit: int = MASK_ALIGNMENT) -> int:
    """The next multiple of `unit`."""
    return -(-count // unit) * unit


def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, causal: bool, scaling: float, dropout: float
) -> Tensor:
    """From rows × heads × tokens × width to rows × tokens × heads × width. The mask is added to the scores."""
    if (sharing := query.shape[1] // key.shape[1]) > 1:
        # On a GPU without FlashAttention, `enable_gqa` may fall back to the kernel that holds all the scores.
        key, value = key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1)
    mixed = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, dropout, causal, scale=scaling)
    return mixed.transpose(1, 2)


def use_attention(tower: Any, kernel: Kernel = fused_attention) -> None:
    """Make a tower attend with `kernel`. Its padding must then be on the right.

    A mask of rows × 1 × n × tokens covers the last n queries only, so that the others can skip half of their scores.
    """
    tower.set_attn_implementation(registered(kernel))


def registered(kernel: Kernel) -> str:
    """The name by which transformers knows it."""
    name = f"formula_kit_{kernel.__name__}"
    AttentionInterface.register(name, partial(_attend, kernel))
    return name


@contextmanager
def attending_with(tower: Any, name: str) -> Iterator[None]:
    """Swap a tower's attention for a while, without the checks of `set_attn_implementation`, which walk its layers."""
    config = tower.config
    before, config._attn_implementation = config._attn_implementation, name
    try:
        yield
    finally:
        config._attn_implementation = before


def _attend(
    kernel: Kernel,
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[Tensor, None]:
    attend = partial(kernel, scaling=scaling, dropout=dropout)
    if attention_mask is None:
        return attend(query, key, value, None, causal=module.is_causal).contiguous(), None
    split = query.shape[2] - attention_mask.shape[2]
    first = attend(query[:, :, :split], key[:, :, :split], value[:, :, :split], None, causal=True)
    return torch.cat([first, attend(query[:, :, split:], key, value, attention_mask, causal=False)], 1), None
