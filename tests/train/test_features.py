import pytest
import torch
from transformers import InternVLVisionModel
from transformers.models.idefics3.modeling_idefics3 import Idefics3VisionTransformer

from formula_kit.augment import Degradation
from formula_kit.dataset import read_samples
from formula_kit.train.job import Job
from formula_kit.train.log import RunLog
from formula_kit.train.loop import train_pass
from formula_kit.train.settings import Pass, Runtime

SAMPLES, EPOCHS = 6, 3


@pytest.fixture
def train(untrained, short_formulas, tmp_path_factory, monkeypatch):
    """Train, and return the losses and how many tiles went through the vision tower."""
    tiles = []

    def counting(forward):
        def counted(self, pixel_values, **options):
            tiles.append(len(pixel_values))
            return forward(self, pixel_values, **options)

        return counted

    for tower in (InternVLVisionModel, Idefics3VisionTransformer):
        monkeypatch.setattr(tower, "forward", counting(tower.forward))

    def run(parts, degradation=None, model=untrained, **runtime):
        tiles.clear()
        folder, samples = tmp_path_factory.mktemp("pass"), list(read_samples(short_formulas))[:SAMPLES]
        options = {"degradation": degradation, "runtime": Runtime().model_copy(update=runtime)}
        job = Job(model, folder / "model", folder / "scratch", samples, RunLog(folder), **options)
        train_pass(job, Pass(name="one", parts=parts, epochs=EPOCHS, batch_size=3, learning_rate=0.003, rank=4))
        return [row["loss"] for row in job.log.rows()], sum(tiles)

    return run


@pytest.mark.parametrize("architecture", ["untrained", "idefics"])
@pytest.mark.parametrize("parts", [("llm",), ("llm", "projector")], ids="+".join)
def test_a_frozen_tower_sees_each_clean_image_once_and_the_losses_stay(train, parts, architecture, request):
    model = request.getfixturevalue(architecture)
    losses, tiles = train(parts, model=model)
    plain_losses, plain_tiles = train(parts, model=model, feature_cache_mb=0)
    assert tiles * EPOCHS == plain_tiles
    torch.testing.assert_close(losses, plain_losses, rtol=1e-5, atol=0)


def test_a_full_cache_costs_time_but_changes_no_bit(train):
    (losses, tiles), (cramped_losses, cramped_tiles) = train(("llm",)), train(("llm",), feature_cache_mb=0.03)
    assert tiles < cramped_tiles < tiles * EPOCHS
    assert cramped_losses == losses


@pytest.mark.parametrize(("parts", "degradation"), [(("vision",), None), (("llm",), Degradation(only=("rotation",)))])
def test_nothing_is_reused_when_the_tower_or_the_pixels_change(train, parts, degradation):
    assert train(parts, degradation) == train(parts, degradation, feature_cache_mb=0)
