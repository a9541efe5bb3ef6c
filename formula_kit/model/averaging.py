"""The arithmetic of averaging weights, and the checks that the result means something."""

from statistics import median

import torch

from formula_kit.errors import FormulaKitError
from formula_kit.model.model import Model

LEAST_COSINE = 0.5
"""Between the matrices of two models of one base. Fine-tuning keeps it near 1, and another start gives about 0."""


def refuse_other_shape(first: Model, other: Model, names: tuple[str, str]) -> None:
    """Refuse two models whose weights don't correspond. They may be loaded without weights."""
    ours, theirs = ({name: w.shape for name, w in model.network.named_parameters()} for model in (first, other))
    if odd := sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name)):
        cause = f"their weights differ in shape, such as {odd[0]}"
    elif first.tokenizer.get_vocab() != other.tokenizer.get_vocab():
        cause = "their tokenizers differ"
    elif first.processor.chat_template != other.processor.chat_template:
        cause = "their formats or chat templates differ"
    elif first.prompt != other.prompt:
        cause = "they were trained with different prompts; choose one with --prompt"
    elif first.spelling != other.spelling:
        cause = "they were trained on different spellings"
    else:
        return
    raise FormulaKitError(f"{names[0]} and {names[1]} can't be averaged: {cause}")


@torch.no_grad()
def refuse_other_base(first: Model, other: Model, names: tuple[str, str]) -> None:
    """Refuse two models that were trained from different starts. Their units don't correspond, so the mean is noise."""
    theirs = dict(other.network.named_parameters())
    cosines = [
        float(torch.cosine_similarity(weight.flatten(), theirs[name].flatten(), dim=0))
        for name, weight in first.network.named_parameters()
        if weight.ndim == 2
    ]
    if median(cosines) < LEAST_COSINE:
        raise FormulaKitError(f"{names[0]} and {names[1]} can't be averaged: they don't come from one base model")


@torch.no_grad()
def blend(target: Model, source: Model, share: float) -> None:
    """Move each of the target's weights this share of the way to the source's. A tied weight moves once."""
    theirs = dict(source.network.named_parameters())
    for name, weight in target.network.named_parameters():
        weight.lerp_(theirs[name], share)


@torch.no_grad()
def copy_weights(target: Model, source: Model) -> None:
    """Give the target the source's weights, on its own device and rounded to its own type."""
    theirs = dict(source.network.named_parameters())
    for name, weight in target.network.named_parameters():
        weight.copy_(theirs[name])
