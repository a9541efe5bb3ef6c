"""Attention as plain products, for bfloat16 on a processor. PyTorch's fused kernel takes two to three times as long."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask

_NAME = "plain_products"
_LONG = 1100  # Tokens. Beyond this, the scores that the backward pass keeps would take gigabytes.
_CACHED = 2**23  # More scores than this leave the processor's cache, so they are made a head at a time.


def use_plain_products(network: Any) -> None:
    AttentionInterface.register(_NAME, _attend)
    AttentionMaskInterface.register(_NAME, eager_mask)
    network.set_attn_implementation(_NAME)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, scaling: float, **more: Any
) -> tuple[Tensor, None]:
    """From rows × heads × tokens × width to rows × tokens × heads × width. The mask is added to the scores."""
    if key.shape[2] > _LONG or more.get("dropout"):
        return sdpa_attention_forward(module, query, key, value, attention_mask, scaling=scaling, **more)
    sharing = query.shape[1] // key.shape[1]
    parts = query * scaling, key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1)
    # Rounded to minus infinity, the mask would turn a row of padding into NaN. Under autocast the scores are in
    # bfloat16 even where the values come in float32.
    mask = None if attention_mask is None else attention_mask.to(value.dtype).clamp_min(torch.finfo(torch.bfloat16).min)

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        scores = query @ key.mT
        return ((scores if mask is None else scores.add_(mask)).softmax(-1) @ value).transpose(1, 2)

    if query.shape[:3].numel() * key.shape[2] <= _CACHED:
        return attend(*parts).contiguous(), None
    return torch.cat([attend(*head) for head in zip(*(part.split(1, 1) for part in parts), strict=True)], 2), None
