"""An endless, repeatable stream of distinct new formulas, with or without their pictures."""

import itertools
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from random import Random

from rapidfuzz.distance import Levenshtein

from formula_kit.data_gen.focus import Aim, plant, targets_in
from formula_kit.data_gen.fragments import fit_to_band
from formula_kit.data_gen.mixer import Mixer, Rates
from formula_kit.data_gen.ngrams import skeleton
from formula_kit.data_gen.reranker import CANDIDATES, Reranker
from formula_kit.data_gen.seed import Formulas, read_seed
from formula_kit.data_gen.synthesis import synthesize
from formula_kit.data_gen.terms import to_terms, to_text
from formula_kit.errors import FormulaKitError, Problem
from formula_kit.latex import normalize, symbol_count
from formula_kit.parallel import batched, ordered_map
from formula_kit.render import PAPER, Rendering, Style, render
from formula_kit.render.style import varied_style

MIN_NOVELTY = 0.2
"""The least edit distance from a formula to those that it was made from, as a share of its `skeleton`."""
MAX_SYMBOLS = 2000
BUILT_IN_MATH, BUILT_IN_TABLE = 0.06, 0.35
VARIED = "varied"
_MIXES, _STATEMENTS = 40, 16  # The attempts at one draw.
_FEWEST_TRIALS, _MOST_TRIALS = 100, 3000
_PATIENCE, _LEAST_YIELD = 1000, 50  # The seed is spent once fewer than one draw in 50 gives something new.
_MOST_FAILURES = 100
_SERIAL_DRAWS, _DRAWS_A_TASK = 256, 64  # A few formulas are not worth starting processes for.
_GOLDEN = (5**0.5 - 1) / 2


