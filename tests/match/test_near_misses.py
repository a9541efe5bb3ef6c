from random import Random

import pytest

from formula_kit.data_gen import FormulaSampler
from formula_kit.latex import normalize
from formula_kit.match.symbols import symbols_of
from formula_kit.render import PAPER, render
from formula_kit.train.matcher.near_misses import EDITS, near_miss


@pytest.fixture(scope="module")
def labels():
    return [latex for latex, _ in FormulaSampler(max_symbols=25, workers=1).rendered(5, 60)]


@pytest.mark.parametrize("kind", EDITS)
def test_a_near_miss_compiles_and_draws_another_picture(labels, kind):
    rng = Random(1)
    pairs = [(label, miss) for label in labels if (miss := near_miss(label, kind, rng))]
    assert len(pairs) > 40
    rights, wrongs = (list(render(side, style=PAPER, workers=1)) for side in zip(*pairs, strict=True))
    assert sum(wrong.compiles for wrong in wrongs) >= len(pairs) - 1
    assert not [
        pair
        for pair, right, wrong in zip(pairs, rights, wrongs, strict=True)
        if wrong.compiles and wrong.digest == right.digest
    ]
    assert all(miss == normalize(miss, display=True) for _, miss in pairs)


def test_an_edit_leaves_no_trace_that_gives_it_away():
    rng = Random(0)
    assert {near_miss("x^2y", "a symbol dropped", rng) for _ in range(40)} == {"x^2"}
    assert {near_miss(r"\text{if}", "structure", rng) for _ in range(5)} == {r"\text{fi}"}


@pytest.mark.parametrize("label", [r"\frac{a", "", r"\quad"])
def test_a_label_without_symbols_has_no_near_miss(label):
    assert {near_miss(label, kind, Random(0)) for kind in EDITS} == {None}


def test_spacing_and_spelling_are_not_symbols():
    assert symbols_of(r"$\left( {x}^{2} \right)\,\le\quad 1$") == symbols_of(r"(x^2)\leq1")
    assert symbols_of(r"\Big[a\Big]\left.b\right|_{\,0}") == symbols_of("[a]b|_0")


@pytest.mark.parametrize(
    "pair",
    [
        "x^2 x_2",
        "e^{x+1} e^x+1",
        r"\frac{ab}{c} \frac{a}{bc}",
        r"\sqrt{a+b} \sqrt{a}+b",
        r"\begin{matrix}a&b\end{matrix} \begin{matrix}ab\end{matrix}",
    ],
)
def test_structure_counts(pair):
    assert len(set(map(symbols_of, pair.split()))) == 2
