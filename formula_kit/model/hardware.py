"""The device, the precision and the memory."""

import ctypes
import gc
import os
import platform

import torch

from formula_kit.errors import FormulaKitError
from formula_kit.model.shape import Precision


def pick_device(name: str | None = None) -> torch.device:
    """The named device, else this process's GPU, else the processor."""
    if name is None:
        if torch.cuda.is_available():
            return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise FormulaKitError(f"the device {name!r} can't be used: {str(error).splitlines()[0]}") from error


def pick_dtype(device: torch.device, precision: Precision = "auto") -> torch.dtype:
    """The type to compute in. `auto` is bfloat16 on a GPU that has it, and float32 elsewhere."""
    if precision == "auto":
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    return torch.bfloat16 if precision == "bfloat16" else torch.float32


def release_memory() -> None:
    """Give a dropped network's memory back to the system, before another is loaded."""
    gc.collect()  # A network refers to itself.
    if platform.libc_ver()[0] == "glibc":  # It would keep gigabytes, in pieces that the next one can't reuse.
        ctypes.CDLL(None).malloc_trim(0)
