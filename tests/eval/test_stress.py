"""The scoring commands: killed, out of room, and given rows that are far too deep or large."""

import json
import os
import resource
import shutil
import struct
import subprocess
import sys
import threading
import time
import zlib
from pathlib import Path
from types import SimpleNamespace

import cv2
import pytest

from formula_kit.eval import Reference, judge
from formula_kit.eval.layout import lay_out
from formula_kit.parallel import ordered_map
from formula_kit.render import render_batch
from formula_kit.render.glyphs import Glyph

MAIN = "import os, resource as r, sys; from formula_kit.cli.main import main\n{}\nsys.exit(main())"
KILL = """sys.addaudithook(lambda event, args: event == "os.rename" and str(args[1]).endswith(".html")
                          and os.kill(os.getpid(), 9))"""
# Allocations are capped at 1 GB, and processor time at 20 s. TeX sets its own limits.
CAP = "for limit, most in (r.RLIMIT_DATA, 2**30), (r.RLIMIT_CPU, 20): r.setrlimit(limit, (most, r.getrlimit(limit)[1]))"


@pytest.fixture(autouse=True)
def sides(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.txt").write_text("x+1\ny-2\n")
    (tmp_path / "r.txt").write_text("x+1\ny-3\n")


def run(setup, command):
    return subprocess.run([sys.executable, "-c", MAIN.format(setup), *command.split()], capture_output=True, text=True)


def test_a_killed_report_leaves_no_page_and_the_next_clears_up(cli, tmp_path):
    command = "report p.txt r.txt --out pages/a.html"
    assert run(KILL, command).returncode == -9
    assert not (tmp_path / "pages" / "a.html").exists()
    assert cli(*command.split()).status == 0
    assert [file.name for file in (tmp_path / "pages").iterdir()] == ["a.html"]


@pytest.mark.parametrize("command", ["report p.txt r.txt --out a.html", "leaderboard add p.txt r.txt --name a"])
def test_a_full_output_disk_gives_one_line_and_the_command_works_later(cli, command):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))  # TeX's own limit replaces this one.
    try:
        outcome = cli(*command.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert "a.html" in outcome.err or "leaderboard.sqlite" in outcome.err
    assert cli(*command.split()).status == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize(("program", "file"), [("latex", "pages.dvi"), ("latex", "pages.log"), ("dvipng", "2.png")])
def test_no_score_is_given_where_tex_had_no_room(cli, tmp_path, monkeypatch, program, file):
    (wrapper := tmp_path / "bin" / program).parent.mkdir()
    real = shutil.which(program)
    wrapper.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec {real} "$@"\n'
        f'ln -sf /dev/full {file}; {real} "$@"; status=$?; rm {file}; : > {file}; exit $status\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")
    outcome = cli("score", "p.txt", "r.txt")
    assert (outcome.status, outcome.out) == (2, "")
    assert "the disk is full" in outcome.err


@pytest.mark.parametrize(
    ("command", "printed"),
    [("report p.jsonl r.jsonl --out a.html", "limit of 64,000,000 pixels"), ("check p.jsonl", "2 of 6 formulas")],
)
def test_deep_long_and_huge_rows_are_dealt_with_quickly_under_a_cap(tmp_path, command, printed):
    png = render_batch(["x"])[0].png
    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + png[24:29]
    (tmp_path / "bomb.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    odd = ["{" * 9000 + "x" + "}" * 9000, r"\frac{" * 1500 + "x" + "}{1}" * 1500, "x^{" * 20_000, "x+" * 49_000]
    predictions = [{"latex": latex} for latex in ("x", "x", *odd, "x" * 10**7)]
    references = [{"image": "bomb.png"}, {"latex": odd[0]}, *[{"latex": "x+1"}] * 5]
    for name, rows in (("p.jsonl", predictions), ("r.jsonl", references)):
        (tmp_path / name).write_text("".join(json.dumps({"id": f"s{n}", **row}) + "\n" for n, row in enumerate(rows)))
    outcome = run(CAP, command)
    assert (outcome.returncode, "Traceback" in outcome.stderr) == (1, False)
    assert "p.jsonl:7: the formula is longer than the limit" in outcome.stderr
    assert printed in outcome.stdout + outcome.stderr


def test_threads_find_keypoints_at_the_same_time(monkeypatch):
    both, create = threading.Barrier(2, timeout=60), cv2.ORB.create
    monkeypatch.setattr(cv2, "ORB", SimpleNamespace(create=lambda: (both.wait(), create())[1]))
    pictures = render_batch(["x+1", "y-2"])
    verdicts = ordered_map(lambda picture: judge(picture, Reference.from_ink(picture.ink)), pictures, workers=2)
    assert [verdict.hash for verdict in verdicts] == [True, True]


def test_a_tall_stack_of_symbols_is_laid_out_in_linear_time():
    stack = [Glyph("x", 0, 4, 8 * row, 8 * row + 4, 8 * row + 4, 7) for row in range(20_000)]
    start = time.process_time()
    assert set(lay_out(stack).lines) == {0}
    assert time.process_time() - start < 2
