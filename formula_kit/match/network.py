"""The matcher's weights: two encoders whose embeddings are aligned, and a head that scores one pair.

Nothing is padded. A batch's tokens lie end to end, and `Runs` says whose each is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from formula_kit.match.reading import FormulaReading

WIDTH, WIDE, HEADS = 128, 256, 4


@dataclass(frozen=True)
class Runs:
    lengths: list[int]
    device: torch.device

    @cached_property
    def owners(self) -> Tensor:
        return torch.arange(len(self.lengths)).repeat_interleave(torch.tensor(self.lengths)).to(self.device)

    def sums(self, values: Tensor) -> Tensor:
        totals = torch.zeros(len(self.lengths), values.shape[1], device=self.device)
        return totals.index_add(0, self.owners, values.float())

    def means(self, values: Tensor) -> Tensor:
        return self.sums(values) / torch.tensor(self.lengths, device=self.device)[:, None]

    def with_neighbours(self, values: Tensor) -> Tensor:
        """Each row beside the one before it and the one after it, or beside zeros at the ends of its run."""
        joined = (self.owners[1:] == self.owners[:-1])[:, None]
        before, after = values[:-1] * joined, values[1:] * joined
        return torch.cat([functional.pad(before, (0, 0, 1, 0)), values, functional.pad(after, (0, 0, 0, 1))], 1)


@dataclass(frozen=True)
class Encoded:
    states: Tensor
    """A row for each token."""
    runs: Runs


class Pooling(nn.Module):
    """From tokens to a unit vector. It sums, since how often a symbol occurs tells formulas apart."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(WIDE, affine=False)
        self.count, self.out = nn.Linear(width, WIDE), _mlp(WIDE, 2 * WIDE, WIDE)

    def forward(self, encoded: Encoded) -> Tensor:
        counts = self.norm(encoded.runs.sums(self.count(encoded.states)).asinh())
        return functional.normalize(counts + self.out(counts), dim=1)


class Block(nn.Module):
    """Each token meets its neighbours, and the mean of its formula, which tells how legible the image is."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.whole = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        self.near, self.out = nn.Linear(3 * WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, states: Tensor, runs: Runs) -> Tensor:
        normed = self.norm(states)
        mixed = self.near(runs.with_neighbours(normed)) + self.whole(runs.means(normed))[runs.owners]
        return states + self.out(functional.gelu(mixed))


class CrossAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.query = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        self.key_value, self.out = nn.Linear(WIDE, 2 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, states: Tensor, tokens: list[int], images: Encoded) -> Tensor:
        """`tokens` counts those of all the formulas of each image."""
        queries = self.query(self.norm(states)).float().unflatten(1, (HEADS, -1)).transpose(0, 1).split(tokens, 1)
        memory = self.key_value(images.states).float().unflatten(1, (2 * HEADS, -1)).transpose(0, 1)
        with torch.autocast(states.device.type, enabled=False):  # oneDNN would prepare a kernel for every shape.
            seen = [
                functional.scaled_dot_product_attention(own[None], *features[None].chunk(2, 1))[0]
                for own, features in zip(queries, memory.split(images.runs.lengths, 1), strict=True)
            ]
        return states + self.out(torch.cat(seen, 1).transpose(0, 1).flatten(1))


class MatcherNetwork(nn.Module):
    calibration: Tensor
    """The slopes, then the intercepts, that turn a score into log-odds: of a label, and of a model's answer."""
    least_similarity: Tensor
    most_entropy: Tensor
    """Of a formula that resembles its image."""
    fingerprint: Tensor
    """A few of the weights of the model that it was trained on. It is useless with any other."""

    def __init__(self, vocabulary: int, model_width: int, *, cross_attention: bool = True) -> None:
        super().__init__()
        self.image_norm = nn.GroupNorm(2, 2 * model_width)
        self.image_encoder = nn.Sequential(_mlp(2 * model_width, WIDE, WIDE), nn.GELU())
        self.words, self.formula_encoder = nn.Embedding(vocabulary, WIDTH), _mlp(3 * WIDTH, WIDTH, WIDTH)
        self.image_pooling, self.formula_pooling = Pooling(WIDE), Pooling(WIDTH)
        self.log_temperature = nn.Parameter(torch.tensor(-2.5))

        self.from_model = nn.Sequential(nn.LayerNorm(model_width), nn.Linear(model_width, WIDTH))
        self.from_words, self.from_scores = nn.Linear(2 * WIDTH, WIDTH), _mlp(6, WIDTH, WIDTH)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.cross_attention = CrossAttention() if cross_attention else None
        self.fault = nn.Linear(WIDTH, 1)
        self.register_buffer("calibration", torch.tensor([[1.0, 1.0], [0.0, 0.0]]))
        self.register_buffer("fingerprint", torch.zeros(vocabulary))
        self.register_buffer("most_entropy", torch.tensor(0.0))
        self.register_buffer("least_similarity", torch.tensor(0.0))

    def encode_images(self, features: Sequence[Tensor]) -> Encoded:
        packed, runs = self._packed(features)
        return Encoded(self.image_encoder(self.image_norm(packed)), runs)

    def encode_formulas(self, tokens: Sequence[Tensor]) -> Encoded:
        packed, runs = self._packed(tokens)
        words = self.words(packed)
        return Encoded(words + self.formula_encoder(runs.with_neighbours(words)), runs)

    def faults(self, images: Encoded, formulas: Sequence[Sequence[FormulaReading]]) -> list[Tensor]:
        """For each formula of each image in turn: each token's log-odds of being where it goes wrong."""
        flat = [formula for own in formulas for formula in own]
        encoded = self.encode_formulas([formula.tokens for formula in flat])
        rivals, read, scores = (
            self._packed([getattr(formula, name) for formula in flat])[0] for name in ("rivals", "states", "scores")
        )
        states = self.from_model(read).float() + self.from_scores(_spread(scores))
        states = states + self.from_words(torch.cat([encoded.states, self.words(rivals)], 1)) / 4
        states = self.blocks[0](states, encoded.runs)
        if self.cross_attention:
            states = self.cross_attention(states, [sum(len(f.tokens) for f in own) for own in formulas], images)
        faults = self.fault(self.blocks[1](states, encoded.runs)).float()[:, 0] - 4
        return list(faults.split(encoded.runs.lengths))

    def probabilities(self, scores: Tensor) -> Tensor:
        """For each score, as a label's and as an answer's."""
        return (self.calibration[0] * scores[:, None] + self.calibration[1]).sigmoid()

    def _packed(self, parts: Sequence[Tensor]) -> tuple[Tensor, Runs]:
        device = self.calibration.device
        widened = [part.float() if part.is_floating_point() else part for part in parts]
        return torch.cat(widened).to(device), Runs([len(part) for part in parts], device)


def pair_scores(faults: Sequence[Tensor]) -> Tensor:
    """Each formula's log-odds of having no fault, before calibration."""
    return -nn.utils.rnn.pad_sequence(list(faults), batch_first=True, padding_value=-torch.inf).logsumexp(1)


def _spread(scores: Tensor) -> Tensor:
    """Log-probabilities on scales that tell the nearly certain apart, as well as the nearly impossible."""
    own, rival, entropy = scores.unbind(1)
    margin = own - rival
    return torch.stack([own / 4, own.exp(), (-own).log1p(), margin / 4, margin.tanh(), entropy], 1)


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))
