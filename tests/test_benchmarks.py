import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import benchmarks

NAMES = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]


def test_the_results_page_names_benchmarks_that_exist():
    page = (Path(__file__).parents[1] / "docs" / "results.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`benchmarks\.([a-z_]+)", page))
    assert len(named) > 10
    assert named <= set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_benchmark_imports_only_what_exists(name):
    importlib.import_module(f"benchmarks.{name}")
