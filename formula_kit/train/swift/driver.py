"""Run one pass with `swift sft`, and merge what it trained."""

import json
import math
import os
import pickle
import re
import shlex
import shutil
import subprocess
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForImageTextToText

from formula_kit.errors import FormulaKitError
from formula_kit.files import write_bytes, write_text
from formula_kit.model.checkpoint import find_model
from formula_kit.model.hardware import pick_device, visible_gpus
from formula_kit.model.model import Model, load_model
from formula_kit.progress import progress
from formula_kit.train.cost import NetworkSize, supervised_footprint
from formula_kit.train.job import Job, derive_seed, refuse_divergence
from formula_kit.train.log import RunLog
from formula_kit.train.matcher.settings import Matching
from formula_kit.train.memory import MemoryPlan, longest_sample
from formula_kit.train.saving import copy_adapter, save_checkpoint
from formula_kit.train.settings import Pass, Runtime, Tuning
from formula_kit.train.swift import options

OUTPUT_FILE = "swift.log"
"""Everything that ms-swift printed, beside the run's own log."""


def check_setup(passes: Iterable[Tuning], runtime: Runtime) -> None:
    """Refuse at once what would otherwise fail after the data is ready."""
    options.find_program(runtime)
    device = pick_device(runtime.device)
    if runtime.precision == "float16" and device.type != "cuda":
        raise FormulaKitError("the swift back end computes in float16 only on a CUDA GPU; use `backend: native`")
    for settings in passes:
        if isinstance(settings, Pass) and not isinstance(settings, Matching):
            processes = options.process_count(settings)
            if device.type == "cuda":
                _gpus(device, processes)


def require_internvl(model: Model) -> None:
    if (kind := model.network.config.model_type) != "internvl":
        raise FormulaKitError(f"the swift back end trains InternVL, not {kind}; use `backend: native`")


def train_pass(job: Job, settings: Pass) -> None:
    """Train, or resume from `job.scratch`, and write the merged model to `job.destination`."""
    options.refuse_unsupported(settings, job.runtime)
    program, steps = options.find_program(job.runtime), settings.step_count(len(job.samples))
    done = _resume(job, settings)
    if done < steps:
        model = load_model(job.source, prompt=job.prompt, max_tiles=job.max_tiles, weights=False)
        require_internvl(model)
        plan, rows_at_once = _plan(model, job, settings)
        command = [str(program), "sft", *_prepare(model, job, settings, done, rows_at_once, plan.checkpointing)]
        with (
            plan.advising(),
            progress(f"Training {settings.name}", steps, unit="step", initial=done) as bar,
            closing(_follow(command, job, _environment(job, settings))) as rows,
        ):
            for row in rows:
                _record(job, settings, row)
                bar.set_postfix(loss=f"{row['loss']:.4f}", refresh=False)
                bar.update()
    if settings.method == "lora":
        copy_adapter(job, _checkpoint(job, steps))
        save_checkpoint(job, None)
    else:
        # Only the weights: ms-swift's config has the cache turned off, and its own decoding defaults.
        tuned = AutoModelForImageTextToText.from_pretrained(_checkpoint(job, steps), dtype=torch.float32)
        save_checkpoint(job, {name: weight.data for name, weight in tuned.named_parameters()})


def _plan(model: Model, job: Job, settings: Pass) -> tuple[MemoryPlan, int]:
    """Also returns the samples that a process takes at once."""
    size = NetworkSize(model.network, settings, job.dtype)
    native = supervised_footprint(size, settings, *longest_sample(model, job))
    # ms-swift holds float32 weights beside autocast's copies, and three float32 copies of the logits from the end of
    # a micro-batch's shortest request on.
    logits = 12 * size.vocabulary
    footprint = replace(
        native,
        fixed=native.fixed + 4 * size.parameters,
        token=native.token + logits,
        checkpointed_token=native.checkpointed_token + logits,
    )
    plan = MemoryPlan(job, settings, footprint)
    rows = options.rows_at_once(settings, footprint.row_tokens, plan.micro_batch_tokens)
    plan.note(rows * footprint.row_tokens, rows, training=True)
    return plan, rows


def _checkpoint(job: Job, step: int) -> Path:
    return job.scratch.absolute() / options.OUTPUT / f"checkpoint-{step}"


def _resume(job: Job, settings: Pass) -> int:
    """The step of the last whole checkpoint. The run's log is made to end there."""
    step = 0
    for folder in (job.scratch / options.OUTPUT).glob("checkpoint-*"):
        if (folder / options.COMPLETE).exists():
            step = max(step, int(folder.name.removeprefix("checkpoint-")))
        else:
            shutil.rmtree(folder)
    job.log.rewind(settings.name, step)
    if step:
        logged = {row["step"] for row in job.log.rows() if row["pass"] == settings.name}
        state = json.loads((_checkpoint(job, step) / "trainer_state.json").read_text(encoding="utf-8"))
        for row in state["log_history"]:
            if "loss" in row and row["step"] not in logged:
                _record(job, settings, row)
    return step


