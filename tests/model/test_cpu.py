import pytest
import torch
from PIL import Image

from formula_kit.model.cpu import matmul_attention, onednn_linear, reading_fast
from formula_kit.model.model import load_model
from formula_kit.train.forward import image_features


@pytest.mark.parametrize("length", [40, 300, 1000, 1200], ids=["at once", "in bands", "a head at a time", "fused"])
@pytest.mark.parametrize("kind", ["causal", "masked", "open"])
def test_matmuls_give_the_stock_attention_with_shared_heads(length, kind):
    torch.manual_seed(0)
    query, key, value = (torch.randn(3, heads, length, 4) for heads in (4, 2, 2))
    mask = torch.randn(3, 1, length, length) if kind == "masked" else None
    stock = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=kind == "causal", scale=0.7, enable_gqa=True
    )
    ours = matmul_attention(query, key, value, mask, causal=kind == "causal", scaling=0.7, dropout=0)
    torch.testing.assert_close(ours, stock.transpose(1, 2), atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
def test_onednn_gives_the_linear_function():
    torch.manual_seed(0)
    given = [torch.randn(shape, requires_grad=True) for shape in ((15, 70, 160), (200, 160), (200,))]
    above = torch.randn(15, 70, 200)
    ours, stock = onednn_linear(*given), torch.nn.functional.linear(*given)
    assert "OneDnn" in ours.grad_fn.name()
    results = [(made, *torch.autograd.grad(made, given, above)) for made in (ours, stock)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("architecture", ["untrained", "idefics"])
def test_a_vision_tower_reads_with_matmuls_in_bfloat16_and_is_then_as_it_was(architecture, request, monkeypatch):
    model = load_model(request.getfixturevalue(architecture), precision="bfloat16")
    pixels = model.encode([Image.effect_noise((90, 30), 60).convert("RGB")])["pixel_values"].bfloat16()

    def features():
        return image_features(model.network, {"pixel_values": pixels}).projected

    stock = features()
    with monkeypatch.context() as patch, reading_fast(model.network):
        patch.delattr(torch.nn.functional, "scaled_dot_product_attention")
        assert (features() - stock).norm() < 0.02 * stock.norm()
    assert model.network.config.vision_config._attn_implementation == "sdpa"
