"""The hardware and software that the figures were taken on. Needs Linux."""

import platform
import re
from pathlib import Path

import psutil
import torch

from formula_kit.parallel import core_count
from formula_kit.render import versions


def main() -> None:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text(encoding="utf-8"))
    processor = f"{named[1] if named else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"- {core_count()} cores of {processor}, {psutil.virtual_memory().total / 2**30:.0f} GB, {gpu}")
    print(f"- {platform.freedesktop_os_release()['PRETTY_NAME']}, Python {platform.python_version()}")
    print(f"- PyTorch {torch.__version__}, {versions()['tex']}, dvipng {versions()['dvipng']}")


if __name__ == "__main__":
    main()
