"""A few steps of everything that the competition's recipe does, on random weights. It needs no TeX and no download."""

import logging
import math
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from formula_kit.dataset import Sample
from formula_kit.doctor import HealthCheck
from formula_kit.errors import FormulaKitError
from formula_kit.export import host
from formula_kit.export.portable import save_portable
from formula_kit.extras import install_advice
from formula_kit.model.hardware import available_memory, pick_device, release_memory, without_cudnn_attention
from formula_kit.model.model import load_model
from formula_kit.model.precision import pick_dtype, precision_of
from formula_kit.model.scratch import create_model, fit_tokenizer
from formula_kit.model.shape import Shape, Tower
from formula_kit.predict import Decoding, predict_samples
from formula_kit.recipe import load_recipe
from formula_kit.rl.grpo.settings import Grpo
from formula_kit.rl.rewards import REWARDS
from formula_kit.rl.self_training.settings import SelfTraining
from formula_kit.rl.self_training.training import self_training_pass
from formula_kit.train.job import Job
from formula_kit.train.log import RunLog
from formula_kit.train.loop import train_pass
from formula_kit.train.settings import Pass, Tuning

RECIPE = "internvl3.5-1b"
WITH_GRPO = "passes.grpo={kind: grpo, learning_rate: 2.0e-5, steps: 200, batch_size: 8}"
"""The pass that the recipe leaves off."""
FULL_SHAPE = Shape(
    tile=448,
    patch=14,
    vision=Tower(layers=24, width=1024, heads=16, mlp=4096),
    llm=Tower(layers=28, width=1024, heads=16, mlp=3072),
    head_width=128,
    key_value_heads=8,
    rope_base=1_000_000,
    vocabulary=151_936,
)
"""InternVL3.5-1B's."""
LABEL_TOKENS = 500
"""GRPO then lets an answer run to 1,024 tokens, and a model with random weights ends none before."""
_IMAGE_SIZE = (1200, 100)  # It takes twelve tiles and a thumbnail.
_STEPS = 3
_IMAGES = 4  # They fill the largest micro-batch that `auto` chooses, so a larger batch would take no more memory.
_REPLY_TOKENS = 32


def rehearse(
    shape: Shape = FULL_SHAPE, *, device: str | None = None, images: int = _IMAGES, label_tokens: int = LABEL_TOKENS
) -> Iterator[HealthCheck]:
    """The speed and peak memory of each stage as it ends, or why it failed. The default `device` is the first GPU.

    At the full shape it needs 11 GB in the temporary folder.
    """
    if device is None and not torch.cuda.is_available():
        raise FormulaKitError(f"PyTorch {torch.__version__} sees no CUDA GPU; check its build, and nvidia-smi")
    place = pick_device(device)
    memory = available_memory(place)
    name = f"{torch.cuda.get_device_name(place)}, {memory / 1e9:.1f} GB free" if memory else str(place)
    yield HealthCheck("device", f"{name}, in {precision_of(pick_dtype(place))}")
    with tempfile.TemporaryDirectory(prefix="formula-kit-") as folder:
        rehearsal = _Rehearsal(Path(folder), shape, place, images, label_tokens)
        for title, stage in rehearsal.stages():
            yield _measured(title, stage, place)


def _measured(title: str, stage: Callable[[], str], device: torch.device) -> HealthCheck:
    release_memory()
    if on_gpu := device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    started = time.perf_counter()
    try:
        detail = stage()
    except ModuleNotFoundError as error:
        return HealthCheck(title, f"{error.name} is not installed; {install_advice(error.name or '')}", ok=False)
    except (FormulaKitError, RuntimeError) as error:  # CUDA's errors are RuntimeErrors.
        return HealthCheck(title, str(error).strip().partition("\n")[0], ok=False)
    peak = f", peak {torch.cuda.max_memory_reserved(device) / 1e9:.1f} GB" if on_gpu else ""
    return HealthCheck(title, f"{detail}{peak}, {time.perf_counter() - started:.0f} s in all")


class _Interruption(Exception):
    pass


class _TimedLog(RunLog):
    """Notes when each step ends and with what loss, and can interrupt a pass."""

    def __init__(self, folder: Path, stop_at: int | None = None) -> None:
        super().__init__(folder)
        self._stop_at = stop_at
        self.times: dict[int, float] = {}
        self.losses: dict[int, float] = {}

    def add(self, name: str, step: int, **values: float) -> None:
        self.times[step], self.losses[step] = time.perf_counter(), values["loss"]
        if step == self._stop_at:
            raise _Interruption
        super().add(name, step, **values)


