"""Choose the images on which the model is sometimes right.

The probability that the model gives a label is the share of its samples that would spell it. One forward pass measures
that, without sampling or TeX, on the very pixels and weights that the step will use.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from formula_kit.model import cpu
from formula_kit.model.hardware import to_device
from formula_kit.model.model import Model
from formula_kit.parallel import ordered_map
from formula_kit.rl.grpo.merged import MergedCopy
from formula_kit.rl.grpo.settings import Grpo
from formula_kit.train.batches import MicroBatch, micro_batches
from formula_kit.train.draws import Draws, Example
from formula_kit.train.forward import embed, hidden_states, image_features, log_probabilities
from formula_kit.train.job import Job
from formula_kit.train.memory import MemoryPlan

_PROBE_SIZE = 64


@dataclass(frozen=True)
class Prompt:
    """An image's request, with all that the step's later stages would otherwise compute again."""

    example: Example
    input_ids: list[int]
    embeddings: Tensor
    """What the language model reads: tokens × width."""
    unprojected: Tensor
    """The vision tower's output: tiles × tokens × width."""
    pictures: dict[str, Tensor]
    """On the host, for a pass that trains the vision tower."""


class PromptSelector:
    """Candidates go by their position in the pass, and depend on the seed and that alone."""

    def __init__(self, model: Model, merged: MergedCopy, job: Job, settings: Grpo, plan: MemoryPlan) -> None:
        self._model, self._merged, self._job, self._settings, self._plan = model, merged, job, settings, plan
        self.draws = Draws(model, job, settings.optimisation())
        self._threads = cpu.loader_threads(job.device, job.cluster.size)
        self._loader = ThreadPoolExecutor(1)
        self._ahead: dict[tuple[int, ...], Future[list[MicroBatch]]] = {}

    def choose(self, candidates: Sequence[int]) -> tuple[list[Prompt], float]:
        """The best of this process's candidates for a step, and the mean pass rate of them all."""
        prompts, totals = zip(*self._scored(self._prepared(tuple(candidates))), strict=True)
        rates = _rates(totals)
        # The variance of being right. Where no label is likely, this still prefers those that are nearest to it.
        best = np.argsort(-rates * (1 - rates), kind="stable")[: len(candidates) // self._settings.candidates]
        return [prompts[index] for index in sorted(best)], float(rates.mean())

    def probe(self) -> np.ndarray:
        """The pass rates of the same few draws on every call. They are the ones that would follow the last step."""
        start, count = self._settings.steps * self._settings.pool, min(_PROBE_SIZE, 2 * self._settings.pool)
        return _rates([total for _, total in self._scored(self._prepare(range(start, start + count)))])

    def close(self) -> None:
        self._loader.shutdown(cancel_futures=True)

    def _prepared(self, candidates: tuple[int, ...]) -> list[MicroBatch]:
        """Also starts on the next step's."""
        ready = self._ahead.pop(candidates, None)
        following = tuple(position + self._settings.pool for position in candidates)
        if self._threads and following[0] < self._settings.steps * self._settings.pool:
            self._ahead = {following: self._loader.submit(self._prepare, following)}
        return ready.result() if ready else self._prepare(candidates)

    def _prepare(self, positions: Iterable[int]) -> list[MicroBatch]:
        examples = ordered_map(self.draws.example, positions, workers=self._threads or 1)
        parts = micro_batches(self._model, self._job, examples, self._plan.micro_batch_tokens)
        return [part.staged(self._job.device) for part in parts]

    def _scored(self, batches: list[MicroBatch]) -> Iterator[tuple[Prompt, Tensor]]:
        """Each example's prompt, and the log-probability of its label."""
        network, device = self._merged.network, self._job.device
        with self._merged.scoring():
            for batch in batches:
                self._plan.note(batch.input_ids.numel(), len(batch.input_ids), training=False)
                input_ids, answers = to_device(batch.input_ids, device), to_device(batch.answer_positions, device)
                features = image_features(network, batch.pictures_on(device))
                embeddings = embed(network, input_ids, to_device(batch.image_positions, device), features.projected)
                hidden = hidden_states(network, embeddings).index_select(0, answers - 1)
                [scores] = log_probabilities(network, hidden, input_ids.flatten()[answers], self._settings.temperature)
                labels = scores.split([len(example.answer) for example in batch.examples])
                for row, (example, request) in enumerate(zip(batch.examples, batch.requests, strict=True)):
                    tiles = slice(sum(batch.tiles[:row]), sum(batch.tiles[: row + 1]))
                    pictures = {name: value[tiles] for name, value in batch.pictures.items()}
                    own = embeddings[row, : len(request)], features.unprojected[tiles]
                    yield Prompt(example, request, *own, pictures), labels[row].sum()


def _rates(log_probabilities: Sequence[Tensor]) -> np.ndarray:
    return np.exp(torch.stack(list(log_probabilities)).tolist())
