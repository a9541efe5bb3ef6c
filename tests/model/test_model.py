import json
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from formula_kit.dataset import DEFAULT_PROMPT
from formula_kit.errors import FormulaKitError
from formula_kit.model.checkpoint import NANO, find_model
from formula_kit.model.model import load_model
from formula_kit.model.parts import add_adapter, part_of


@pytest.fixture(scope="module")
def nano():
    return load_model("nano")


def test_nano_is_a_stock_internvl_of_at_most_15_mb(nano):
    assert (type(nano.network).__name__, type(nano.processor).__name__) == (
        "InternVLForConditionalGeneration",
        "InternVLProcessor",
    )
    assert sum(file.stat().st_size for file in NANO.iterdir()) <= 15_000_000
    assert nano.prompt == DEFAULT_PROMPT


@given(
    st.text()
    | st.lists(st.sampled_from([r"\alpha", r"\in", "fty", " ", "{", "\\", "<|im_end|>", "<IMG_CONTEXT>"])).map("".join)
)
def test_nano_spells_any_text_and_only_its_last_token_is_special(nano, text):
    *body, end = nano.encode_answer(text)
    assert nano.tokenizer.decode(body) == text
    assert end == nano.end_token
    assert not set(body) & set(nano.tokenizer.all_special_ids)


@pytest.mark.parametrize("size", [(40, 40), (400, 40), (3000, 30), (150, 200), (1, 1)])
def test_a_request_is_as_long_as_foretold(nano, size):
    for width, height in (size, (size[0] + 1, size[1])):
        assert (
            nano.request_length((width, height))
            == nano.encode([Image.new("RGB", (width, height))])["input_ids"].shape[1]
        )


def test_the_prompt_and_the_tile_budget_are_saved_with_the_checkpoint(untrained, tmp_path):
    load_model(untrained, prompt="Read it.", max_tiles=3).save(tmp_path / "saved")
    model = load_model(tmp_path / "saved")
    inputs = model.encode([Image.new("RGB", (900, 30))])
    assert "Read it." in model.tokenizer.decode(inputs["input_ids"][0])
    assert len(inputs["pixel_values"]) == 3 + 1


def test_merged_weights_equal_adapted_ones(untrained):
    model = load_model(untrained)
    inputs = model.encode([Image.effect_noise((200, 40), 80).convert("RGB")])
    plain = model.network(**inputs).logits
    adapted = add_adapter(model.network, ["llm", "projector", "vision"], rank=4, alpha=8)
    torch.manual_seed(0)
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.05)
    expected = adapted(**inputs).logits
    merged = adapted.merge_and_unload()
    assert not any("lora" in name for name in merged.state_dict())
    assert not torch.allclose(expected, plain, atol=1e-2)
    torch.testing.assert_close(merged(**inputs).logits, expected, atol=1e-4, rtol=1e-4)


def test_every_weight_belongs_to_a_part(nano):
    assert {part_of(name) for name, _ in nano.network.named_parameters()} == {"llm", "projector", "vision"}


@pytest.mark.parametrize("name", ["nanoo", "./missing", "tests/missing", "runs/none", "/no/such", "a/b/c"])
def test_a_mistyped_path_is_not_taken_for_a_hub_id(name, request, monkeypatch):
    monkeypatch.chdir(request.config.rootpath)
    with pytest.raises(FormulaKitError, match="is not"):
        find_model(name)
    assert find_model("OpenGVLab/InternVL3_5-1B-HF").checkpoint == "OpenGVLab/InternVL3_5-1B-HF"


def test_a_config_that_unties_only_its_language_model_keeps_its_head(untrained, tmp_path):
    folder = shutil.copytree(untrained, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    del config["tie_word_embeddings"]
    (folder / "config.json").write_text(json.dumps(config))
    assert load_model(folder, weights=False).network.num_parameters() == load_model(untrained).network.num_parameters()
    assert not load_model(folder).network.config.tie_word_embeddings


def test_resized_tiles_are_saved_and_keep_the_positions_of_their_corners(nano, tmp_path):
    load_model("nano", tile=120).save(tmp_path / "model")
    larger, image = load_model(tmp_path / "model"), Image.new("RGB", (300, 100))
    inputs = larger.encode([image])
    assert inputs["pixel_values"].shape == (4, 3, 120, 120)
    assert (inputs["input_ids"] == larger.network.config.image_token_id).sum() == 4 * 36
    assert larger.network(**inputs).logits.shape[1] == larger.request_length(image.size)
    old, new = (model.network.model.vision_tower.embeddings.position_embeddings[0] for model in (nano, larger))
    side = round((len(old) - 1) ** 0.5)
    torch.testing.assert_close(new[[0, 1, 12, -12, -1]], old[[0, 1, side, -side, -1]])


def test_a_tile_must_hold_whole_tokens():
    with pytest.raises(FormulaKitError, match="a multiple of 20"):
        load_model("nano", tile=90, weights=False)


def test_a_published_idefics3_is_spaced_and_one_that_the_first_release_trained_is_not(idefics, tmp_path):
    shutil.copytree(idefics, folder := tmp_path / "model")
    (folder / "formula_kit.json").write_text('{"format": 1, "prompt": "Read it."}')
    assert load_model(folder, weights=False).spelling == "compact"
    (folder / "formula_kit.json").unlink()
    assert load_model(folder, weights=False).spelling == "spaced"