class FormulaSampler:
    """Learns a seed (the built-in one without `like`), and samples formulas like it, in normal form.

    `min_symbols` and `max_symbols` bound the visible symbols. `math` is the share of true statements from SymPy,
    and `table` that of formulas drawn from the command table. With `like` both default to none, since they would shift
    its distribution. Each command of the seed and each look-alike symbol occurs in at least the share `floor` of the
    formulas. `focus` maps commands, characters and environments to weights, and half of the formulas then show one of
    them. `style` is that of the pictures; `varied` draws one for each formula.
    """

    def __init__(
        self,
        like: Formulas | None = None,
        *,
        min_symbols: int | None = None,
        max_symbols: int | None = None,
        math: float | None = None,
        table: float | None = None,
        floor: float = 0.0,
        focus: Mapping[str, float] | None = None,
        style: str | Style = "competition",
        workers: int | None = None,
    ) -> None:
        self._style = None if style == VARIED else Style.parse(style)
        self._least, self._most = max(min_symbols or 1, 1), max_symbols
        self._math = math if math is not None else BUILT_IN_MATH if like is None else 0.0
        self._table = table if table is not None else BUILT_IN_TABLE if like is None else 0.0
        if max_symbols is not None and max_symbols < self._least:
            raise FormulaKitError(f"no formula has at least {self._least} and at most {max_symbols} symbols")
        if self._least > MAX_SYMBOLS:
            raise FormulaKitError(f"the least number of symbols can be at most {MAX_SYMBOLS:,}")
        for name, share in (("mathematics", self._math), ("formulas from the table", self._table)):
            if not 0 <= share <= 1:
                raise FormulaKitError(f"the share of {name} must be from 0 to 1, not {share}")
        self._workers = workers
        self.problems: list[Problem] = []
        """The seed's rows that couldn't be read."""
        seed = read_seed(like, self.problems, self._style or PAPER, workers)
        formulas = fit_to_band([to_terms(tree) for tree in seed.trees], self._least, max_symbols)
        if not formulas:
            raise FormulaKitError("no part of the seed has a length in the band of symbols asked for; widen the band")
        texts = [to_text(formula) for formula in formulas]
        self._known = seed.known
        self._skeletons = [skeleton(text) for text in texts]
        # The built-in seed's short formulas are there for their symbols: the competition's own are long.
        weights = [len(shape) if like is None else 1 for shape in self._skeletons]
        self._bounds = list(itertools.accumulate(weights))
        self._aim = Aim(texts, weights, floor, focus or {})
        self._mixer = Mixer(formulas)
        self._rates = None if like is None else _matching_rates(len(seed.trees))
        # Without `like` there is no distribution to match, and a few formulas give no counts to rely on.
        matches = like is not None and len(texts) >= _FEWEST_TRIALS
        self._reranker = Reranker(self._trials(texts), texts) if matches else None

    def formulas(self, seed: int = 0, after: Iterable[str] = ()) -> Iterator[str]:
        """Distinct formulas without end. TeX hasn't seen them: a few in a thousand may not compile.

        `after` is what an earlier `rendered` with this seed gave, to go on from there.
        """
        given = set(map(hash, after))
        credit = _PATIENCE + _LEAST_YIELD * len(given)
        for text in self._draws(seed, len(given)):  # An earlier run took at least one draw for each formula.
            if text is not None and hash(text) not in given:
                given.add(hash(text))
                credit = max(credit, min(credit + _LEAST_YIELD, _PATIENCE))
                yield text
            elif not (credit := credit - 1):
                raise FormulaKitError(
                    f"the seed gives only about {len(given):,} distinct formulas with these settings; "
                    "ask for fewer, widen the band of symbols, or use a larger seed"
                )

    def rendered(
        self, seed: int = 0, count: int | None = None, after: Iterable[str] = ()
    ) -> Iterator[tuple[str, Rendering]]:
        """`count` formulas that compile, with their pictures. Without `count` there is no end."""
        formulas, failures = self.formulas(seed, after), 0
        while count is None or count > 0:
            texts, queued, styled = itertools.tee(itertools.islice(formulas, count), 3)
            styles = (self._style or varied_style(Random(f"{seed}:{text}")) for text in styled)
            for rendering, text in zip(render(queued, style=styles, workers=self._workers), texts, strict=True):
                failures = 0 if rendering.compiles else failures + 1
                if failures > _MOST_FAILURES:
                    raise FormulaKitError(f"TeX refuses every formula: {rendering.error}")
                if rendering.compiles:
                    count = None if count is None else count - 1
                    yield text, rendering

    def _draws(self, seed: int, first: int) -> Iterator[str | None]:
        """Each depends on its number alone, so any process can make it."""
        offset, numbers = Random(f"{seed}").random(), itertools.count(first)

        def make(draw: int) -> str | None:
            # Steps of the golden ratio visit the seed's formulas evenly, where chance would skip some.
            return self._draw(draw, (offset + draw * _GOLDEN) % 1, Random(f"{seed}:{draw}"))

        yield from map(make, itertools.islice(numbers, _SERIAL_DRAWS))
        tasks = batched(numbers, _DRAWS_A_TASK)
        for texts in ordered_map(lambda some: list(map(make, some)), tasks, workers=self._workers, processes=True):
            yield from texts

    def _draw(self, draw: int, position: float, rng: Random) -> str | None:
        target = self._aim.target(draw, rng)
        if target is None and (text := self._unseeded(rng)):
            return text
        # A failed attempt keeps its starting formula, or short ones would drop out of the length distribution.
        start = bisect(self._bounds, position * self._bounds[-1], hi=len(self._bounds) - 1)
        attempts = self._attempts(start, target, rng)
        if self._reranker and not target:
            attempts = (self._reranker.pick(batch, rng) for batch in batched(attempts, CANDIDATES))
        for text in map(normalize, attempts):
            if self._fits(text) and hash(text) not in self._known and (not target or target in targets_in(text)):
                return text
        return None

    def _attempts(self, start: int, target: str | None, rng: Random) -> Iterator[str]:
        """Mixes that are far enough from their sources. Each one that is too near makes the next bolder."""
        rates, too_near = self._rates or _varied_rates(rng.random()), 0
        for _ in range(_MIXES):
            raw, sources = self._mixer.mix(self._aim.start(target, rng) if target else start, rates, rng)
            raw = plant(raw, target, rng) if target else raw
            shape = skeleton(raw)
            if all(Levenshtein.normalized_distance(shape, self._skeletons[i]) >= MIN_NOVELTY for i in sources):
                too_near = 0
                yield raw
            elif (too_near := too_near + 1) > 3:
                rates = replace(rates, rename=min(1.0, rates.rename + 0.1), stray=min(1.0, rates.stray + 0.05))

    def _trials(self, texts: list[str]) -> Iterator[tuple[str, list[str]]]:
        rng = Random(0)
        for start in rng.sample(range(len(texts)), min(len(texts), _MOST_TRIALS)):
            candidates = list(itertools.islice(self._attempts(start, None, rng), CANDIDATES))
            if len(candidates) == CANDIDATES:
                yield texts[start], candidates

    def _unseeded(self, rng: Random) -> str | None:
        """A true statement or a formula from the table, for the shares of the draws that are theirs."""
        chance = rng.random()
        if chance >= self._math + self._table:
            return None
        for _ in range(_STATEMENTS):
            text = self._true_statement(rng) if chance < self._math else synthesize(rng, self._least, self._most)
            if self._fits(text := normalize(text)) and hash(text) not in self._known:
                return text
        return None

    def _true_statement(self, rng: Random) -> str:
        from formula_kit.data_gen.mathematics import true_statement

        return true_statement(rng, 1 + self._least // 35 + (rng.random() < 0.4 and (self._most or MAX_SYMBOLS) > 60))

    def _fits(self, text: str) -> bool:
        count = symbol_count(text)
        return count >= self._least and (self._most is None or count <= self._most)


def _matching_rates(seed_size: int) -> Rates:
    """Each jump costs some likeness to real formulas. A small seed needs more of them, to give enough variety."""
    scarcity = 20 / (20 + seed_size)
    return Rates(splice=0.02 + 0.2 * scarcity, graft=0.25, rename=0.6, reuse=0.3, stray=scarcity / 2)


def _varied_rates(heat: float) -> Rates:
    """The built-in seed sets a style, not a distribution, and a model must learn to read it, not to recite it."""
    return Rates(
        splice=0.05 + 0.25 * heat,
        graft=0.2 + 0.4 * heat,
        rename=0.15 + 0.3 * heat,
        reuse=0.1,
        stray=0.1 + 0.6 * heat**2,
        stray_commands=True,
    )
