import importlib.util
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from formula_kit.cli.main import main

# Tests run one process a core, and libraries that each start a thread a core would fight over them.
os.environ.setdefault("OMP_NUM_THREADS", "1")


# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    if marked := [item for item in items if item.get_closest_marker("cuda")]:
        torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
        if not (torch and torch.cuda.is_available()):
            for item in marked:
                item.add_marker(pytest.mark.skip(reason="there is no CUDA device"))


def pytest_configure(config):
    """A process sees the GPUs or doesn't, so `pytest -m cuda` runs the tests that need one, and nothing else does."""
    if config.option.markexpr != "cuda":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data."""
    if not SHARED.is_dir():
        pytest.skip("the outside data in ../shared is absent")
    return SHARED


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run `formula-kit` in this process."""

    def run(*args):
        capsys.readouterr()
        status = main([str(arg) for arg in args])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def short_formulas(tmp_path_factory):
    """A generated dataset of 48 short formulas."""
    from formula_kit.data_gen import generate_dataset

    folder = tmp_path_factory.mktemp("short") / "data"
    generate_dataset(folder, count=48, seed=7, max_symbols=8, workers=1)
    return folder


@pytest.fixture(scope="session")
def untrained(tmp_path_factory, short_formulas):
    """The folder of a small InternVL with random weights."""
    from formula_kit.dataset import read_samples
    from formula_kit.model.scratch import create_model, fit_tokenizer
    from formula_kit.model.shape import Shape

    folder = tmp_path_factory.mktemp("untrained") / "model"
    tokenizer = fit_tokenizer((sample.latex for sample in read_samples(short_formulas)), 400)
    create_model(Shape(vocabulary=400), tokenizer).save(folder)
    return folder


@pytest.fixture(scope="session")
def idefics(tmp_path_factory):
    """A small random Idefics3, whose processor pads the tiles of a batch."""
    from transformers import Idefics3Config, Idefics3ForConditionalGeneration, Idefics3ImageProcessor, Idefics3Processor

    from formula_kit.model.model import Model, load_model

    tokenizer = load_model("nano", weights=False).tokenizer
    tiles = Idefics3ImageProcessor(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    processor = Idefics3Processor(tiles, tokenizer, image_seq_len=4, chat_template="<image>Read it.")
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = Idefics3Config(
        vision_config=tower | {"image_size": 32, "patch_size": 8},
        text_config=tower | {"model_type": "llama", "num_key_value_heads": 1, "vocab_size": len(tokenizer)},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        scale_factor=2,
        pad_token_id=tokenizer.pad_token_id,
    )
    folder = tmp_path_factory.mktemp("idefics") / "model"
    Model(Idefics3ForConditionalGeneration(config), processor, "Read it.").save(folder)
    return folder
