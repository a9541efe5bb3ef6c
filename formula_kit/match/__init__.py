"""The matcher: a learned measure of how well a formula fits an image. Importing this needs no PyTorch."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from formula_kit.extras import install_advice
from formula_kit.match.fit import Fit
from formula_kit.progress import log

if TYPE_CHECKING:
    from formula_kit.match.matcher import Matcher

__all__ = ["Fit", "load_matcher", "matcher_on_demand"]


def load_matcher(model: str | Path = "nano", *, device: str | None = None) -> "Matcher":
    """The matcher that is kept with a model: the bundled one, or the stage of a run that a `matcher` pass made."""
    from formula_kit.match.matcher import Matcher

    return Matcher.load(model, device)


def matcher_on_demand(model: str | Path | None) -> Callable[[], "Matcher | None"]:
    """Loads the bundled matcher when it is first needed, since PyTorch takes seconds to import, or gives None without.

    Another one is loaded at once, so that a wrong name is refused before any work. It runs on the CPU, which leaves a
    GPU's memory to the model that reads.
    """

    @cache
    def load() -> "Matcher | None":
        if model == "nano" and not all(map(find_spec, ("torch", "torchvision", "transformers"))):
            log.info("The matcher judges images that rendering can't. To have it, %s", install_advice("torch"))
            return None
        return None if model is None else load_matcher(model, device="cpu")

    if model != "nano":
        load()
    return load
