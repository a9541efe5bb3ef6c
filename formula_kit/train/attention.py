"""Attention as plain products, for bfloat16 on a processor. PyTorch's fused kernel takes two to three times as long."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask

_NAME = "plain_products"
_LONG = 1100  # Tokens. Beyond this, the scores that the backward pass keeps would take gigabytes.
_CACHED = 2**23  # More scores than this leave the processor's cache, so they are made a head at a time.
_BANDED = 256  # Tokens. From here on, skipping a third of the causal scores repays the extra calls.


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
    # Rounded to minus infinity, the mask would turn a row of padding into NaN. Under autocast the scores are in
    # bfloat16 even where the values come in float32.
    mask = None if attention_mask is None else attention_mask.to(value.dtype).clamp_min(torch.finfo(torch.bfloat16).min)
    # The heads that share a key go through one product: rows × key heads × sharing × tokens × width.
    parts = (query * scaling).unflatten(1, (key.shape[1], -1)), key, value
    causal = getattr(module, "is_causal", False) and not torch.compiler.is_compiling()
    attend = partial(_at_once, mask=mask)
    if mask is not None and causal and query.shape[2] == key.shape[2] >= _BANDED:
        attend = partial(_in_bands, mask=mask)
    if query.shape[:3].numel() * key.shape[2] <= _CACHED:
        return attend(*parts).contiguous(), None
    return torch.cat([attend(*head) for head in zip(*(part.split(1, 1) for part in parts), strict=True)], 2), None


def _at_once(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    layout = query.shape[2:4]
    scores = query.flatten(2, 3) @ key.mT
    if mask is not None:
        scores.add_(mask.repeat(1, 1, layout[0], 1))
    return (scores.softmax(-1) @ value).unflatten(2, layout).flatten(1, 2).transpose(1, 2)


def _in_bands(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """Each third of the queries meets only the keys up to its own end."""
    bands, end = [], 0
    for band in query.chunk(3, 3):
        start, end = end, end + band.shape[3]
        bands.append(_at_once(band, key[:, :, :end], value[:, :, :end], mask[:, :, start:end, :end]))
    return torch.cat(bands, 1)
