import sys

import pytest
import torch
from peft import PeftModel

from formula_kit.augment import Degradation
from formula_kit.errors import FormulaKitError
from formula_kit.model.model import load_model
from formula_kit.model.parts import part_of
from formula_kit.parallel import ordered_map
from formula_kit.train.batches import collate
from formula_kit.train.draws import Draws
from formula_kit.train.loader import batches
from formula_kit.train.log import RunLog
from formula_kit.train.loop import train_pass
from formula_kit.train.loss import answer_loss
from formula_kit.train.settings import Pass, Runtime

EVERYTHING = ("llm", "projector", "vision")


def losses(job):
    return [row["loss"] for row in job.log.rows()]


def changed_parts(job):
    before, after = (load_model(folder).network.state_dict() for folder in (job.source, job.destination))
    assert before.keys() == after.keys()
    return {part_of(name) for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.parametrize("parts", [("llm",), ("projector",), ("vision",), ("llm", "projector")], ids="+".join)
def test_a_pass_changes_only_its_parts(make_job, method, parts):
    job = make_job()
    train_pass(job, Pass(name="one", parts=parts, method=method, steps=2, batch_size=4))
    assert changed_parts(job) == set(parts)
    assert job.adapter_folder.exists() == (method == "lora")


def test_peft_rebuilds_a_stage_from_its_adapter_to_the_same_weights(make_job, tmp_path):
    job = make_job(adapter=tmp_path / "adapters" / "one", runtime=Runtime(precision="bfloat16"))
    (job.adapter / "left by a kill").mkdir(parents=True)
    train_pass(job, Pass(name="one", parts=EVERYTHING, rank=4, alpha=6, steps=2, batch_size=4))
    rebuilt = PeftModel.from_pretrained(job.load().network, job.adapter).merge_and_unload()
    torch.testing.assert_close(rebuilt.state_dict(), load_model(job.destination).network.state_dict(), rtol=0, atol=0)
    assert changed_parts(job) == set(EVERYTHING)


@pytest.mark.parametrize(("frozen", "expected"), [(3, {"llm"}), (2, {"llm", "vision"})])
def test_the_vision_tower_can_wait_for_its_first_steps(make_job, frozen, expected):
    job = make_job()
    train_pass(job, Pass(name="one", parts=("llm", "vision"), steps=3, batch_size=4, freeze_vision_steps=frozen))
    assert changed_parts(job) == expected


def test_each_epoch_shows_every_sample_once_and_degrades_it_anew(make_job):
    job = make_job(degradation=Degradation(clean_share=0))
    model = job.load()
    epochs = list(batches(model, job, Pass(name="one", epochs=2, batch_size=48, sort_window=1), 8192))
    for batch in epochs:
        tokens = [token for part in batch for token in part.input_ids.flatten()[part.answer_positions].tolist()]
        examples = [example for part in batch for example in part.examples]
        assert tokens == [token for example in examples for token in model.encode_answer(example.sample.latex)]
        assert sorted(example.sample.id for example in examples) == sorted(sample.id for sample in job.samples)
    first, second = (sum(float(part.pictures["pixel_values"].sum()) for part in batch) for batch in epochs)
    assert first != second


@pytest.mark.parametrize("runtime", [Runtime(micro_batch_tokens=1), Runtime(gradient_checkpointing=True)])
def test_the_runtime_does_not_change_what_is_learnt(make_job, runtime):
    settings = Pass(name="one", parts=EVERYTHING, steps=4, batch_size=6, learning_rate=1e-2)
    plain, other = make_job("plain"), make_job("other", runtime=runtime)
    train_pass(plain, settings)
    train_pass(other, settings)
    assert losses(other) == pytest.approx(losses(plain), rel=1e-4)


def test_scheduled_sampling_feeds_predictions_but_keeps_the_targets(make_job):
    job = make_job()
    model = job.load()
    batch, fed = next(batches(model, job, Pass(name="one", batch_size=4), 8192))[0], []
    model.network.get_input_embeddings().register_forward_pre_hook(lambda _, given: fed.append(given[0]))
    sampled = answer_loss(model, batch, sampled_share=1.0)
    changed = set((fed[1] != batch.input_ids).flatten().nonzero()[:, 0].tolist())
    assert set() < changed <= set(batch.answer_positions.tolist())
    logits = model.network(fed[1], **batch.pictures).logits.flatten(0, 1)[batch.answer_positions - 1]
    targets = batch.input_ids.flatten()[batch.answer_positions]
    torch.testing.assert_close(sampled, torch.nn.functional.cross_entropy(logits, targets, reduction="sum"))


@pytest.mark.parametrize(
    "options", [{"dropout": 0.1, "scheduled_sampling": 0.5}, {"method": "full", "optimizer": "muon"}]
)
def test_an_interrupted_pass_resumes_to_the_same_losses_and_weights(make_job, monkeypatch, options):
    settings = Pass(
        name="one", parts=EVERYTHING, steps=9, batch_size=8, sort_window=3, freeze_vision_steps=6, **options
    )
    whole, cut = (
        make_job(name, degradation=Degradation(), runtime=Runtime(save_seconds=0)) for name in ("whole", "cut")
    )
    train_pass(whole, settings)
    add = cut.log.add

    def add_then_stop(name, step, **figures):
        add(name, step, **figures)
        if step == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cut.log, "add", add_then_stop)
        train_pass(cut, settings)
    with cut.log.path.open("a") as log:
        log.write('{"pass": "one", "st')
    train_pass(cut, settings)
    assert losses(cut) == losses(whole)
    assert (cut.destination / "model.safetensors").read_bytes() == (
        whole.destination / "model.safetensors"
    ).read_bytes()


def test_a_diverging_pass_stops_and_writes_no_model(make_job):
    job = make_job()
    with pytest.raises(FormulaKitError, match="diverged"):
        train_pass(job, Pass(name="one", method="full", steps=5, batch_size=2, learning_rate=1e30))
    assert not job.destination.exists()


def test_the_learning_rate_rises_holds_and_falls():
    settings = Pass(name="one", learning_rate=1, warmup=0.2, decay=0.4, schedule="linear")
    assert [settings.rate_at(step, 10) for step in range(10)] == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_tensorboard_gets_the_log_only_when_asked(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    RunLog(tmp_path).add("one", 1, loss=2.0)
    assert [file.name for file in tmp_path.iterdir()] == ["log.jsonl"]
    RunLog(tmp_path, ["tensorboard"]).add("one", 2, loss=1.5)
    (event,) = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("one/loss")
    assert (event.step, event.value) == (2, 1.5)


def test_threads_prepare_the_same_examples_as_one_does(make_job):
    """On a GPU, answers and requests are tokenised on several threads at once."""
    job = make_job()
    model = job.load()
    draw = Draws(model, job, Pass(name="one")).example

    def prepare(position):
        return collate(model, [draw(position), draw(position + 1)]).input_ids.tolist()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        assert list(ordered_map(prepare, range(150), workers=6)) == list(map(prepare, range(150)))
    finally:
        sys.setswitchinterval(interval)