class _Rehearsal:
    """Each stage starts from the last checkpoint that was written."""

    def __init__(self, folder: Path, shape: Shape, device: torch.device, images: int, label_tokens: int) -> None:
        self._folder, self._device, self._recipe = folder, device, load_recipe(RECIPE, [WITH_GRPO])
        self._runtime = self._recipe.runtime.model_copy(update={"device": str(device)})
        # The tokenizer gives each digit a token, and the last token of a label is its end.
        self._samples = [Sample(str(n), "7" * (label_tokens - 1), folder / f"{n}.png") for n in range(images)]
        for sample in self._samples:
            Image.effect_noise(_IMAGE_SIZE, 80).save(str(sample.image))
        self._checkpoint = folder / "random"
        model = create_model(shape, fit_tokenizer(["x"], shape.vocabulary))
        model.network.to(torch.bfloat16)  # As the real one is stored.
        model.save(self._checkpoint)

    def stages(self) -> Iterator[tuple[str, Callable[[], str]]]:
        for settings in self._recipe.passes:
            yield settings.name, partial(self._grpo if isinstance(settings, Grpo) else self._supervised, settings)
        yield from {"resume": self._resume, "self-training": self._self_training}.items()
        yield from {"export": self._export, "predict": self._predict}.items()

    def _supervised(self, settings: Any) -> str:
        log = self._run(train_pass, self._shortened(settings, _STEPS))
        # The first step warms up.
        return f"{(_STEPS - 1) * len(self._samples) / (log.times[_STEPS] - log.times[1]):.2f} samples/s"

    def _grpo(self, settings: Any) -> str:
        from formula_kit.rl.grpo.training import grpo_pass

        def arbitrary(completions: Sequence[Any], **_: Any) -> list[float | None]:
            return [float(place % 2) for place in range(len(completions))]

        train = partial(grpo_pass, rewards=dict.fromkeys(REWARDS, arbitrary))
        logging.disable(logging.WARNING)  # The pass would warn that random weights learn little.
        try:
            row = self._run(train, self._shortened(settings, 1)).rows()[-1]
        finally:
            logging.disable(logging.NOTSET)
        if not row["grad_norm"]:
            raise FormulaKitError("answers with different rewards gave no gradient")
        return f"{row['seconds']:.1f} s for a step of {len(self._samples)} × {settings.group_size} longest answers"

    def _resume(self) -> str:
        settings = self._shortened(Pass(name="resume"), _STEPS)
        first = _TimedLog(self._folder, stop_at=_STEPS)
        with suppress(_Interruption):
            self._run(train_pass, settings, log=first, runtime=self._runtime.model_copy(update={"save_seconds": 0}))
        release_memory()
        again = self._run(train_pass, settings).losses
        # A GPU adds up in no fixed order.
        if list(again) != [_STEPS] or not math.isclose(again[_STEPS], first.losses[_STEPS], rel_tol=1e-3):
            raise FormulaKitError(f"the losses {first.losses} were resumed with {again}")
        return f"step {_STEPS} had the same loss after an interruption"

    def _self_training(self) -> str:
        """On hard examples alone, since checking an answer needs TeX."""
        short = [replace(sample, latex="x") for sample in self._samples]
        self._run(self_training_pass, self._shortened(SelfTraining(name="self-training"), 1), samples=short)
        return "found hard examples and trained on them"

    @without_cudnn_attention()
    def _export(self) -> str:
        precision, folder = precision_of(pick_dtype(self._device)), self._folder / "export"
        model = load_model(self._checkpoint, device="cpu", precision=precision)
        save_portable(model, folder)
        self._advance(folder)
        files = [str(sample.image) for sample in self._samples]
        replies = host.replies(str(folder), model.prompt, files, _REPLY_TOKENS, str(self._device), precision, None)
        return f"transformers alone loaded it, and replied to {len(list(replies))} images"

    def _predict(self) -> str:
        model, started = load_model(self._checkpoint, device=str(self._device)), time.perf_counter()
        decoding = Decoding(mode="constrained", max_new_tokens=_REPLY_TOKENS)
        for prediction in predict_samples(model, self._samples, decoding):
            if prediction.status == "failed":
                raise FormulaKitError(f"an image was not read: {prediction.reason}")
        return f"{len(self._samples) / (time.perf_counter() - started):.2f} images/s at {_REPLY_TOKENS} tokens"

    def _shortened(self, settings: Tuning, steps: int) -> Any:
        return settings.model_copy(update={"steps": steps, "batch_size": len(self._samples)})

    def _run(self, train: Callable[[Job, Any], None], settings: Tuning, **changes: Any) -> _TimedLog:
        places = self._checkpoint, self._folder / settings.name, self._folder / "scratch" / settings.name
        log = _TimedLog(self._folder)
        job = Job(*places, self._samples, log, self._recipe.degradation, runtime=self._runtime)
        train(replace(job, **changes), settings)
        self._advance(job.destination)
        return log

    def _advance(self, checkpoint: Path) -> None:
        shutil.rmtree(self._checkpoint)
        self._checkpoint = checkpoint
