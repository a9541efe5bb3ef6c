"""Markdown tables, printed a row at a time."""


def header(*columns: str, words: int = 1) -> None:
    """The first `words` columns are text, and the rest are figures."""
    row(*columns)
    print("|" + "---|" * words + "--:|" * (len(columns) - words))


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def judged(figure: str, met: bool) -> str:
    """A figure that misses its target is bold."""
    return figure if met else f"**{figure}**"
