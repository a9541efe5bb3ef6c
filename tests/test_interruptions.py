"""The data commands, killed or out of room: nothing is half-written, and a second run gives the whole result."""

import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from formula_kit.data_gen import generate_dataset
from formula_kit.render import versions

MAIN = "import sys; from formula_kit.cli.main import main\n{}\nsys.exit(main())"
# Every file is written under a scratch name. This dies with the file whole, just before it gets its real name.
KILL = """
import itertools, os
renames = itertools.count(1)
sys.addaudithook(lambda event, args: event == "os.rename" and ".partial-" in str(args[0])
                 and next(renames) == {} and os.kill(os.getpid(), 9))
"""
# A soft limit on a file's size stands in for a full output disk. TeX's own limit replaces it.
FILL = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (8000, r.getrlimit(r.RLIMIT_FSIZE)[1]))"
COUNT = 40


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return generate_dataset(tmp_path_factory.mktemp("data"), count=COUNT, math=0, max_symbols=40).path


@pytest.fixture
def command(data):
    return lambda name, folder: {
        "render": ["render", data, "--out", folder],
        "generate": ["generate", "--count", COUNT, "--math", 0, "--max-symbols", 40, "--out", folder],
        "augment": ["augment", data, "--only", "rotation", "--out", folder],
        "split": ["split", data, "--out", folder],
        "normalize": ["normalize", data, "--out", folder / "data.jsonl"],
    }[name]


def run(setup, arguments):
    program = [sys.executable, "-B", "-c", MAIN.format(setup), *map(str, arguments)]
    return subprocess.run(program, capture_output=True, text=True, check=False)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_resumes(cli, command, name, tmp_path):
    left = {path: content for path, content in contents(tmp_path / "cut").items() if path.name[0] != "."}
    assert cli(*command(name, tmp_path / "cut")).status == cli(*command(name, tmp_path / "all")).status == 0
    whole = contents(tmp_path / "all")
    assert left.items() <= whole.items()
    assert contents(tmp_path / "cut") == whole


@pytest.mark.parametrize(
    ("name", "rename"),
    # The first is the job's record. The last of split's is the record that finishes its training side.
    [("render", 1), ("render", 20), ("generate", 20), ("augment", 21), ("normalize", 1), ("split", 20), ("split", 40)],
)
def test_a_killed_command_resumes(cli, command, tmp_path, name, rename):
    assert run(KILL.format(rename), command(name, tmp_path / "cut")).returncode == -9
    assert_resumes(cli, command, name, tmp_path)


@pytest.mark.parametrize("name", ["render", "generate", "augment", "normalize", "split"])
def test_a_full_output_disk_is_named_in_one_line(cli, command, tmp_path, name):
    outcome = run(FILL, command(name, tmp_path / "cut"))
    line = outcome.stderr.splitlines()[-1]  # A slow machine shows progress first.
    assert (outcome.returncode, line.startswith("formula-kit: "), str(tmp_path / "cut") in line) == (2, True, True)
    assert_resumes(cli, command, name, tmp_path)


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="there is no /dev/full")
@pytest.mark.parametrize(("program", "file"), [("latex", "pages.dvi"), ("dvipng", "2.png")])
def test_a_full_temporary_disk_fails_no_formula(cli, command, tmp_path, monkeypatch, program, file):
    # The real program, with one of its files on a device that is always full.
    wrapper = tmp_path / program
    lines = [f"ln -sf /dev/full {file}", f'"{shutil.which(program)}" "$@"', "status=$?", f"rm {file}; : > {file}"]
    wrapper.write_text("\n".join(["#!/bin/sh", *lines, "exit $status"]))
    wrapper.chmod(0o755)
    versions()  # They are read once, and not through the wrapper.
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        outcome = cli(*command("render", tmp_path / "cut"))
    [line] = outcome.err.splitlines()
    assert (outcome.status, "disk is full" in line, tempfile.gettempdir() in line) == (2, True, True)
    assert_resumes(cli, command, "render", tmp_path)
