"""A matcher's losses on one batch of cases."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from formula_kit.match.network import Encoded, MatcherNetwork, pair_scores
from formula_kit.train.matcher.cases import LABEL, OWN_ANSWER, Case
from formula_kit.train.matcher.settings import Matching


def matcher_losses(network: MatcherNetwork, cases: Sequence[Case], settings: Matching) -> dict[str, Tensor]:
    """Each with its weight."""
    images = network.encode_images([case.reading.features for case in cases])
    faults = network.faults(images, [case.reading.formulas for case in cases])
    scores = pair_scores(faults)
    targets, weights = (part.to(scores.device) for part in verdicts(cases, settings))
    wrong, labels, places = list[int](), list[int](), list[int]()
    first = 0
    for case in cases:
        for number, (candidate, formula) in enumerate(zip(case.candidates, case.reading.formulas, strict=True)):
            if not candidate.is_right:
                wrong.append(first + number)
                labels.append(first)
                places.append(first_difference(formula.tokens, case.reading.formulas[0].tokens))
        first += len(case.candidates)
    pointed = torch.stack([faults[row][place] for row, place in zip(wrong, places, strict=True)] or [0 * scores[0]])
    pairs = max(1, len(wrong))
    return {
        "verdict": functional.binary_cross_entropy_with_logits(scores, targets, weights / weights.mean()),
        "ranking": settings.ranking * functional.softplus(scores[wrong] - scores[labels]).sum() / pairs,
        "pointing": -(pointed.sum() + scores[wrong].sum()) / pairs / 4,  # A score is minus its faults' normaliser.
        "contrastive": settings.contrastive * info_nce(network, images, cases),
    }


def verdicts(cases: Sequence[Case], settings: Matching) -> tuple[Tensor, Tensor]:
    """Whether each formula is right, and how much it counts.

    An image's label counts 1, and so do its edits together. The model's answers count half as much as if every image
    had them, and not at all where they repeat the label.
    """
    rows = []
    for case in cases:
        edits = sum(candidate.kind not in (LABEL, OWN_ANSWER) for candidate in case.candidates)
        for latex, kind, is_right in case.candidates:
            if kind == OWN_ANSWER:
                rows.append((is_right, (latex != case.candidates[0].latex) / settings.answered / 2))
            else:
                rows.append((is_right, 1 if kind == LABEL else 1 / edits))
    targets, weights = torch.tensor(rows, dtype=torch.float32).unbind(1)
    return targets, weights


def info_nce(network: MatcherNetwork, images: Encoded, cases: Sequence[Case]) -> Tensor:
    labels = network.encode_formulas([case.reading.formulas[0].tokens for case in cases])
    similarities = (network.image_pooling(images) @ network.formula_pooling(labels).T).float()
    logits, own = similarities / network.log_temperature.exp(), torch.arange(len(cases), device=similarities.device)
    return (functional.cross_entropy(logits, own) + functional.cross_entropy(logits.T, own)) / 2


def first_difference(tokens: Tensor, label: Tensor) -> int:
    """Both end with the end token, so they differ within the shorter."""
    shared = min(len(tokens), len(label))
    return int((tokens[:shared] != label[:shared]).int().argmax())
