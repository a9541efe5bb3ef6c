"""What prediction asks of a model, whether it is in this process or on a server."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from PIL import Image

from formula_kit.errors import FormulaKitError
from formula_kit.model.checkpoint import find_model
from formula_kit.predict.prediction import Answer
from formula_kit.predict.settings import Checkpoint, Decoding, Endpoint

if TYPE_CHECKING:
    from formula_kit.model.model import Model

type AnyModel = str | Path | Checkpoint | Model | Endpoint
"""A name that `load_model` takes, alone or with options; a loaded model; or a server."""
type Models = AnyModel | Sequence[AnyModel]


class Backend(Protocol):
    window: int
    """How many images to take together: enough to sort and batch, and few enough to save the work often."""

    @property
    def takes_grammar(self) -> bool: ...

    def identity(self) -> object:
        """JSON that changes when the answers would, so that a job is never resumed with another model."""

    def answers(self, images: Sequence[Image.Image], *, grammar: bool) -> list[Answer]:
        """An answer for each image, kept inside the grammar if that is asked for and the model takes one."""

    def alternatives(self, images: Sequence[Image.Image], answers: Sequence[Answer]) -> list[list[str]]:
        """Further answers for each image, the likeliest first."""


def listed_models(models: Models) -> list[AnyModel]:
    listed = list(models) if isinstance(models, Sequence) and not isinstance(models, str) else [models]
    if not listed:
        raise FormulaKitError("the list of models is empty")
    return listed


def needs_sizes(models: Models) -> bool:
    """Whether a tile budget is to be chosen from the images."""
    return any(isinstance(model, Checkpoint) and model.max_tiles == "auto" for model in listed_models(models))


def model_folders(models: Models) -> Iterator[Path]:
    """Where their files are, if they are on this machine."""
    for model in listed_models(models):
        if isinstance(model, str | Path | Checkpoint):
            yield from find_model(model.model if isinstance(model, Checkpoint) else model).folders
        else:
            name = model.model if isinstance(model, Endpoint) else model.original or model.network.name_or_path
            if name and Path(name).is_dir():
                yield Path(name)


@contextmanager
def open_backend(model: AnyModel, settings: Decoding, sizes: Callable[[], list[tuple[int, int]]]) -> Iterator[Backend]:
    """`sizes` gives the images' widths and heights, and is called only for `max_tiles="auto"`."""
    if isinstance(model, Endpoint):
        from formula_kit.predict.client import Client
        from formula_kit.predict.remote import RemoteBackend

        with closing(Client(model)) as client:
            yield RemoteBackend(client, model, settings)
    else:
        from formula_kit.predict.local import LocalBackend, load_checkpoint

        if isinstance(model, str | Path):
            # As text, a relative `Path` could pass for `nano` or a hub id.
            model = Checkpoint(model=str(model.expanduser().absolute()) if isinstance(model, Path) else model)
        yield LocalBackend(
            load_checkpoint(model, settings, sizes) if isinstance(model, Checkpoint) else model, settings
        )
