"""The loop itself, and the records that it exchanges with its caller and with a search."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from formula_kit.decoding.loop.shared_cache import SharedCache, shares_prompts
from formula_kit.decoding.loop.stock_cache import StockCache
from formula_kit.decoding.transfer import upload
from formula_kit.errors import FormulaKitError
from formula_kit.model.cpu import reading_fast
from formula_kit.model.hardware import without_cudnn_attention


@dataclass(frozen=True)
class Prompts:
    """A batch for the network to read in one call."""

    numbers: Sequence[int]
    """The caller's number for each prompt, by which its budget is found and its replies come back."""
    inputs: Mapping[str, Any]
    """The network's arguments, padded on the left, with an `attention_mask`."""


@dataclass
class Reply:
    prompt: int
    tokens: list[int] = field(default_factory=list)
    """With the end token, if it has `ended`."""
    log_probability: float = 0.0
    ended: bool = False
    overruled: int = -1
    """The last step at which the grammar refused the network's favourite."""

    @property
    def content(self) -> list[int]:
        """The tokens before the end token."""
        return self.tokens[:-1] if self.ended else self.tokens


@dataclass
class Step:
    """What a search makes of one step's logits."""

    finished: list[Reply] = field(default_factory=list)
    running: list[Reply] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    """For each running reply, the row that it continues."""
    unread: Tensor | None = None
    """The next tokens of the last few running replies, where the device chose them and the host has yet to see them."""

    def keep(self, row: int, reply: Reply) -> None:
        self.rows.append(row)
        self.running.append(reply)

    def tokens(self, device: torch.device) -> Tensor:
        known = self.running if self.unread is None else self.running[: -len(self.unread)]
        tokens = upload([reply.tokens[-1] for reply in known], device)
        return tokens if self.unread is None else torch.cat([tokens, self.unread])


class Search(Protocol):
    def step(self, replies: Sequence[Reply], logits: Tensor) -> Step:
        """Choose from float32 logits, a row for each reply, with one `download`."""


class KVCache(Protocol):
    """Runs the network on rows that can end, fork and be reordered. A row is a reply in the making."""

    def has_room(self, prompts: int) -> bool:
        """Whether so many more prompts can join the rows that are running."""

    def prefill(self, inputs: Mapping[str, Any]) -> Tensor:
        """Add a row for each prompt after the present ones. Returns their next token's logits: rows × vocabulary."""

    def advance(self, rows: Sequence[int], tokens: Tensor) -> Tensor:
        """Continue these rows, each with its token, and return their logits. A row may be left out, or named twice."""

    def clear(self) -> None:
        """Drop every row."""


@torch.inference_mode()
def decode(
    network: Any, batches: Iterable[Prompts], search: Search, capacity: int
) -> Iterator[tuple[int, list[Reply]]]:
    """Yield each prompt's number and replies, as soon as the last of them has finished.

    At most `capacity` prompts run at once, and no batch may be larger; `prompts_that_fit` says how many there is
    memory for. `batches` is read lazily, in inference mode. A search serves one call.
    """
    if network.config.is_encoder_decoder:
        raise FormulaKitError(f"{type(network).__name__} is not a chat model that continues a prompt")
    cache: KVCache = SharedCache(network, capacity) if shares_prompts(network) else StockCache(network)
    waiting = iter(batches)
    batch = next(waiting, None)
    running: list[Reply] = []
    logits: list[Tensor] = []
    finished: defaultdict[int, list[Reply]] = defaultdict(list)
    with _evaluating(network), reading_fast(network), without_cudnn_attention():
        while running or batch:
            while batch and (not running or cache.has_room(len(batch.numbers))):
                logits.append(cache.prefill(batch.inputs))
                running += [Reply(number) for number in batch.numbers]
                batch = next(waiting, None)
            scores = (logits[0] if len(logits) == 1 else torch.cat(logits)).float()
            step = search.step(running, scores)
            for reply in step.finished:
                finished[reply.prompt].append(reply)
            done = {reply.prompt for reply in running} - {reply.prompt for reply in step.running}
            yield from ((number, finished.pop(number, [])) for number in sorted(done))
            running, logits = step.running, []
            if running:
                logits.append(cache.advance(step.rows, step.tokens(scores.device)))
            else:
                cache.clear()


@contextmanager
def _evaluating(network: Any) -> Iterator[None]:
    """In training mode, dropout would apply and checkpointed layers would drop their cache."""
    training = [module for module in network.modules() if module.training]
    network.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True
