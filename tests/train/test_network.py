import multiprocessing
import shutil
import threading
from types import SimpleNamespace

import pytest
import torch

from formula_kit.augment import Degradation
from formula_kit.model import cpu
from formula_kit.model.model import Model, load_model
from formula_kit.model.precision import LossScale, autocast
from formula_kit.train import forward
from formula_kit.train.loader import batches
from formula_kit.train.loop import train_pass
from formula_kit.train.loss import answer_loss
from formula_kit.train.network import make_trainable, prepare_network
from formula_kit.train.settings import Pass, Runtime
from tests.jobs import Waits

EVERYTHING = ("llm", "projector", "vision")


def gradient(job, settings, *, stock):
    """Of one batch. The stock one is transformers' own loss in float32, on one sample at a time."""
    model = job.load()
    torch.manual_seed(0)
    make_trainable(model.network, settings)
    weights = {name: weight for name, weight in model.network.named_parameters() if weight.requires_grad}
    for name, weight in weights.items():
        if "lora_B" in name:
            weight.data.copy_(0.01 * torch.randn(weight.shape))
    batch, loss = next(batches(model, job, settings, 8192)), 0
    if stock:
        for example in (example for part in batch for example in part.examples):
            inputs = {name: value.to(job.device) for name, value in model.encode([example.image]).items()}
            answer = torch.tensor([example.answer], device=job.device)
            labels = torch.cat([torch.full_like(inputs["input_ids"], -100), answer], 1)
            input_ids = torch.cat([inputs["input_ids"], answer], 1)
            loss += model.network(input_ids, inputs["pixel_values"], labels=labels).loss * answer.numel()
    else:
        prepare_network(model.network, job.device, job.dtype, checkpointing=True)
        with autocast(job.device, job.dtype):
            loss = sum(answer_loss(model, part) for part in batch)
    return torch.cat([one.flatten() for one in torch.autograd.grad(loss, list(weights.values()))])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.015), ("float16", 0.002)])
def test_a_batch_has_the_stock_gradient_in_every_precision(make_job, monkeypatch, device, method, precision, tolerance):
    monkeypatch.setattr(forward, "LOGITS_AT_ONCE", 5000)  # Several chunks.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    job = make_job(max_tiles=3, runtime=Runtime(device=device, precision=precision))
    settings = Pass(name="one", parts=EVERYTHING, method=method, batch_size=4, sort_window=1)
    stock, ours = (gradient(job, settings, stock=stock) for stock in (True, False))
    assert (ours - stock).norm() < tolerance * stock.norm()


def test_an_architecture_that_runs_only_as_a_whole_has_the_stock_gradient_too(make_job, monkeypatch):
    monkeypatch.setattr("formula_kit.decoding.loop.shared_cache._SHARING_MODELS", ())
    job, settings = make_job(max_tiles=3), Pass(name="one", parts=EVERYTHING, batch_size=3, sort_window=1)
    stock, ours = (gradient(job, settings, stock=stock) for stock in (True, False))
    assert (ours - stock).norm() < 1e-4 * stock.norm()


def test_a_pass_in_bfloat16_saves_its_frozen_weights_unrounded(make_job):
    job = make_job(runtime=Runtime(precision="bfloat16"))
    train_pass(job, Pass(name="one", parts=("projector",), steps=2, batch_size=4))
    before, after = (load_model(source).network.state_dict() for source in (job.source, job.destination))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {f"model.multi_modal_projector.linear_{number}.weight" for number in (1, 2)}


def test_a_step_that_overflows_float16_is_taken_again_with_a_lower_scale(make_job, monkeypatch):
    monkeypatch.setattr(LossScale, "START", 2.0**20)
    settings = Pass(name="one", steps=2, batch_size=2, rank=2, learning_rate=3e-3)
    wide, half = (
        make_job(name, max_tiles=1, runtime=Runtime(precision=name, save_seconds=0)) for name in ("float32", "float16")
    )
    for job in (wide, half):
        train_pass(job, settings)
    assert 1 < torch.load(half.scratch / "state.pt")["loss_scale"] < LossScale.START
    for ours, expected in zip(half.log.rows(), wide.log.rows(), strict=True):
        assert all(ours[key] == pytest.approx(expected[key], rel=0.01) for key in ("loss", "grad_norm"))


@pytest.mark.parametrize("budget", [1, 8192])
def test_a_step_waits_for_the_device_once_and_another_thread_prepares_it(make_job, monkeypatch, budget):
    threads, encode = [], Model.encode
    monkeypatch.setattr(cpu, "loader_threads", lambda *_: 1)
    monkeypatch.setattr(Model, "encode", lambda *args: threads.append(threading.current_thread()) or encode(*args))
    job = make_job(runtime=Runtime(micro_batch_tokens=budget, gradient_checkpointing=True))
    settings = Pass(name="one", steps=3, batch_size=3, sort_window=2, rank=2, scheduled_sampling=0.5)
    assert Waits().by_step(job, lambda job: train_pass(job, settings)) == [1, 1]
    assert threading.current_thread() not in threads[-3:]


@pytest.mark.parametrize(("shared_memory", "forks"), [(10**10, True), (10**6, False)])
def test_worker_processes_prepare_the_same_batches_where_shared_memory_allows(
    make_job, monkeypatch, shared_memory, forks
):
    job, settings = make_job(degradation=Degradation()), Pass(name="one", steps=9, batch_size=4, sort_window=2)
    model = job.load()
    expected = list(batches(model, job, settings, 8192))[3:]
    monkeypatch.setattr(cpu, "loader_threads", lambda *_: 4)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=shared_memory))
    for ours, plain in zip(batches(model, job, settings, 8192, first_step=3), expected, strict=True):
        for part, same in zip(ours, plain, strict=True):
            assert part.input_ids.equal(same.input_ids) and part.input_ids.is_shared() == forks
            assert part.pictures["pixel_values"].equal(same.pictures["pixel_values"])
    assert not multiprocessing.active_children()


@pytest.mark.cuda
def test_batches_are_pinned_and_a_gpu_is_never_waited_for_inside_one(make_job):
    job, settings = make_job(), Pass(name="one", parts=EVERYTHING, batch_size=4)
    model = job.load("cpu")
    make_trainable(model.network, settings)
    prepare_network(model.network, job.device, job.dtype, checkpointing=True)
    [batch, *_] = next(batches(model, job, settings, 8192))
    assert all(tensor.is_pinned() for tensor in (batch.input_ids, *batch.pictures.values()))
    torch.cuda.set_sync_debug_mode("error")
    try:
        with autocast(job.device, job.dtype):
            loss = answer_loss(model, batch)
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()
