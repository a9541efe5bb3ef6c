"""Cross-entropy on the answer and its end token."""

from collections.abc import Callable
from typing import Any

import torch

from formula_kit.model.model import Model
from formula_kit.train.batches import Piece
from formula_kit.train.features import FeatureCache

Head = Callable[[torch.Tensor], torch.Tensor]
"""From the base model's output at some positions to their logits."""
_LOGITS_AT_ONCE = 2**21


class _Nothing(torch.nn.Module):
    def forward(self, hidden: torch.Tensor) -> int:
        return 0


def split_head(network: Any) -> Head:
    """Take out of the base model what follows its last attention, since only the answer's positions need that.

    Those weights leave the network, so collect the ones to train first.
    """
    head = network.get_output_embeddings()
    if network.config.get_text_config().model_type not in ("qwen3", "qwen2", "llama"):
        return head
    decoder = network.get_decoder()
    last = decoder.layers[-1]
    before, mlp, after = last.post_attention_layernorm, last.mlp, decoder.norm
    last.post_attention_layernorm, last.mlp, decoder.norm = torch.nn.Identity(), _Nothing(), torch.nn.Identity()
    return lambda hidden: head(after(hidden + mlp(before(hidden))))


def answer_loss(
    model: Model, head: Head, piece: Piece, sampled_share: float = 0.0, cache: FeatureCache | None = None
) -> torch.Tensor:
    """The loss summed over the piece's answer tokens.

    With scheduled sampling, a first pass without gradients predicts the answer, and `sampled_share` of its tokens are
    then fed as predicted. The targets stay the true ones.
    """
    device = model.network.device
    input_ids, is_answer = piece.input_ids.to(device), piece.is_answer.to(device)
    targets = input_ids[is_answer]

    def logits(ids: torch.Tensor) -> torch.Tensor:
        if cache:
            inputs = {"inputs_embeds": cache.embed(ids, piece.pictures["pixel_values"], piece.sources)}
        else:
            inputs = {"input_ids": ids} | {name: value.to(device) for name, value in piece.pictures.items()}
        hidden = model.network.base_model(**inputs, use_cache=False)[0]  # rows × tokens × width
        # The head is the widest layer by far, and most positions are image tokens that it needn't see.
        return head(hidden[:, :-1][is_answer[:, 1:]])

    if sampled_share:
        with torch.no_grad():
            guesses = logits(input_ids).argmax(-1)
        # A guessed image placeholder would have no image to stand for.
        special = torch.tensor([*model.tokenizer.all_special_ids, model.network.config.image_token_id], device=device)
        swap = (torch.rand(len(targets), device=device) < sampled_share) & ~torch.isin(guesses, special)
        input_ids = input_ids.masked_scatter(is_answer, torch.where(swap, guesses, targets))
    return _cross_entropy(logits(input_ids), targets)


def _cross_entropy(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Summed, in float32. Taken at once, a large vocabulary would need several copies of all the logits."""
    rows = max(1, _LOGITS_AT_ONCE // logits.shape[1])
    losses = [
        torch.nn.functional.cross_entropy(some.float(), right, reduction="sum")
        for some, right in zip(logits.split(rows), targets.split(rows), strict=True)
    ]
    return torch.stack(losses).sum()
