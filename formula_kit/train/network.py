"""Make a loaded network ready for a pass."""

from typing import Any

import torch
from transformers import GradientCheckpointingLayer

from formula_kit.model import cpu
from formula_kit.model.attention import use_attention
from formula_kit.model.parts import add_adapter, unfreeze
from formula_kit.model.precision import round_frozen_weights
from formula_kit.train.forward import is_separable
from formula_kit.train.settings import Pass


def make_trainable(network: Any, settings: Pass) -> Any:
    """Mark what the pass trains. Returns peft's wrapper for a LoRA pass, else None."""
    if settings.method == "full":
        unfreeze(network, settings.parts)
        return None
    return add_adapter(network, settings.parts, rank=settings.rank, alpha=settings.alpha, dropout=settings.dropout)


def prepare_network(
    network: Any, device: torch.device, dtype: torch.dtype, *, checkpointing: bool = False, compiled: bool = False
) -> None:
    """Put a trainable network on `device`, to compute in `dtype`. Its frozen weights are rounded: don't save them."""
    round_frozen_weights(network, dtype)
    network.to(device).train()
    if is_separable(network):
        use_attention(network.get_decoder(), cpu.attention_kernel(device, dtype))
    if (tower := cpu.slow_vision_tower(network, dtype)) is not None:
        use_attention(tower, cpu.matmul_attention)
    if checkpointing:
        # The method's name differs between releases of transformers.
        enable = getattr(network, "activation_checkpointing_enable", None) or network.gradient_checkpointing_enable
        enable({"use_reentrant": False})
        # That call makes the embeddings ask for gradients, which would send them back through every frozen part.
        network.disable_input_require_grads()
    if compiled:
        # The layers of both towers enter through one function, whose variants would pass the default limit of 8.
        torch._dynamo.config.recompile_limit = 32
        for layer in network.modules():
            if isinstance(layer, GradientCheckpointingLayer):
                layer.compile(dynamic=True)
    else:
        cpu.use_onednn(network, dtype)
