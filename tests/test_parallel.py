import os
import subprocess
import sys
from itertools import count, islice

import pytest

from formula_kit.errors import FormulaKitError
from formula_kit.parallel import ordered_map


@pytest.mark.parametrize("processes", [False, True])
def test_results_keep_their_order_and_the_input_is_read_lazily(processes):
    numbers = count(-20)
    assert list(islice(ordered_map(abs, numbers, workers=3, processes=processes), 40)) == [
        abs(n) for n in range(-20, 20)
    ]
    assert next(numbers) < 30


def test_a_worker_error_reaches_the_caller():
    with pytest.raises(ValueError, match="invalid literal"):
        list(ordered_map(int, ["1", "2", "x"], workers=2))


def test_a_killed_worker_is_one_line():
    with pytest.raises(FormulaKitError, match="worker process was killed"):
        list(ordered_map(os._exit, [1, 1], workers=2, processes=True))


def test_workers_end_with_a_killed_parent():
    code = (
        "import os; from formula_kit.parallel import ordered_map\n"
        "for _ in ordered_map(abs, range(9), workers=3, processes=True): os.kill(os.getpid(), 9)"
    )
    # The workers hold the pipe open for as long as they live.
    assert subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, timeout=60).returncode == -9


def test_where_nothing_is_forked_an_unguarded_script_runs_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from formula_kit import parallel; parallel.FORKS = False\n"
        "print(*parallel.ordered_map(lambda n: -n, range(3), workers=2, processes=True))"
    )
    assert subprocess.check_output([sys.executable, script], text=True, timeout=60) == "0 -1 -2\n"