def _record(job: Job, settings: Pass, row: dict[str, Any]) -> None:
    figures = {key: float(row[key]) for key in ("loss", "learning_rate", "grad_norm")}
    if job.dtype == torch.float16 and not math.isfinite(figures["grad_norm"]):
        del figures["grad_norm"]  # Its scaler has skipped this step, and lowered the scale.
    refuse_divergence(job, settings.name, row["step"], *figures.values())
    job.log.add(settings.name, row["step"], **figures)


def _prepare(model: Model, job: Job, settings: Pass, done: int, rows: int, checkpointing: bool) -> list[str]:
    """Write the files that the program reads, and return its arguments."""
    where = find_model(job.source)
    source = Path(where.checkpoint).resolve()
    if model.original or where.adapters or not source.is_dir():
        # The program is given a local folder of the stock classes, so it needs no hub and runs no checkpoint's code.
        source = job.scratch.resolve() / "model"
        if not source.exists():
            replace(job.load("cpu"), original=None).save(source)
    orders = replace(job, source=source, samples=list(job.samples), log=RunLog(job.scratch))
    write_bytes(job.scratch / options.JOB_FILE, pickle.dumps((orders, settings)))
    # ms-swift would drop the last draws where they don't divide among its processes.
    processes = options.process_count(settings)
    draws = math.ceil(settings.sample_count(len(job.samples)) / processes) * processes
    turns = ([{"role": role, "content": str(draw)} for role in ("user", "assistant")] for draw in range(draws))
    write_text(job.scratch / options.DRAWS_FILE, "".join(json.dumps({"messages": turn}) + "\n" for turn in turns))

    steps, seed = settings.step_count(len(job.samples)), derive_seed(job.seed, settings.name)
    chosen = options.sft_options(settings, rows=rows, checkpointing=checkpointing, steps=steps, seed=seed)
    chosen |= {"model": source, "bf16": job.dtype == torch.bfloat16, "fp16": job.dtype == torch.float16}
    if job.device.type == "cpu":  # Its cores are already busy with the network.
        chosen |= {"use_cpu": True, "device_map": "cpu", "dataloader_num_workers": 0}
        chosen |= {"ddp_backend": "gloo"} if processes > 1 else {}
    else:
        chosen |= {"dataloader_num_workers": 4}
    if done:
        chosen["resume_from_checkpoint"] = _checkpoint(job, done)
        if settings.method == "full":
            # The trainer restores weights by their names in memory, which are not those on disk, and misses them all.
            chosen["model"] = _checkpoint(job, done)
    return [word for key, value in chosen.items() for word in (f"--{key}", str(value))]


def _gpus(device: torch.device, processes: int) -> str:
    """`CUDA_VISIBLE_DEVICES` with one GPU for each of ms-swift's processes, from `device` on.

    With more, ms-swift spreads each process's layers over several, or fails if they don't divide among them.
    """
    gpus = visible_gpus()[device.index or 0 :]
    if len(gpus) < processes:
        raise FormulaKitError(f"NPROC_PER_NODE is {processes}, but there is a GPU for only {len(gpus)} of them")
    return ",".join(gpus[:processes])


def _environment(job: Job, settings: Pass) -> dict[str, str]:
    cache = str(job.scratch.resolve() / "cache")
    variables = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_DATASETS_CACHE": cache,
        "MODELSCOPE_CACHE": cache,
        "PYTHONUTF8": "1",
    }
    if job.device.type == "cuda":
        variables["CUDA_VISIBLE_DEVICES"] = _gpus(job.device, options.process_count(settings))
    return variables


def _follow(command: list[str], job: Job, variables: dict[str, str]) -> Generator[dict[str, Any], None, None]:
    """Run the program, and yield its figures for each step."""
    output, causes = job.log.path.with_name(OUTPUT_FILE), []
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with (
        output.open("a", encoding="utf-8", buffering=1) as sink,
        subprocess.Popen(
            command, cwd=job.scratch, env=variables, encoding="utf-8", errors="replace", **pipes
        ) as process,
    ):
        sink.write(f"$ {shlex.join(command)}\n")
        assert process.stdout is not None
        for line in process.stdout:
            if line.startswith(options.STEP_MARK):
                yield json.JSONDecoder().raw_decode(line.removeprefix(options.STEP_MARK))[0]
            elif line.strip():
                sink.write(line)
                if found := re.match(r"(?:\[rank\d+\]: )?([\w.]+(?:Error|Exception): .*)", line):
                    causes.append(found[1])
        process.wait()  # Leaving the block closes its input, which tells it to stop.
    if process.returncode:
        if any("OutOfMemoryError" in cause for cause in causes):
            raise torch.OutOfMemoryError(causes[0])
        cause = causes[0] if causes else f"it ended with status {process.returncode}"
        raise FormulaKitError(f"ms-swift failed: {cause} (its output is in {output})")
