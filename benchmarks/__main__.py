"""Measure again, and rewrite the figures of docs/performance.md. It needs a quiet machine.

Each figure there stands between `<!-- COMMAND -->` and `<!-- end -->`, and is that benchmark's output.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from formula_kit.files import write_text

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "performance.md"
BLOCK = re.compile(r"^<!-- python -m benchmarks\.(?P<command>[^\n]+) -->\n.*?^<!-- end -->$", re.DOTALL | re.MULTILINE)


def commands(page: str) -> list[str]:
    return [block["command"] for block in BLOCK.finditer(page)]


def regenerate(page: Path, command: str) -> None:
    """Run one benchmark, and put its output in its place. If it fails, the page stays as it was."""
    arguments = [sys.executable, "-m", *f"benchmarks.{command}".split()]
    output = subprocess.run(arguments, cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    fresh = f"<!-- python -m benchmarks.{command} -->\n\n{output.strip()}\n\n<!-- end -->"
    text = page.read_text(encoding="utf-8")
    write_text(page, BLOCK.sub(lambda block: fresh if block["command"] == command else block[0], text))


def main() -> None:
    known = commands(PAGE.read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="COMMAND", help=f"default: all of {', '.join(map(repr, known))}")
    wanted = parser.parse_args().only
    if unknown := [command for command in wanted if command not in known]:
        parser.error(f"the page has no block {unknown[0]!r}")
    for command in wanted or known:
        print(f"Measuring {command}", file=sys.stderr, flush=True)
        regenerate(PAGE, command)


if __name__ == "__main__":
    main()
