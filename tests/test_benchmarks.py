import importlib.util
import subprocess

import pytest

from benchmarks.__main__ import PAGE, commands, regenerate

BLOCKS = "Before\n\n{}\n\nBetween\n\n<!-- python -m benchmarks.absent -->\nkept\n<!-- end -->\n"


def test_a_block_gets_its_benchmarks_output_and_the_rest_of_the_page_stays(tmp_path):
    page, command = tmp_path / "page.md", "normalizing --only speed --count 20"
    page.write_text(BLOCKS.format(f"<!-- python -m benchmarks.{command} -->\nstale\n<!-- end -->"), encoding="utf-8")
    regenerate(page, command)
    text, (before, after) = page.read_text(encoding="utf-8"), BLOCKS.split("{}")
    assert text.startswith(before) and text.endswith(after)
    assert "| File to file |" in text and "stale" not in text
    with pytest.raises(subprocess.CalledProcessError):
        regenerate(page, "absent")
    assert page.read_text(encoding="utf-8") == text


def test_each_block_of_the_performance_page_names_a_benchmark():
    named = commands(PAGE.read_text(encoding="utf-8"))
    assert named and all(importlib.util.find_spec(f"benchmarks.{command.split()[0]}") for command in named)
