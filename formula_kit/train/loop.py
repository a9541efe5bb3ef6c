"""The native back end: a plain loop on transformers and peft."""

from contextlib import closing

import torch
from peft.helpers import disable_input_dtype_casting

from formula_kit.model.hardware import without_cudnn_attention
from formula_kit.model.model import Model
from formula_kit.model.precision import autocast
from formula_kit.progress import progress
from formula_kit.train.batches import MicroBatch
from formula_kit.train.cost import NetworkSize, supervised_footprint
from formula_kit.train.features import FeatureCache, feature_cache
from formula_kit.train.job import Job, derive_seed
from formula_kit.train.loader import batches
from formula_kit.train.loss import answer_loss
from formula_kit.train.memory import MemoryPlan, longest_sample
from formula_kit.train.network import make_trainable, prepare_network
from formula_kit.train.saving import Weights, keep_result, save_checkpoint
from formula_kit.train.settings import Pass
from formula_kit.train.state import TrainingState


def train_pass(job: Job, settings: Pass) -> None:
    """Train, or resume from `job.scratch`, and write the merged model to `job.destination`."""
    save_checkpoint(job, _fit(job, settings))


@without_cudnn_attention()
def _fit(job: Job, settings: Pass) -> Weights | None:
    model = job.load("cpu")  # Only its rounded weights go to a GPU.
    network, size = model.network, NetworkSize(model.network, settings, job.dtype)
    plan = MemoryPlan(job, settings, supervised_footprint(size, settings, *longest_sample(model, job)))
    torch.manual_seed(derive_seed(job.seed, settings.name))
    adapted = make_trainable(network, settings)
    # peft would copy each layer's input to its adapter's float32, and autocast would only round it again.
    with plan.advising(), disable_input_dtype_casting(network):
        prepare_network(network, job.device, job.dtype, checkpointing=plan.checkpointing, compiled=job.runtime.compile)
        state, cache = TrainingState(network, job, settings), feature_cache(network, job, settings)
        with (
            progress(f"Training {settings.name}", state.steps, unit="step", initial=state.step) as bar,
            closing(batches(model, job, settings, plan.micro_batch_tokens, state.step)) as prepared,
        ):
            for batch in prepared:
                figures = take_step(model, job, settings, state, plan, batch, cache)
                if job.cluster.leads:
                    job.log.add(settings.name, state.step, **figures)
                    state.save_if_due()
                bar.set_postfix(loss=f"{figures['loss']:.4f}", refresh=False)
                bar.update()
    return keep_result(job, adapted, state.weights)


def take_step(
    model: Model,
    job: Job,
    settings: Pass,
    state: TrainingState,
    plan: MemoryPlan,
    batch: list[MicroBatch],
    cache: FeatureCache | None = None,
) -> dict[str, float]:
    """Learn from this process's share of a batch. Returns the step's row of the log."""
    tokens = job.cluster.total(sum(len(part.answer_positions) for part in batch))
    sampled_share = settings.scheduled_sampling * (state.step + 1) / state.steps

    def accumulate(scale: float) -> torch.Tensor:
        total = torch.zeros((), device=job.device)
        for part in batch:
            plan.note(part.input_ids.numel(), len(part.input_ids), training=True)
            with autocast(job.device, job.dtype):
                loss = answer_loss(model, part, sampled_share, cache) / tokens
            if loss.requires_grad:
                (scale * loss).backward()
            total += loss.detach()
        return total

    figures = state.find_gradients(accumulate)
    state.update()
    return figures
