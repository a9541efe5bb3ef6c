"""The stages of a GRPO step, each against the stock forward pass."""

import pytest
import torch

from formula_kit.dataset import Sample
from formula_kit.model.model import load_model
from formula_kit.render import render_batch
from formula_kit.rl.grpo.cost import grpo_footprint
from formula_kit.rl.grpo.selection import PromptSelector
from formula_kit.rl.grpo.settings import Grpo
from formula_kit.rl.grpo.tree import score_answers
from formula_kit.train.memory import MemoryPlan
from formula_kit.train.saving import keep_result, save_checkpoint
from formula_kit.train.settings import Runtime

prepare_networks = pytest.importorskip("formula_kit.rl.grpo.training", reason="GRPO needs trl").prepare_networks
FORMULAS = ["x", r"a+b=c", r"f(x)=\frac{1}{2}x^2+3x-7y+\sin z"]


@pytest.fixture(scope="module")
def samples():
    return [Sample(latex, latex, made.png) for latex, made in zip(FORMULAS, render_batch(FORMULAS), strict=True)]


def set_up(job, settings):
    model = job.load()
    plan = MemoryPlan(job, settings, grpo_footprint(model.network, settings, job.dtype, 100, 30))
    adapted, merged = prepare_networks(model.network, job, settings, plan)
    return model, plan, adapted, merged, PromptSelector(model, merged, job, settings, plan)


def alone(model, image, answer, temperature=1.0):
    """The stock forward pass on one image and one answer."""
    inputs = model.encode([image])
    ids = torch.cat([inputs["input_ids"], torch.tensor([answer])], 1)
    logits = model.network(input_ids=ids, pixel_values=inputs["pixel_values"]).logits[0, -len(answer) - 1 : -1]
    return (logits / temperature).log_softmax(-1)[range(len(answer)), list(answer)]


@pytest.mark.parametrize(
    ("architecture", "budget", "part"),
    [
        ("internvl", 8192, "projector"),
        ("internvl", 1, "vision"),
        ("idefics", 8192, "vision"),
        ("idefics", 1, "projector"),
    ],
)
def test_a_tree_gives_the_scores_and_gradients_of_separate_rows(make_job, samples, idefics, architecture, budget, part):
    source = idefics if architecture == "idefics" else "nano"
    job = make_job(source=source, samples=samples, runtime=Runtime(micro_batch_tokens=budget))
    settings = Grpo(name="one", method="full", parts=("llm", part), batch_size=3, candidates=1, temperature=0.8)
    (model, plan, _, _, selector), stock = set_up(job, settings), job.load()
    prompts, _ = selector.choose(range(3))
    assert len({len(prompt.input_ids) for prompt in prompts}) > 1
    answers = [
        (prompt, tuple(model.encode_answer(text.replace("@", prompt.example.sample.latex))))
        for text in ("@", "x+y", "@+1", "", "@", "@q")
        for prompt in prompts
    ]
    answers.append((prompts[0], answers[6][1][:2]))  # Cut off.
    scores, _ = score_answers(model.network, answers, settings, plan, job.dtype)
    expected = [alone(stock, prompt.example.image, answer, 0.8) for prompt, answer in answers]
    expected = torch.nn.utils.rnn.pad_sequence(expected, batch_first=True)
    torch.testing.assert_close(scores, expected, atol=1e-3, rtol=1e-3)
    names = [name for name, weight in model.network.named_parameters() if weight.requires_grad]
    ours, theirs = (
        torch.cat([one.flatten() for one in torch.autograd.grad(total.sum(), list(map(network.get_parameter, names)))])
        for total, network in ((scores, model.network), (expected, stock.network))
    )
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def test_the_images_chosen_are_those_on_which_the_model_is_least_sure(make_job):
    job = make_job()
    selector, stock = set_up(job, Grpo(name="one", batch_size=4, candidates=6))[-1], job.load()
    drawn = list(map(selector.draws.example, range(24)))
    rates = [alone(stock, example.image, example.answer).sum().exp().item() for example in drawn]
    prompts, pass_rate = selector.choose(range(24))
    doubts = sorted(abs(rate - 0.5) for rate in rates)
    chosen = sorted(abs(rates[prompt.example.position] - 0.5) for prompt in prompts)
    assert chosen == pytest.approx(doubts[:4], abs=1e-5)
    assert pass_rate == pytest.approx(sum(rates) / 24, abs=1e-3)


@pytest.mark.parametrize("method", ["lora", "full"])
def test_sampling_uses_the_very_weights_that_an_export_would_hold(make_job, untrained, method):
    job = make_job(source=untrained, runtime=Runtime(precision="bfloat16"))
    model, _, adapted, merged, _ = set_up(job, Grpo(name="one", method=method))
    trained = {name: weight for name, weight in model.network.named_parameters() if weight.requires_grad}
    before = {name: weight.clone() for name, weight in merged.network.state_dict().items()}
    for weight in trained.values():
        weight.data += 3e-5 * torch.randn_like(weight)  # Mostly less than bfloat16's last bit.
    merged.refresh()
    save_checkpoint(job, keep_result(job, adapted, trained))
    exported = load_model(job.destination, precision="bfloat16").network.state_dict()
    torch.testing.assert_close(merged.network.state_dict(), exported, rtol=0, atol=0)
    assert any(not torch.equal(before[name], exported[name]) for name in before)
    towers = (network.base_model.vision_tower.encoder.layer[0].mlp.fc1 for network in (model.network, merged.network))
    assert len({layer.weight.data_ptr() for layer in towers}) == 1
