import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from formula_kit.dataset import read_samples
from formula_kit.model.model import load_model
from formula_kit.train.batches import batches
from formula_kit.train.job import Job
from formula_kit.train.layers import onednn_product, streamline
from formula_kit.train.log import RunLog
from formula_kit.train.loop import make_trainable, prepare_network, train_pass
from formula_kit.train.loss import _cross_entropy, answer_loss, split_head
from formula_kit.train.settings import Pass, Runtime

EVERYTHING = ("llm", "projector", "vision")


@pytest.fixture
def job(short_formulas, tmp_path):
    return Job("nano", tmp_path / "model", tmp_path / "scratch", list(read_samples(short_formulas)), RunLog(tmp_path))


def gradient(job, settings, precision, *, stock):
    model = job.load()
    torch.manual_seed(0)
    make_trainable(model.network, settings)
    weights = {name: weight for name, weight in model.network.named_parameters() if weight.requires_grad}
    for name, weight in weights.items():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.01)
    if not stock:
        streamline(model.network, getattr(torch, precision), compiled=False)
    head = model.network.get_output_embeddings() if stock else split_head(model.network)
    model.network.train()
    with model.computing(precision):
        loss = sum(answer_loss(model, head, piece) for piece in next(batches(model, job, settings)))
    return torch.cat([one.flatten() for one in torch.autograd.grad(loss, list(weights.values()))])


@pytest.mark.parametrize(
    ("changes", "precision", "tolerance"),
    [
        ({"rank": 32}, "float32", 1e-4),
        ({"rank": 2, "alpha": 4}, "float32", 1e-4),
        ({"dropout": 0.1, "parts": ("projector", "vision")}, "float32", 1e-4),
        ({"method": "full"}, "float32", 1e-4),
        ({"rank": 32}, "bfloat16", 0.2),
    ],
    ids=["folded", "factored", "dropout", "full", "bfloat16"],
)
def test_the_streamlined_network_has_the_gradient_of_the_stock_one(job, changes, precision, tolerance):
    settings = Pass(**{"name": "one", "parts": EVERYTHING, "batch_size": 24, **changes})
    stock, ours = (gradient(job, settings, precision, stock=stock) for stock in (True, False))
    assert (ours - stock).norm() < tolerance * stock.norm()


def test_a_checkpointed_layer_does_not_repeat_its_last_product(job):
    model, settings = job.load(), Pass(name="one", parts=("llm",), batch_size=2)
    make_trainable(model.network, settings)
    streamline(model.network, torch.bfloat16, compiled=False)
    prepare_network(model, Runtime(gradient_checkpointing=True))
    with model.computing("bfloat16"):
        loss = answer_loss(model, model.network.get_output_embeddings(), next(batches(model, job, settings))[0])
    repeated = []

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            repeated.append(operation == torch.ops.aten.addmm_.default)
            return operation(*args, **kwargs or {})

    with Products():
        loss.backward()
    assert sum(repeated) == 6 * model.network.config.text_config.num_hidden_layers  # Of seven in each layer.


def test_the_loss_over_a_large_vocabulary_is_the_plain_one():
    torch.manual_seed(0)
    logits, targets = torch.randn(30, 151_936), torch.randint(151_936, (30,))
    expected = torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
    torch.testing.assert_close(_cross_entropy(logits, targets), expected)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
def test_the_onednn_product_is_the_linear_function():
    torch.manual_seed(0)
    given = [torch.randn(shape, requires_grad=True) for shape in ((15, 70, 160), (200, 160), (200,))]
    above = torch.randn(15, 70, 200)
    ours, stock = onednn_product(*given), torch.nn.functional.linear(*given)
    assert "OneDnn" in ours.grad_fn.name()
    results = [(made, *torch.autograd.grad(made, given, above)) for made in (ours, stock)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)


def test_a_pass_in_bfloat16_saves_its_frozen_weights_unrounded(job):
    job = Job(**{**vars(job), "runtime": Runtime(precision="bfloat16")})
    train_pass(job, Pass(name="one", parts=("projector",), steps=2, batch_size=4))
    before, after = (load_model(source, device="cpu").network.state_dict() for source in ("nano", job.destination))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {f"model.multi_modal_projector.linear_{number}.weight" for number in (1, 2)}
