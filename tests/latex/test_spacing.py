import pytest

from benchmarks.tricky import tricky_formulas
from formula_kit.latex import normalize, spaced
from formula_kit.render import render_batch


@pytest.mark.parametrize(
    ("compact", "expected"),
    [
        (r"x_i^2+f'", r"x _ { i } ^ { 2 } + f ^ { \prime }"),
        (r"\left(\frac{ab}{\sqrt{c}}\right]\Big|", r"\left ( \frac { a b } { \sqrt { c } } \right ] \Big |"),
        (r"a\ b\,c\hspace{1cm}\text{if a}", r"a \ b \, c \hspace{1cm} \text{if a}"),
        (r"\begin{array}{c|c}a&b\\[2pt]c&d\end{array}", r"\begin{array}{c|c} a & b \\[2pt] c & d \end{array}"),
        (r"\oops{x}", r"\oops{x}"),
        ("", ""),
    ],
)
def test_math_is_spaced_and_the_rest_is_kept(compact, expected):
    assert spaced(compact) == expected


def check_pixels(formulas):
    """Returns the share of the formulas that were respelt."""
    normal = list(map(normalize, formulas))
    respelt = list(map(spaced, normal))
    pairs = zip(respelt, render_batch(normal), render_batch(respelt), strict=True)
    assert [text for text, before, after in pairs if before.compiles and before.digest != after.digest] == []
    return sum(before != after for before, after in zip(normal, respelt, strict=True)) / len(normal)


def test_random_formulas_keep_their_pixels():
    assert check_pixels(tricky_formulas(400, seed=2)) > 0.8


def test_real_formulas_keep_their_pixels(shared):
    assert check_pixels((shared / "arxiv" / "tokenised.txt").read_text().splitlines()[1000:1400]) > 0.97
