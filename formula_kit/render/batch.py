"""Render formulas in batches, giving each the pixels and the verdict that it would get alone."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path

from formula_kit.files import writing_to
from formula_kit.parallel import core_count, even_batches, ordered_map
from formula_kit.render.glyphs import split_pages
from formula_kit.render.raster import rasterise
from formula_kit.render.rendering import Rendering
from formula_kit.render.sharing import unknown_names, uses_display
from formula_kit.render.tex import DVI_NAME, typeset

MAX_CHARACTERS = 20_000
# Starting TeX costs as much as a hundred formulas. A thousand still take well under its time limit.
BATCH_SIZE = 1000
_SMALLEST_SHARE = 50


def prepare(text: str) -> str:
    """The text that the competition sets between `$` and `$`."""
    text = text.strip()
    for fence in ("$$", "$"):
        if text.startswith(fence) and text.endswith(fence):
            text = text[len(fence) : -len(fence)]
            break
    return "\\\\".join(" ".join(piece.split()) for piece in text.split("\\\\"))


def render(formulas: Iterable[str], *, exact: bool = False, workers: int | None = None) -> Iterator[Rendering]:
    """Render on all cores, in order, reading only a few batches ahead.

    With `exact`, each PNG has the very bytes of the organisers' file. Without it, it has the same pixels, sooner.
    """
    workers = workers or core_count()
    batches = even_batches(formulas, workers, _SMALLEST_SHARE, BATCH_SIZE)
    return chain.from_iterable(ordered_map(partial(render_batch, exact=exact), batches, workers=workers))


def render_batch(formulas: Sequence[str], *, exact: bool = False) -> list[Rendering]:
    """Render in the calling thread. Duplicates are rendered once."""
    prepared = [prepare(formula) for formula in formulas]
    done: dict[str, Rendering] = {}
    shared: dict[str, Sequence[str]] = {}
    alone = []
    for formula in dict.fromkeys(prepared):
        if not formula:
            done[formula] = Rendering(error="The formula is empty")
        elif len(formula) > MAX_CHARACTERS:
            done[formula] = Rendering(error=f"The formula is longer than {MAX_CHARACTERS:,} characters")
        elif (names := unknown_names(formula)) is None:
            alone.append(formula)
        else:
            shared[formula] = names
    while shared:
        finished, refused = _run(dict(islice(shared.items(), BATCH_SIZE)), exact=exact, vetted=True)
        done |= finished
        alone += refused
        for formula in chain(finished, refused):
            del shared[formula]
    for formula in alone:
        done |= _run({formula: ()}, exact=exact, vetted=False)[0]
    return [done[formula] for formula in prepared]


def _run(batch: Mapping[str, Sequence[str]], *, exact: bool, vetted: bool) -> tuple[dict[str, Rendering], list[str]]:
    """One run of TeX. Returns the formulas that it settled, and those that need a run of their own."""
    formulas = list(batch)
    with writing_to(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory(prefix="formula-kit-") as scratch:
        folder = Path(scratch)
        outcome = typeset(formulas, list(batch.values()), folder)
        displays = {index for index in outcome.pages if len(formulas) > 1 and uses_display(formulas[index])}
        pages = [index + 1 for index in outcome.pages if index not in displays]
        # A few text symbols need a bitmap font made on first use. Only table commands may ask for that.
        pictures = rasterise(folder / DVI_NAME, pages, exact=exact, make_fonts=vetted)
        sources = split_pages((folder / DVI_NAME).read_bytes()) if pages else {}
    finished = {formulas[index]: Rendering(error=error) for index, error in outcome.errors.items()}
    for page, picture in pictures.items():
        drawn = Rendering(picture, page=sources.get(page)) if isinstance(picture, bytes) else Rendering(error=picture)
        finished[formulas[page - 1]] = drawn
    return finished, [formulas[index] for index in (*outcome.alone, *displays)]
