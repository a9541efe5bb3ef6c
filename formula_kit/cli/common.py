"""Arguments and output that several commands share."""

import argparse
import atexit
import gc
import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from formula_kit.errors import Problem


def positive(text: str) -> int:
    """An argparse type: a whole number of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def add_out(parser: argparse.ArgumentParser, metavar: str, what: str, *, required: bool = True) -> None:
    parser.add_argument("--out", type=Path, required=required, metavar=metavar, help=what)
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier output")


def add_matcher(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--matcher",
        type=lambda name: None if name.lower() == "none" else name,
        default="nano",
        metavar="MODEL",
        help="whose matcher judges the images that rendering can't: nano (default), RUN:STAGE, a folder, or none",
    )


def add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=positive, metavar="N", help="cores to use (default: all)")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False))


def exit_status(problems: Sequence[Problem]) -> int:
    """Name the items that couldn't be processed, a line for each reason. The status says whether there were any."""
    places: dict[str, list[str]] = {}
    for problem in problems:
        places.setdefault(problem.reason, []).append(problem.where)
    for reason, (first, *others) in places.items():
        more = f" ({len(others) + 1:,} times, also {', '.join(_shortened(first, others))})" if others else ""
        print(f"{Problem(first, reason)}{more}", file=sys.stderr)
    return 1 if problems else 0


def _shortened(first: str, others: Sequence[str]) -> list[str]:
    """Further rows of the file that `first` names are given by their numbers alone."""
    row = re.fullmatch(r"(.*[: ])\d+", first)
    return [other.removeprefix(row[1]) for other in others] if row else list(others)


@contextmanager
def without_collecting() -> Iterator[None]:
    """For importing PyTorch and transformers. Searching their modules for garbage takes seconds, then and at exit."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # In and out of the permanent generation, which makes everything old without looking at it.
        gc.freeze()
        gc.unfreeze()
        atexit.register(gc.freeze)
        if enabled:
            gc.enable()
