"""What a frozen model makes of images, and of formulas when it is fed them as its answers. The matcher's input."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from formula_kit.decoding.loop.stock_cache import cache_in
from formula_kit.model.cpu import reading_fast
from formula_kit.model.model import Model
from formula_kit.parallel import batched

_IMAGES_AT_ONCE, _TOKENS_AT_ONCE = 16, 2048


@dataclass(frozen=True)
class FormulaReading:
    """Each field has a row for each token, the end token included."""

    tokens: Tensor
    rivals: Tensor
    """The likeliest other token in its place."""
    states: Tensor
    """The hidden state from which it is predicted."""
    scores: Tensor
    """Its log-probability, its rival's, and the entropy."""

    @property
    def log_likelihood(self) -> float:
        return float(self.scores[:, 0].sum())

    @property
    def entropy(self) -> float:
        """The mean. It is several times as high for handwriting as for print."""
        return float(self.scores[:, 2].mean())


@dataclass(frozen=True)
class Reading:
    features: Tensor
    """For each image token: the projector's output, and the last layer's input."""
    formulas: list[FormulaReading]


@torch.no_grad()
def read(model: Model, images: Sequence[Image.Image], formulas: Sequence[Sequence[list[int]]]) -> list[Reading]:
    """Each image with its formulas' tokens. The results are on the CPU, the large ones in 16 bits."""
    by_length = defaultdict(list)  # Requests of one length need no padding.
    for number in sorted(range(len(images)), key=lambda n: max(map(len, formulas[n]), default=0)):
        by_length[model.request_length(images[number].size)].append(number)
    found: dict[int, Reading] = {}
    with reading_fast(model.network):
        for group in (group for numbers in by_length.values() for group in batched(numbers, _IMAGES_AT_ONCE)):
            readings = _read_together(model, [images[n] for n in group], [formulas[n] for n in group])
            found.update(zip(group, readings, strict=True))
    return [found[number] for number in range(len(images))]


def _read_together(model: Model, images: list[Image.Image], formulas: list[Sequence[list[int]]]) -> list[Reading]:
    network = model.network
    inputs = model.encode(images)
    ids, pixels = inputs["input_ids"].to(network.device), inputs["pixel_values"].to(network.device, network.dtype)
    request = network.base_model(input_ids=ids, pixel_values=pixels, use_cache=True, output_hidden_states=True)
    is_image = ids[0] == network.config.image_token_id
    features = torch.cat([request.hidden_states[layer][:, is_image] for layer in (0, -2)], -1).half().cpu()
    rows = [(owner, tokens) for owner, own in enumerate(formulas) for tokens in own]
    size = max(1, _TOKENS_AT_ONCE // max((len(tokens) for _, tokens in rows), default=1))
    fed = iter([reading for some in batched(rows, size) for reading in _feed(network, request, some)])
    return [Reading(own.clone(), [next(fed) for _ in given]) for own, given in zip(features, formulas, strict=True)]


def _feed(network: Any, request: Any, rows: list[tuple[int, list[int]]]) -> list[FormulaReading]:
    """Go on from the cached requests, which all the formulas of an image share."""
    owners = torch.tensor([owner for owner, _ in rows], device=network.device)
    tokens = pad_sequence([torch.tensor(own) for _, own in rows], batch_first=True).to(network.device)
    name, shared = cache_in(request)
    cache = DynamicCache()
    for number, layer in enumerate(shared.layers):
        cache.update(layer.keys[owners], layer.values[owners], number)
    later = network.get_decoder()(input_ids=tokens, **{name: cache})[0][:, :-1]
    states = torch.cat([request.last_hidden_state[owners, -1:], later], 1)
    scores = network.get_output_embeddings()(states).float().log_softmax(-1)
    entropy, own = -(scores.exp() * scores).sum(-1), scores.gather(2, tokens[..., None])[..., 0]
    rival, rivals = scores.scatter_(2, tokens[..., None], -torch.inf).max(-1)
    fields = [part.cpu() for part in (tokens, rivals, states.half(), torch.stack([own, rival, entropy], -1))]
    return [FormulaReading(*(part[row, : len(own)].clone() for part in fields)) for row, (_, own) in enumerate(rows)]
