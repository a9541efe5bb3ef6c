"""A pass's examples as tensors, in micro-batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from formula_kit.model.hardware import pinned, to_device
from formula_kit.model.model import Model
from formula_kit.train.draws import Example
from formula_kit.train.forward import is_separable
from formula_kit.train.job import Job

# Tokens. More cost about as much as another call of the network does. The GPU's figure is an estimate.
_MOST_PADDING, _MOST_PADDING_ON_GPU = 512, 4096


@dataclass(frozen=True)
class MicroBatch:
    """As much of a batch as goes through the network at once, on the host.

    Positions count through the flattened rows. A mask in their place would make the host wait for the GPU.
    """

    examples: Sequence[Example]
    """From a worker process they come without their images."""
    requests: list[list[int]]
    input_ids: Tensor
    """Rows × tokens. Padding is on the right, where causal attention ignores it without a mask."""
    image_positions: Tensor
    answer_positions: Tensor
    """Of each answer and its end token."""
    pictures: dict[str, Tensor]
    """The processor's image inputs. Those of a separable network have one entry for each tile."""
    tiles: list[int]
    """Each row's."""

    def pictures_on(self, device: torch.device) -> dict[str, Tensor]:
        return {name: to_device(value, device) for name, value in self.pictures.items()}

    def rounded(self, dtype: torch.dtype) -> "MicroBatch":
        """With its pixels as the first layer would round them."""
        return replace(self, pictures=self.pictures | {"pixel_values": self.pictures["pixel_values"].to(dtype)})

    def staged(self, device: torch.device) -> "MicroBatch":
        """Ready to be copied to `device` without a wait."""
        return replace(
            self,
            input_ids=pinned(self.input_ids, device),
            image_positions=pinned(self.image_positions, device),
            answer_positions=pinned(self.answer_positions, device),
            pictures={name: pinned(value, device) for name, value in self.pictures.items()},
        )


def collate(model: Model, examples: Sequence[Example]) -> MicroBatch:
    inputs = model.encode([example.image for example in examples])
    padded, present = inputs.pop("input_ids").numpy(), inputs.pop("attention_mask").numpy() == 1
    requests = [ids[mask].tolist() for ids, mask in zip(padded, present, strict=True)]
    rows = [[*request, *example.answer] for request, example in zip(requests, examples, strict=True)]
    ids = np.full((len(rows), max(map(len, rows))), model.end_token)
    is_answer = np.zeros(ids.shape, bool)
    for number, (row, request) in enumerate(zip(rows, requests, strict=True)):
        ids[number, : len(row)], is_answer[number, len(request) : len(row)] = row, True
    input_ids, is_image = torch.from_numpy(ids), ids == model.network.config.image_token_id

    pictures = {name: value for name, value in inputs.items() if not name.endswith("token_type_ids")}
    if is_separable(model.network) and pictures["pixel_values"].ndim == 5:
        # Idefics3 gives rows × tiles, and fills up the shorter rows with tiles of zeros.
        is_real = pictures["pixel_values"].flatten(2).any(2)
        pictures = {name: value[is_real][:, None] for name, value in pictures.items()}
        if "pixel_attention_mask" in pictures:  # In int64 it would outweigh the pixels.
            pictures["pixel_attention_mask"] = pictures["pixel_attention_mask"].bool()
    tiles = (is_image.sum(1) * len(pictures["pixel_values"]) // is_image.sum()).tolist()
    return MicroBatch(examples, requests, input_ids, positions_of(is_image), positions_of(is_answer), pictures, tiles)


def positions_of(mask: np.ndarray) -> Tensor:
    return torch.from_numpy(np.flatnonzero(mask))


def split_by_tokens[T](
    items: Iterable[T], length: Callable[[T], int], budget: int, device: torch.device
) -> Iterator[list[T]]:
    """Cut rows that are sorted by length where the budget is spent, or where padding would outweigh a call."""
    rows: list[T] = []
    most_padding = _MOST_PADDING if device.type == "cpu" else _MOST_PADDING_ON_GPU
    for item in items:
        padding = len(rows) * (length(item) - length(rows[-1])) if rows else 0
        if rows and ((len(rows) + 1) * length(item) > budget or padding > most_padding):
            yield rows
            rows = []
        rows.append(item)
    if rows:
        yield rows


def micro_batches(model: Model, job: Job, examples: Iterable[Example], budget: int) -> list[MicroBatch]:
    """The examples from the shortest on, in micro-batches of at most `budget` tokens, or else of one example."""
    groups = split_by_tokens(sorted(examples, key=_length), _length, budget, job.device)
    return [collate(model, group).rounded(job.dtype) for group in groups]


def _length(example: Example) -> int:
    return example.length
