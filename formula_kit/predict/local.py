"""Answers from a model in this process."""

import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image

from formula_kit.decoding.loop import Beams, Greedy, Prompts, Reply, Sampling, Search, as_generate, decode_all
from formula_kit.decoding.prefix import Prefix
from formula_kit.errors import FormulaKitError
from formula_kit.model.model import Model, load_model, reply_budget
from formula_kit.model.tiles import HOSTED_TILES, least_budget, limit_tiles
from formula_kit.predict.finishing import finish_reply
from formula_kit.predict.loops import LoopGuard, repeating_tail
from formula_kit.predict.prediction import Answer
from formula_kit.predict.reply import extract_latex
from formula_kit.predict.settings import Checkpoint, Decoding
from formula_kit.progress import log

_WINDOW_WORK = 16 * 10**9  # Images times parameters. On a CPU, more would take minutes before any answer is kept.
_LONG_WINDOW, _SHORT_WINDOW = 512, 16
_GUARD_EVERY = 8  # Tokens between two looks for a loop.
_CLOSING_STEPS = 8  # Being overruled this near the budget's end means that the grammar is closing the formula.
_UNKNOWN_LENGTH = 1024  # Tokens assumed for a request whose processor doesn't tile.


def load_checkpoint(checkpoint: Checkpoint, settings: Decoding, sizes: Callable[[], list[tuple[int, int]]]) -> Model:
    """Load it with the tile budget that was asked for, that suits images of these sizes, or that the host would use."""
    model = load_model(**checkpoint.model_dump(exclude={"max_tiles"}))
    budget = checkpoint.max_tiles or (HOSTED_TILES if settings.mode == "hosted" and model.original else None)
    if budget == "auto":
        budget = least_budget(model.processor, sizes())
        log.info("Reading with a tile budget of %d", budget)
    if budget:
        limit_tiles(model.processor.image_processor, budget)
    return model


class LocalBackend:
    takes_grammar = True

    def __init__(self, model: Model, settings: Decoding) -> None:
        self._model, self._settings = model, settings
        network = model.network
        affordable = _WINDOW_WORK // network.num_parameters() if network.device.type == "cpu" else _LONG_WINDOW
        self.window = max(min(affordable, _LONG_WINDOW), _SHORT_WINDOW, settings.batch_size or 0)
        self._ends = model.end_tokens

    def identity(self) -> object:
        digest = 0
        for weights in self._model.network.parameters():
            # Training moves every weight that it touches, so a few of each tensor tell models apart.
            digest = zlib.crc32(
                weights.detach().flatten()[:: weights.numel() // 64 + 1].float().cpu().numpy().tobytes(), digest
            )
        return {
            "weights": digest,
            "prompt": self._model.prompt,
            "images": self._model.processor.image_processor.to_dict(),
        }

    def answers(self, images: Sequence[Image.Image], *, grammar: bool) -> list[Answer]:
        budget, guards = self._settings.budget, [LoopGuard(image) for image in images]
        budgets = [budget] * len(images)

        def is_looping(reply: Reply) -> bool:
            if len(reply.tokens) % _GUARD_EVERY or not repeating_tail(reply.tokens):
                return False
            return guards[reply.prompt].without_loop(self._text(reply)) is not None

        def rng(number: int) -> np.random.Generator:
            return np.random.default_rng([self._settings.seed, zlib.crc32(images[number].tobytes())])

        def search() -> Search:
            if self._settings.mode == "hosted":
                return Sampling(self._ends, budgets, rng, as_generate(self._model.network, self._model.request, budget))
            start = Prefix.start(self._model.tokenizer, self._ends, budget) if grammar else None
            return Greedy(self._ends, budgets, start, is_looping)

        def answer(found: list[Reply] | str, guard: LoopGuard) -> Answer:
            if isinstance(found, str):
                return Answer("", "failed", reason=f"the model can't take this image: {found}")
            [reply] = found
            cut = not reply.ended or reply.overruled >= max(budget - _CLOSING_STEPS, 0)
            return finish_reply(self._text(reply), guard, self._settings, cut, math.exp(reply.log_probability))

        return list(map(answer, self._decode(images, search, 1, budget), guards))

    def alternatives(self, images: Sequence[Image.Image], answers: Sequence[Answer]) -> list[list[str]]:
        width = self._settings.candidates + 1  # The likeliest beam is mostly the answer that is known already.
        # A beam that loops would otherwise run to the end of the budget.
        lengths = (len(self._model.encode_answer(answer.latex)) for answer in answers)
        budgets = [min(reply_budget(length), self._settings.budget) for length in lengths]
        found = self._decode(images, lambda: Beams(self._ends, budgets, width), width, max(budgets, default=0))
        ranked = ([] if isinstance(own, str) else sorted(own, key=lambda r: -r.log_probability) for own in found)
        return [[extract_latex(self._text(reply)) for reply in own] for own in ranked]

    def _decode(
        self, images: Sequence[Image.Image], search: Callable[[], Search], replies: int, reply_tokens: int
    ) -> list[list[Reply] | str]:
        """Each image's replies, or the processor's reason for refusing it."""
        # The largest start first, so that the last to finish are short.
        order = sorted(range(len(images)), key=lambda number: -math.prod(images[number].size))
        refused: dict[int, str] = {}

        def prepare(numbers: list[int]) -> list[Prompts]:
            try:
                return [Prompts(numbers, self._model.encode([images[number] for number in numbers]))]
            except ValueError as error:
                if len(numbers) > 1:
                    return [batch for number in numbers for batch in prepare([number])]
                refused[numbers[0]] = str(error).partition("\n")[0]
                return []

        lengths = {number: self._request_length(images[number]) for number in order}
        sizes = {"replies": replies, "reply_tokens": reply_tokens}
        try:
            found = decode_all(self._model.network, lengths, prepare, search, limit=self._settings.batch_size, **sizes)
        except torch.OutOfMemoryError:
            raise FormulaKitError("one image doesn't fit in the GPU's memory; lower --max-tiles") from None
        return [found[number] if number in found else refused[number] for number in range(len(images))]

    def _request_length(self, image: Image.Image) -> int:
        try:
            return self._model.request_length(image.size)
        except (AttributeError, ValueError):  # A processor that doesn't tile, or that will refuse this image.
            return _UNKNOWN_LENGTH

    def _text(self, reply: Reply) -> str:
        tokenizer = self._model.tokenizer
        return str(tokenizer.decode(reply.content, skip_special_tokens=True, clean_up_tokenization_spaces=False))
