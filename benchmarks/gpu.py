"""A LoRA pass on a GPU, against a plain loop on transformers and peft, with random weights of InternVL3.5-1B's shape.

Both take the same arXiv formulas, degraded on the fly, in bfloat16, with the same adapter and effective batch.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from benchmarks.backends import Finished, Stopwatch
from benchmarks.full_model import full_model
from benchmarks.tables import header, row
from benchmarks.workload import held_out_arxiv
from formula_kit.augment import Degradation
from formula_kit.model.hardware import release_memory, without_cudnn_attention
from formula_kit.model.model import load_model
from formula_kit.parallel import batched, core_count
from formula_kit.train.draws import Draws
from formula_kit.train.job import Job
from formula_kit.train.log import RunLog
from formula_kit.train.loop import train_pass
from formula_kit.train.network import make_trainable
from formula_kit.train.settings import Pass

WARM_STEPS, TIMED_STEPS, MICRO_BATCH = 4, 8, 4
# The native loader regroups a window's samples among its steps, so the warm-up is one whole window.
SETTINGS = Pass(name="llm", parts=("llm",), steps=WARM_STEPS + TIMED_STEPS, batch_size=16, sort_window=WARM_STEPS)


def native(job: Job) -> list[float]:
    watch = Stopwatch(job.scratch, WARM_STEPS + TIMED_STEPS, time.perf_counter)
    with suppress(Finished):
        train_pass(replace(job, log=watch), SETTINGS)
    return watch.times


def plain(job: Job) -> list[float]:
    """With loader processes, fused AdamW and no gradient checkpointing. Like the native loop, it keeps off cuDNN."""
    model = load_model(job.source, precision="bfloat16")
    network, draws = make_trainable(model.network, SETTINGS).train(), Draws(model, job, SETTINGS)
    optimizer = torch.optim.AdamW([weight for weight in network.parameters() if weight.requires_grad], 1e-4, fused=True)

    def collate(positions: Sequence[int]) -> dict[str, torch.Tensor]:
        examples = [draws.example(position) for position in positions]
        inputs = [model.encode([example.image]) for example in examples]
        pairs = [(own["input_ids"][0], torch.tensor(e.answer)) for own, e in zip(inputs, examples, strict=True)]
        labels = [torch.cat([torch.full_like(request, -100), answer]) for request, answer in pairs]
        return {
            "input_ids": pad_sequence(list(map(torch.cat, pairs)), True, model.end_token),
            "labels": pad_sequence(labels, True, -100),
            "pixel_values": torch.cat([own["pixel_values"] for own in inputs]).bfloat16(),
        }

    positions, workers = range(SETTINGS.sample_count(len(job.samples))), min(8, core_count())
    options = {"num_workers": workers, "multiprocessing_context": "fork", "pin_memory": True}
    loader, times = DataLoader(positions, MICRO_BATCH, collate_fn=collate, **options), [0.0]
    with without_cudnn_attention():
        for parts in batched(loader, SETTINGS.batch_size // MICRO_BATCH):
            for part in parts:
                with torch.autocast(job.device.type, torch.bfloat16):
                    inputs = {name: value.to(job.device, non_blocking=True) for name, value in part.items()}
                    loss = network(**inputs, use_cache=False).loss
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()
            times.append(time.perf_counter())
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="in place of the random one")
    args = parser.parse_args()
    header(torch.cuda.get_device_name(), "Samples a second", "Peak GB")
    with tempfile.TemporaryDirectory() as name:
        folder, samples = Path(name), held_out_arxiv(256)
        model = args.model or full_model(folder / "random")
        job = Job(model, folder / "model", folder, samples, RunLog(folder), Degradation())
        for train in (native, plain):
            release_memory()
            torch.cuda.reset_peak_memory_stats()
            times = train(job)
            speed = TIMED_STEPS * SETTINGS.batch_size / (times[-1] - times[WARM_STEPS])
            row(train.__name__, f"{speed:.1f}", f"{torch.cuda.max_memory_allocated() / 1e9:.1f}")


if __name__ == "__main__":
    main()
