"""A trained matcher with the model that it reads through, and its file."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from formula_kit.decoding.checking import InputImage
from formula_kit.errors import FormulaKitError
from formula_kit.images import ImageLike
from formula_kit.latex.tokens import TOKEN, tokenize
from formula_kit.latex.tree import Span
from formula_kit.match.fit import Fit
from formula_kit.match.network import WIDE, MatcherNetwork, pair_scores
from formula_kit.match.reading import read
from formula_kit.match.symbols import as_read, is_unseen
from formula_kit.match.views import further_views, second_view
from formula_kit.model.checkpoint import find_model
from formula_kit.model.model import Model, load_model
from formula_kit.parallel import batched

MATCHER_FILE = "matcher.safetensors"
FORMAT = 1
MAX_TOKENS = 1024
"""A longer formula is not judged. The competition's evaluator stops a reply there too."""
_WINDOW = 128
_LARGEST = 1_000_000  # Pixels of a picture: ten times what the tiles of `nano` hold. It bounds a window's memory.


@dataclass(frozen=True)
class Matcher:
    model: Model
    network: MatcherNetwork
    known: frozenset[str]
    """The commands and characters that it has seen often enough to judge."""

    @classmethod
    def load(cls, name: str | Path, device: str | None = None) -> "Matcher":
        where = find_model(name)
        if where.adapters or not (file := Path(where.checkpoint, MATCHER_FILE)).is_file():
            raise FormulaKitError(f"{name} has no matcher; a recipe's pass with `kind: matcher` trains one")
        model = load_model(name, device=device, precision="float32")
        try:
            with safetensors.safe_open(file, "pt") as stored:
                record = json.loads(stored.metadata()["formula_kit"])
            if record["format"] > FORMAT:
                raise FormulaKitError(f"{file} was written by a newer formula-kit")
            weights = safetensors.torch.load_file(file)
            network = new_network(model.network, cross_attention="cross_attention.out.weight" in weights)
            if not torch.equal(weights["fingerprint"], network.fingerprint):
                raise FormulaKitError(f"{file} is not this model's matcher; train it again")
            network.load_state_dict(weights)
        except (safetensors.SafetensorError, RuntimeError, KeyError, TypeError, json.JSONDecodeError):
            raise FormulaKitError(f"{file} is damaged") from None
        return cls(model, network.to(model.network.device).eval(), frozenset(record["known"]))

    def save(self, folder: Path) -> None:
        """Write the matcher's own weights into the folder of its model."""
        weights = {name: weight.cpu() for name, weight in self.network.state_dict().items()}
        record = json.dumps({"format": FORMAT, "known": sorted(self.known)})
        (folder / MATCHER_FILE).write_bytes(safetensors.torch.save(weights, {"formula_kit": record}))

    def fit(self, image: InputImage | ImageLike, latex: str) -> Fit:
        return self.fits([image], [[latex]])[0][0]

    def fits(self, images: Iterable[InputImage | ImageLike], formulas: Iterable[Sequence[str]]) -> list[list[Fit]]:
        """How well each of an image's formulas fits it."""
        pairs = zip(map(picture_of, images), formulas, strict=True)
        return [fits for window in batched(pairs, _WINDOW) for fits in self._fits(*zip(*window, strict=True))]

    def log_likelihoods(
        self, images: Iterable[InputImage | ImageLike], formulas: Iterable[Sequence[str]]
    ) -> list[list[float]]:
        """Of each of an image's formulas: the mean over four views, in which the model's errors mostly cancel."""
        means = []
        for window in batched(zip(map(picture_of, images), formulas, strict=True), _WINDOW):
            tokens = [[self._tokens(as_read(latex)) for latex in own] for _, own in window]
            views = zip(
                *([picture, second_view(picture), *further_views(picture)] for picture, _ in window), strict=True
            )
            for readings in zip(*(read(self.model, view, tokens) for view in views), strict=True):
                means.append(np.mean([[f.log_likelihood for f in own.formulas] for own in readings], 0).tolist())
        return means

    @torch.no_grad()
    def embed_images(self, images: Iterable[InputImage | ImageLike]) -> np.ndarray:
        """A unit vector for each image, whose product with its own formula's is the largest."""
        rows = []
        for window in batched(map(picture_of, images), _WINDOW):
            features = [
                reading.features for reading in read(self.model, list(map(second_view, window)), [()] * len(window))
            ]
            rows.append(self.network.image_pooling(self.network.encode_images(features)))
        return _stacked(rows)

    @torch.no_grad()
    def embed_formulas(self, formulas: Iterable[str]) -> np.ndarray:
        tokens = (torch.tensor(self._tokens(as_read(latex))) for latex in formulas)
        encoded = map(self.network.encode_formulas, batched(tokens, _WINDOW))
        return _stacked(map(self.network.formula_pooling, encoded))

    def _tokens(self, text: str) -> list[int]:
        return self.model.encode_answer(text)[:MAX_TOKENS]

    @torch.no_grad()
    def _fits(self, pictures: Sequence[Image.Image], formulas: Sequence[Sequence[str]]) -> list[list[Fit]]:
        network, texts = self.network, [list(map(as_read, own)) for own in formulas]
        if not any(texts):
            return [[] for _ in texts]
        readings = read(self.model, list(map(second_view, pictures)), [list(map(self._tokens, own)) for own in texts])
        images = network.encode_images([reading.features for reading in readings])
        faults = network.faults(images, [reading.formulas for reading in readings])
        fed = [formula for reading in readings for formula in reading.formulas]
        owners = [owner for owner, own in enumerate(texts) for _ in own]
        embedded = network.formula_pooling(network.encode_formulas([formula.tokens for formula in fed]))
        alike = ((network.image_pooling(images)[owners] * embedded).sum(1) >= network.least_similarity).tolist()
        probabilities, limit = network.probabilities(pair_scores(faults)).tolist(), float(network.most_entropy)

        def fit(row: int, latex: str, text: str) -> Fit:
            familiar = len(fed[row].tokens) < MAX_TOKENS and all(map(is_unseen, set(tokenize(text)) - self.known))
            resembles = familiar and alike[row] and fed[row].entropy <= limit
            (probability, confidence), worst = probabilities[row], self._worst(latex, text, faults[row])
            return Fit(probability, confidence, resembles, familiar, worst)

        fits = map(fit, count(), chain(*formulas), chain(*texts))
        return [list(islice(fits, len(own))) for own in texts]

    def _worst(self, latex: str, text: str, faults: Tensor) -> Span:
        """The first symbol of `latex` from the place of the likeliest fault in `text`, its normal form."""
        before = self.model.tokenizer.decode(self._tokens(text)[: int(faults.argmax())])
        moved = next((op for op in Levenshtein.opcodes(text, latex) if op.src_end > len(before)), None)
        place = len(latex) if moved is None else min(moved.dest_start + len(before) - moved.src_start, moved.dest_end)
        shown = (token for token in TOKEN.finditer(latex) if not is_unseen(token[0]) and token[0] not in "_^")
        return next((Span(*token.span()) for token in shown if token.end() > place), Span(len(latex), len(latex)))


def _stacked(embeddings: Iterable[Tensor]) -> np.ndarray:
    return torch.cat([torch.empty(0, WIDE), *(rows.cpu() for rows in embeddings)]).numpy()


def new_network(reader: Any, *, cross_attention: bool = True) -> MatcherNetwork:
    vocabulary, width = reader.get_input_embeddings().weight.shape
    network = MatcherNetwork(vocabulary, width, cross_attention=cross_attention)
    network.fingerprint.copy_(reader.get_output_embeddings().weight.detach()[:, 0])
    return network


def picture_of(image: InputImage | ImageLike) -> Image.Image:
    picture = (image if isinstance(image, InputImage) else InputImage.open(image)).close_up
    return picture.reduce(math.ceil(math.sqrt(picture.width * picture.height / _LARGEST)))
