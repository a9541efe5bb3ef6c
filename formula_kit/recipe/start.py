"""The model that a recipe starts from, and each of its passes."""

from pathlib import Path

from formula_kit.dataset import DEFAULT_PROMPT
from formula_kit.errors import FormulaKitError
from formula_kit.model.model import WIDE_IMAGE, Model, load_model
from formula_kit.model.scratch import create_model, fit_tokenizer
from formula_kit.model.shape import Shape
from formula_kit.recipe.data import RunData
from formula_kit.recipe.schema import SCRATCH, Recipe


def starting_model(recipe: Recipe, data: RunData, folder: Path) -> str | Path:
    """The recipe's model. One from scratch is written to `folder`, with a tokenizer fitted to the training labels."""
    if recipe.model != SCRATCH:
        return recipe.model
    if not folder.exists():
        shape, prompt = recipe.shape or Shape(), recipe.prompt or DEFAULT_PROMPT
        tokenizer = fit_tokenizer((sample.latex or "" for sample in data.for_pass(())), shape.vocabulary, prompt)
        create_model(shape, tokenizer, prompt=prompt, seed=recipe.seed).save(folder)
    return folder


def outline(recipe: Recipe, source: str | Path, tile: int | None) -> Model:
    """The model without its weights, as a pass with this tile sees it."""
    model = load_model(source, prompt=recipe.prompt, max_tiles=recipe.max_tiles, tile=tile, weights=False)
    if tile and (request := model.request_length(WIDE_IMAGE)) >= recipe.max_length:
        raise FormulaKitError(
            f"with tile {tile}, a wide image alone takes {request:,} tokens; raise max_length above that and an answer"
        )
    return model


def fineness(model: Model) -> int:
    """Orders models by the tokens that they give an image."""
    return model.request_length((1, 1))


def retiled(source: str | Path, tile: int, folder: Path) -> Path:
    """A copy of a checkpoint with tiles of another size, which every back end then loads as it would any other."""
    if not folder.exists():
        load_model(source, tile=tile, device="cpu", precision="float32").save(folder)
    return folder
