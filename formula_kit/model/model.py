"""A network with its processor and prompt. Training, GRPO, prediction and export all feed it through this class."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, PreTrainedConfig
from transformers.utils import logging as transformers_logging

from formula_kit.dataset.sample import DEFAULT_PROMPT
from formula_kit.errors import FormulaKitError
from formula_kit.files import atomic
from formula_kit.latex import spaced
from formula_kit.model.chat import ORIGINAL_TYPE
from formula_kit.model.checkpoint import PROMPT_FILE, Habits, Spelling, fetch_model, read_habits, write_habits
from formula_kit.model.hardware import pick_device
from formula_kit.model.original import read_original, write_original
from formula_kit.model.precision import pick_dtype
from formula_kit.model.shape import Precision
from formula_kit.model.tiles import limit_tiles, resize_tiles

WIDE_IMAGE = (4000, 100)
"""A size that uses the whole tile budget."""
# Models that were pretrained to read formulas in a way of their own, by `model_type`.
_PRETRAINED_HABITS = {"idefics3": Habits("Convert formula to LaTeX.", "spaced")}


@dataclass
class Model:
    """Any image-text model of transformers."""

    network: Any
    processor: Any
    prompt: str
    original: Path | None = None
    """The folder that it came from, if that is in InternVL's original format. It is saved in that format again."""
    trained_prompt: str | None = None
    """The prompt that was saved with it, if any."""
    spelling: Spelling = "compact"

    @property
    def tokenizer(self) -> Any:
        return self.processor.tokenizer

    @property
    def end_token(self) -> int:
        return int(self.tokenizer.eos_token_id)

    @property
    def end_tokens(self) -> set[int]:
        """Where a reply stops: at the token that training teaches, and at any that the checkpoint lists."""
        listed = self.network.generation_config.eos_token_id
        return {self.end_token, *([listed] if isinstance(listed, int) else listed or [])}

    @property
    def conversation(self) -> list[dict[str, Any]]:
        """The request for one image, as chat messages."""
        return [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": self.prompt}]}]

    @cached_property
    def _request(self) -> str:
        return str(self.processor.apply_chat_template(self.conversation, add_generation_prompt=True, tokenize=False))

    @cached_property
    def request(self) -> list[int]:
        """The tokens of the request for a small image."""
        return list(self.encode([Image.new("RGB", (64, 64))])["input_ids"][0].tolist())

    def encode(self, images: Sequence[Image.Image]) -> dict[str, torch.Tensor]:
        """The network's inputs that ask for each image's formula, padded on the left, on the CPU."""
        inputs = self.processor(
            images=[[image] for image in images],
            text=[self._request] * len(images),
            padding=True,
            padding_side="left",
            return_tensors="pt",
        )
        return dict(inputs)

    def encode_answer(self, latex: str) -> list[int]:
        """The tokens that the model should reply with. A label that spells a special token stays text."""
        latex = spaced(latex) if self.spelling == "spaced" else latex
        return [*self._speller.encode(latex, add_special_tokens=False, split_special_tokens=True), self.end_token]

    @cached_property
    def _speller(self) -> Any:
        # A tokenizer keeps a call's options as its state, so threads can share one only if their options agree.
        return copy.deepcopy(self.tokenizer)

    def request_length(self, size: tuple[int, int]) -> int:
        """The tokens that `encode` gives an image of this width and height, without preparing its pixels."""
        width, height = size
        tiles = self.processor.image_processor.get_number_of_image_patches(height, width, {"crop_to_patches": True})
        key = tuple(tiles) if isinstance(tiles, Sequence) else tiles
        if key not in self._lengths:
            self._lengths[key] = self.encode([Image.new("RGB", size)])["input_ids"].shape[1]
        return self._lengths[key]

    @cached_property
    def _lengths(self) -> dict[object, int]:
        return {}

    def save(self, folder: Path) -> None:
        """Write a checkpoint in the format that it came in, whole or not at all."""
        with atomic(folder) as scratch:
            if self.original:
                write_original(self.network, self.processor, self.original, scratch)
            else:
                self.network.save_pretrained(scratch)
                self.processor.save_pretrained(scratch)
            write_habits(scratch, Habits(self.prompt, self.spelling))


def reply_budget(answer_tokens: int) -> int:
    """The tokens after which a reply can't be the answer, however it spells it."""
    return 2 * answer_tokens + 32


def load_model(
    model: str | Path = "nano",
    *,
    prompt: str | None = None,
    spelling: Spelling | None = None,
    max_tiles: int | None = None,
    tile: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    weights: bool = True,
) -> Model:
    """Load any model that `find_model` knows. The prompt, spelling and tile budget default to its own.

    With another `tile`, in pixels, it reads badly until it has been trained again.
    Without `weights` the network has only its shape, which is enough to count parameters and tokens.
    """
    transformers_logging.disable_progress_bar()
    where = fetch_model(model, weights=weights)
    source, adapters = where.checkpoint, where.adapters if weights else ()
    try:
        place = pick_device(device) if weights else torch.device("meta")
        dtype = pick_dtype(place, precision) if weights else None
        stored = torch.float32 if adapters else dtype  # A merge in 16 bits would round small updates away.
        if PreTrainedConfig.get_config_dict(source)[0].get("model_type") == ORIGINAL_TYPE:
            original = Path(source)
            network, processor = read_original(original, stored)
        else:
            original, (network, processor) = None, _read_stock(source, stored)
    except (OSError, ValueError) as error:
        raise FormulaKitError(f"can't load the model {model}: {str(error).strip().splitlines()[0]}") from error
    if adapters:
        from formula_kit.model.adapters import merge_adapters  # peft takes a second to import.

        network = merge_adapters(network, adapters).requires_grad_(True)
        for weight in network.parameters():  # Not the buffers: the rotary frequencies stay in float32.
            weight.data = weight.data.to(dtype)
    saved = Path(source, PROMPT_FILE)
    trained = read_habits(saved) if saved.is_file() else None
    own = trained or _PRETRAINED_HABITS.get(network.config.model_type, Habits(DEFAULT_PROMPT))
    if max_tiles is not None:
        limit_tiles(processor.image_processor, max_tiles)
    if tile is not None:
        if original:
            raise FormulaKitError("a model in the original format keeps its tile size; use its -HF form")
        resize_tiles(network, processor, tile)
    try:
        network.to(place)
    except torch.OutOfMemoryError:
        raise FormulaKitError(f"the model {model} doesn't fit in the memory that is free on {place}") from None
    trained_prompt = trained.prompt if trained and not where.has_outside_adapter else None
    prompt = own.prompt if prompt is None else prompt
    return Model(network.eval(), processor, prompt, original, trained_prompt, spelling or own.spelling)


def _read_stock(source: str, dtype: torch.dtype | None) -> tuple[Any, Any]:
    config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    processor = AutoProcessor.from_pretrained(source, trust_remote_code=False)
    if config.model_type == "internvl":
        # Configs from transformers 4 say this of the language model only, and version 5 takes the top's default.
        config.tie_word_embeddings = config.text_config.tie_word_embeddings
    if dtype is not None:
        return AutoModelForImageTextToText.from_pretrained(source, config=config, dtype=dtype), processor
    with torch.device("meta"):
        return AutoModelForImageTextToText.from_config(config), processor
