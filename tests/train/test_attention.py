import pytest
import torch
from PIL import Image

from formula_kit.model.model import load_model
from formula_kit.model.scratch import create_model
from formula_kit.model.shape import Shape, Tower
from formula_kit.train.attention import use_plain_products


@pytest.mark.parametrize("length", [40, 300, 1000, 1200], ids=["at once", "in bands", "a head at a time", "fused"])
def test_plain_products_give_the_stock_attention_with_shared_heads_and_left_padding(length):
    torch.manual_seed(0)
    shape = Shape(llm=Tower(layers=2, width=64, heads=4, mlp=64), key_value_heads=2)
    model = create_model(shape, load_model("nano", weights=False).tokenizer)
    for name, weight in model.network.named_parameters():
        if "v_proj" in name or "o_proj" in name:  # So that attention decides the result.
            weight.data *= 10
    inputs = model.encode([Image.effect_noise((width, 60), 80).convert("RGB") for width in (60, 120, 60)])
    more = torch.randint(10, 500, (3, length))
    inputs["input_ids"] = torch.cat([inputs["input_ids"], more], 1)
    inputs["attention_mask"] = present = torch.cat([inputs["attention_mask"], torch.ones_like(more)], 1).bool()
    assert not present.all()

    def hidden(precision):
        with torch.no_grad(), model.computing(precision):
            return model.network.base_model(**inputs)[0][present]

    stock = hidden("float32")
    use_plain_products(model.network)
    torch.testing.assert_close(hidden("float32"), stock, atol=1e-4, rtol=1e-4)
    assert (hidden("bfloat16") - stock).norm() < 0.03 * stock.norm()
