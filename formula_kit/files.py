"""Outputs that appear whole or not at all, and never replace earlier work by accident."""

import errno
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from formula_kit.errors import FormulaKitError

JOB_FILE = ".formula-kit-job.json"
JOB_FORMAT = 1
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PARTIAL = ".partial-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write a file or a new folder at. It becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{_scratch_prefix(path)}{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        with writing_to(path):
            yield scratch
        scratch.replace(path)
    except BaseException:
        _remove(scratch)
        raise


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Name `path` in the error of a full disk. The system names no file when a write fails."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and (error.filename is None or _PARTIAL in str(error.filename)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from None
        raise


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=2) + "\n")


def claim_file(path: Path, *, overwrite: bool = False) -> None:
    """Refuse an output file that exists, unless the caller asked to replace it. Clear what a killed attempt left."""
    if path.is_dir():
        raise FormulaKitError(f"{path} is a folder; name a file to write")
    if path.exists() and not overwrite:
        raise FormulaKitError(f"{path} already exists; choose another name or pass --overwrite")
    for scratch in path.parent.glob(f"{_scratch_prefix(path)}*"):
        _remove(scratch)


def claim_folder(folder: Path, job: Mapping[str, Any], *, overwrite: bool = False) -> bool:
    """Make `folder` the output of `job`, and return whether it holds an unfinished attempt to resume.

    `job` holds, as JSON values, everything that decides the output. Call `finish_folder` when it is complete.
    `overwrite` empties only a folder that formula-kit made, so a mistyped `--out` can't delete other files.
    """
    check_folder(folder, job, overwrite=overwrite)
    marker = folder / JOB_FILE
    resumes = marker.exists() and not overwrite
    # Files go first, so that an interruption leaves no list of samples without its images.
    for entry in sorted(folder.rglob(f"{_PARTIAL}*") if resumes else folder.glob("*"), key=Path.is_dir):
        if entry != marker:
            _remove(entry)
    write_json(marker, _unfinished(job))
    return resumes


def check_folder(folder: Path, job: Mapping[str, Any] | None = None, *, overwrite: bool = False) -> None:
    """Refuse what `claim_folder` would, and change nothing. Without `job`, refuse only what no job could use."""
    marker = folder / JOB_FILE
    if folder.exists() and not folder.is_dir():
        raise FormulaKitError(f"{folder} is a file; name a folder to write")
    if not marker.exists():
        if folder.exists() and any(not entry.name.startswith(_PARTIAL) for entry in folder.iterdir()):
            raise FormulaKitError(f"{folder} holds files that formula-kit did not write; choose a new or empty folder")
    elif not overwrite and (is_finished(folder) or (job is not None and not is_resumable(folder, job))):
        held = "a finished job" if is_finished(folder) else "an unfinished job with other settings or inputs"
        raise FormulaKitError(f"{folder} already holds {held}; choose another folder or pass --overwrite")


def is_resumable(folder: Path, job: Mapping[str, Any]) -> bool:
    """Whether `folder` holds an unfinished attempt at this very job.

    A key that is None counts as absent, so that a later release can add one without stranding unfinished work.
    """
    stored, wanted = (
        json.loads(json.dumps(marker), object_hook=lambda record: {k: v for k, v in record.items() if v is not None})
        for marker in (_read(folder / JOB_FILE), _unfinished(job))
    )
    return bool(stored == wanted)


def is_finished(folder: Path) -> bool:
    return bool(_read(folder / JOB_FILE).get("finished"))


def finish_folder(folder: Path) -> None:
    marker = folder / JOB_FILE
    write_json(marker, {**_read(marker), "finished": True})


def refuse_inside(folder: Path, *inputs: Path) -> None:
    """Refuse an output folder that holds one of the job's inputs, which `--overwrite` would delete."""
    for source in inputs:
        if source.resolve().is_relative_to(folder.resolve()):
            raise FormulaKitError(f"the input {source} is inside the output folder {folder}; choose another folder")


def _unfinished(job: Mapping[str, Any]) -> Any:
    return json.loads(json.dumps({"format": JOB_FORMAT, "job": job, "finished": False}, default=os.fspath))


def _read(marker: Path) -> Any:
    try:
        return json.loads(marker.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):  # A power cut can leave it empty.
        return {}


def _scratch_prefix(path: Path) -> str:
    # A digest, since the name itself may be as long as a name can be.
    return f"{_PARTIAL}{zlib.crc32(os.fsencode(path.name)):08x}-"


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
