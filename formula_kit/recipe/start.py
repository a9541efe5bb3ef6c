"""The model that a recipe starts from, and the one that each of its passes does."""

from collections.abc import Iterable
from pathlib import Path

import torch

from formula_kit.dataset import DEFAULT_PROMPT
from formula_kit.errors import FormulaKitError
from formula_kit.latex import spaced
from formula_kit.model.checkpoint import has_checkpoint
from formula_kit.model.model import WIDE_IMAGE, Model, load_model
from formula_kit.model.precision import MASTER
from formula_kit.model.scratch import create_model, fit_tokenizer
from formula_kit.model.shape import Shape
from formula_kit.model.tiles import HOSTED_TILES, least_budget
from formula_kit.progress import log
from formula_kit.recipe.data import RunData
from formula_kit.recipe.schema import SCRATCH, Recipe, Tiling


def starting_model(recipe: Recipe, data: RunData, folder: Path) -> str | Path:
    """The recipe's model. One from scratch is written to `folder`, with a tokenizer fitted to the training labels."""
    if recipe.model != SCRATCH:
        return recipe.model
    if not has_checkpoint(folder):
        shape, prompt = recipe.shape or Shape(), recipe.prompt or DEFAULT_PROMPT
        labels = (sample.latex or "" for sample in data.for_pass(()))
        tokenizer = fit_tokenizer(
            map(spaced, labels) if recipe.spelling == "spaced" else labels, shape.vocabulary, prompt
        )
        create_model(shape, tokenizer, prompt=prompt, seed=recipe.seed).save(folder)
    return folder


def tile_budget(recipe: Recipe, source: str | Path, sizes: Iterable[tuple[int, int]]) -> int | None:
    """The recipe's `max_tiles`, with `auto` worked out for images of these sizes. None keeps the model's."""
    last = recipe.tilings()[-1].budget or recipe.max_tiles
    if last is None:
        return None
    model = load_model(source, weights=False)
    if model.original and last not in ("auto", HOSTED_TILES):
        log.warning("The host cuts up to %d tiles for the original format, whatever max_tiles it had", HOSTED_TILES)
    if recipe.max_tiles == "auto":
        return HOSTED_TILES if model.original else least_budget(model.processor, sizes)
    return recipe.max_tiles


def weightless_models(recipe: Recipe, source: str | Path, max_tiles: int | None) -> dict[Tiling, Model]:
    """The model without its weights, for each tiling that a pass has."""
    models = {}
    for tiling in dict.fromkeys(recipe.tilings()):
        tile, budget = tiling.side, tiling.budget or max_tiles
        models[tiling] = load_model(
            source, prompt=recipe.prompt, spelling=recipe.spelling, max_tiles=budget, tile=tile, weights=False
        )
        if tile and (request := models[tiling].request_length(WIDE_IMAGE)) >= recipe.max_length:
            raise FormulaKitError(
                f"with tile {tile}, a wide image alone takes {request:,} tokens; "
                "raise max_length above that and an answer"
            )
    return models


def save_base(recipe: Recipe, source: str | Path, max_tiles: int | None, folder: Path) -> None:
    """Keep the starting model with the recipe's prompt, spelling and tile budget, so that the run needs no other."""
    model = load_model(
        source, prompt=recipe.prompt, spelling=recipe.spelling, max_tiles=max_tiles, device="cpu", precision=MASTER
    )
    # Published weights are mostly bfloat16, which then loses nothing and takes half the room.
    if all(torch.equal(weight, weight.bfloat16().float()) for weight in model.network.parameters()):
        model.network.to(torch.bfloat16)
    model.save(folder)


def with_tile(source: Path, tile: int, folder: Path) -> Path:
    """A copy of a checkpoint with tiles of another size, which every back end then loads as it would any other."""
    if not has_checkpoint(folder):
        load_model(source, tile=tile, device="cpu", precision=MASTER).save(folder)
    return folder
