"""How answers are decoded, and where the model is."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from formula_kit.model.shape import Precision
from formula_kit.settings import Settings

Mode = Literal["hosted", "greedy", "constrained", "checked"]
HOSTED_TOKENS = 1024
"""Where the competition's evaluator stops a reply."""


class Decoding(Settings):
    """Every mode gives the same answers on every run."""

    mode: Mode = "checked"
    """`hosted` imitates the competition's evaluator. `constrained` adds the grammar, and `checked` rendering."""
    max_new_tokens: PositiveInt = HOSTED_TOKENS
    batch_size: PositiveInt | None = None
    """The most images at a time. By default, and at most, as many as the device's memory holds."""
    candidates: NonNegativeInt = 4
    """Further answers to ask for where the check leaves doubt: beams of a local model, or samples of a server."""
    matcher: str | None = "nano"
    """The model whose matcher ranks answers in `checked` mode, where rendering can't. It needs PyTorch."""
    seed: NonNegativeInt = 0
    """For whatever is sampled."""

    @property
    def budget(self) -> int:
        """The most tokens of a reply. `hosted` never allows more than the host."""
        return min(self.max_new_tokens, HOSTED_TOKENS) if self.mode == "hosted" else self.max_new_tokens

    @property
    def constrained(self) -> bool:
        return self.mode in ("constrained", "checked")


class Checkpoint(Settings):
    """The arguments of `load_model`, for a model that is loaded only once the job has been found usable."""

    model: str = "nano"
    prompt: str | None = None
    max_tiles: PositiveInt | Literal["auto"] | None = None
    """`auto` is the least budget that shrinks none of the images."""
    device: str | None = None
    precision: Precision = "auto"


class Endpoint(Settings):
    """A server with OpenAI's chat API. Its key, if it needs one, is read from `FORMULA_KIT_API_KEY`."""

    url: str
    model: str | None = None
    """The server's name for the model. By default, the only one that it lists."""
    prompt: str | None = None
    """By default the one saved with the model, if its name is a folder here, or else the competition's."""
    original_format: bool = False
    """Ask as the original format's `chat` does, with its system message, even if the model's name doesn't tell."""
    concurrency: PositiveInt = 8
    timeout: PositiveFloat = 120
    """Seconds for one request."""
    retries: NonNegativeInt = 4
