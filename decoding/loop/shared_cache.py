"""A KV cache in which all the replies to a prompt share its keys and values."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from formula_kit.decoding.loop.stock_cache import cache_in
from formula_kit.decoding.transfer import placed, upload
from formula_kit.model.attention import MASK_ALIGNMENT, aligned, attending_with

# Their positions have one axis, and their attention is a plain softmax over all earlier tokens.
_SHARING_MODELS = ("internvl", "idefics3")
_SHARING_DECODERS = ("qwen3", "qwen2", "llama")
_ATTENTION = "formula_kit_shared_prompts"
_GROWTH = 4 * MASK_ALIGNMENT


def shares_prompts(network: Any) -> bool:
    """Whether the replies to a prompt can share its keys and values, and a prompt can take a finished one's place."""
    text = network.config.get_text_config()
    full = set(getattr(text, "layer_types", None) or ()) <= {"full_attention"}
    return network.config.model_type in _SHARING_MODELS and text.model_type in _SHARING_DECODERS and full


def slots_for(tokens: int) -> int:
    """The slots that a prompt gets when it needs this many. The spare ones make growing, which copies, rare."""
    return aligned(tokens + tokens // 8, _GROWTH)


class SharedCache:
    """Holds each prompt's keys and values once, followed by those of all its replies, in the order they were made.

    A mask says which of these slots a row sees, so forking or reordering rows moves only the mask.
    """

    def __init__(self, network: Any, capacity: int) -> None:
        self._network, self._capacity = network, capacity
        text = network.config.get_text_config()
        self._group = text.num_attention_heads // text.num_key_value_heads  # The query heads that share a key head.
        self._stores: list[Tensor] = []  # For each layer: (keys, values) × prompts × heads × slots × width
        self.clear()

    def clear(self) -> None:
        self._filled: list[int] = []  # Each prompt's used slots.
        self._prompts: list[int] = []  # Each row's prompt, as its place in the stores.
        self._positions: list[int] = []  # Each row's next position.
        slots = self._stores[0].shape[3] if self._stores else 0
        self._visible = torch.zeros(0, slots, dtype=torch.bool, device=self._network.device)  # rows × slots

    def has_room(self, prompts: int) -> bool:
        return len(self._filled) + prompts <= self._capacity

    def prefill(self, inputs: Mapping[str, Any]) -> Tensor:
        present = inputs["attention_mask"]
        (count, length), first = present.shape, len(self._filled)
        self._positions += present.sum(1).tolist()
        inputs = placed({**inputs, "position_ids": (present.cumsum(1) - 1).clamp(min=0)}, self._network)
        output = self._network(**inputs, use_cache=True, logits_to_keep=1)
        layers = cache_in(output)[1].layers
        if not self._stores:
            _, heads, _, width = layers[0].values.shape
            self._stores = [layer.values.new_zeros(2, self._capacity, heads, 0, width) for layer in layers]
        self._make_room(length + 1)
        for store, layer in zip(self._stores, layers, strict=True):
            store[0, first : first + count, :, :length] = layer.keys
            store[1, first : first + count, :, :length] = layer.values
        visible = torch.nn.functional.pad(inputs["attention_mask"].bool(), (0, self._visible.shape[1] - length))
        self._visible = torch.cat([self._visible, visible])
        self._prompts += range(first, first + count)
        self._filled += [length] * count
        return output.logits[:, -1]

    def advance(self, rows: Sequence[int], tokens: Tensor) -> Tensor:
        self._prompts = self._without_finished([self._prompts[row] for row in rows])
        before, slots = list(self._filled), []
        for prompt in self._prompts:
            slots.append(self._filled[prompt])
            self._filled[prompt] += 1
        self._make_room(max(self._filled))
        # Attention takes a prompt's rows together, in a grid of prompts × lanes. Spare lanes repeat the first row.
        lanes = max(after - was for after, was in zip(self._filled, before, strict=True))
        cells = [prompt * lanes + slot - before[prompt] for prompt, slot in zip(self._prompts, slots, strict=True)]
        grid = [0] * (len(before) * lanes)
        for row, cell in enumerate(cells):
            grid[cell] = row
        positions = [self._positions[row] for row in rows]
        self._positions = [position + 1 for position in positions]

        numbers = upload([*rows, *positions, *self._prompts, *slots, *cells, *grid], tokens.device)
        parents, position_ids, *self._where, self._cells, self._grid = numbers.split([len(rows)] * 5 + [len(grid)])
        self._visible = self._visible.index_select(0, parents).scatter_(1, self._where[1][:, None], True)
        span = aligned(max(self._filled))
        seen = self._visible[:, :span].index_select(0, self._grid).view(len(before), 1, lanes, span)
        seen = seen.repeat_interleave(self._group, 2)
        self._mask = torch.zeros_like(seen, dtype=self._stores[0].dtype).masked_fill_(~seen, -torch.inf)
        with attending_with(self._network.get_decoder(), _ATTENTION):
            output = self._network(
                input_ids=tokens[:, None], position_ids=position_ids[:, None], use_cache=False, shared_cache=self
            )
        return output.logits[:, -1]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        """Store each row's new key and value, and attend. From rows × heads × 1 × width to rows × 1 × heads × width."""
        store, (prompts, slots) = self._stores[layer], self._where
        store[:, prompts, :, slots] = torch.cat([key.to(store.dtype), value], 2).transpose(1, 2)
        (count, _, _, span), (_, heads, _, width) = self._mask.shape, key.shape
        # The query heads that share a key head count as more lanes, so the keys are never repeated.
        queries = query.to(store.dtype).index_select(0, self._grid).view(count, -1, heads, self._group, width)
        keys, values = store[:, :count, :, :span]
        mixed = torch.nn.functional.scaled_dot_product_attention(
            queries.transpose(1, 2).flatten(2, 3), keys, values, attn_mask=self._mask, scale=scaling
        )
        by_cell = mixed.unflatten(2, (-1, self._group)).transpose(1, 2).reshape(len(self._grid), 1, -1, width)
        return by_cell.index_select(0, self._cells)

    def _without_finished(self, prompts: list[int]) -> list[int]:
        """Move the last prompts into the places of those that have no row left, and return the rows' new places."""
        running = set(prompts)
        holes = [place for place in range(len(running)) if place not in running]
        moves = dict(zip(sorted(place for place in running if place >= len(running)), holes, strict=True))
        for old, new in moves.items():
            used = self._filled[new] = self._filled[old]
            for store in self._stores:
                store[:, new, :, :used] = store[:, old, :, :used]
        del self._filled[len(running) :]
        return [moves.get(prompt, prompt) for prompt in prompts]

    def _make_room(self, slots: int) -> None:
        if slots > (had := self._visible.shape[1]):
            more = slots_for(slots) - had
            for layer, store in enumerate(self._stores):
                self._stores[layer] = torch.nn.functional.pad(store, (0, 0, 0, more))
            self._visible = torch.nn.functional.pad(self._visible, (0, more))


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _: None, *, scaling: float, shared_cache: Any, **__: Any
) -> tuple[Tensor, None]:
    return shared_cache.attend(module.layer_idx, query, key, value, scaling), None


AttentionInterface.register(_ATTENTION, _attend)
