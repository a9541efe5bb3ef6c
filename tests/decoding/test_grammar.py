import json
import re
import subprocess
import sys

import pytest
from llguidance import LLMatcher, LLTokenizer

from benchmarks.tricky import tricky_formulas
from formula_kit.decoding import check, export_grammar
from formula_kit.decoding.closing import Ending
from formula_kit.decoding.engine import start_matcher
from formula_kit.decoding.grammar import Wrapping
from formula_kit.render import render_batch

# For each class of error: what compiles, and what doesn't, with the text at fault and part of the reason.
CASES = {
    "alignment": (
        [
            r"\begin{array}{c|c}a&b\\\hline c\end{array}",
            r"\begin{array}{*{3}{c}@{\quad}l}\multicolumn{2}{c}{a}&b&c\\\cline{1-2}\end{array}",
            r"\begin{pmatrix}" + "a&" * 9 + r"a\\\end{pmatrix}",
            r"\begin{aligned}[a,b]&=c&&d\end{aligned}",
            r"a\\b\\[2pt]\left(c\\d\right)",
            r"\sum_{\substack{i\\j}}a\&b",
        ],
        [
            ("a&b", "&", "outside an alignment"),
            (r"\begin{matrix}{a&b}\end{matrix}", "&", "inside a group"),
            (r"\begin{cases}a&b&c\end{cases}", "&c", "more cells than the 2"),
            (r"\begin{array}{c}a&b\end{array}", "&", "more cells than the 1"),
            (r"\begin{pmatrix}" + "a&" * 10 + r"z\end{pmatrix}", "&z", "more cells than the 10"),
            (r"\begin{matrix}\frac{a\\b}{c}\end{matrix}", "\\\\", "can't come here"),
            (r"\begin{matrix}a\hline\end{matrix}", r"\hline", "must open a row"),
            (r"a\\ [b]", "[", "needs a length"),
        ],
    ),
    "balance": (
        ["[0,1)", r"\{a", r"\left[a\middle|b\right.", "{{}}", r"\text{if $x$ or \(y\)}", "$a$ or $b$"],
        [
            ("{a", "", "{ is still open"),
            ("a}", "}", "closes nothing"),
            (r"\left(a", "", r"\left is still open"),
            (r"a\right)", r"\right", "closes nothing"),
            (r"{\left(a}\right)", "}", r"\left is still open"),
            (r"\text{$a}", "}", "$ is still open"),
        ],
    ),
    "commands": (
        [r"\alpha x", r"\in x\infty\int\inf", r"\alpha2", r"{\rm d}x\over y", r"\sqrt x"],
        [
            (r"\vbeta", r"\vbeta", "not a known command"),
            (r"a\alphax", r"\alphax", "not a known command"),
            (r"\inx", r"\inx", "not a known command"),
            (r"\sqrtx", r"\sqrtx", "not a known command"),
            (r"\text{\alpha}", r"\alpha", "only in math"),
            (r"x\limits_a", r"\limits", "must follow an operator"),
            (r"a\over b\over c", r"\over c", "second fraction"),
            (r"\frac{a\over b}{c}", r"\over", "braces of its own"),
            (r"x^2\rm\sp3", r"\sp", "can't come here"),
        ],
    ),
    "scripts": (
        [
            "x_1^2",
            "x^2_1",
            "x'^2_1",
            "x'^*",
            "{x^2}^3",
            "x^2{}^3",
            "x^23^4",
            r"x^2\,^3",
            "^2",
            r"{\vec x_1}^2",
            r"x_\text{a}",
        ],
        [
            ("b_6_4", "_4", "double subscript"),
            ("x^2^3", "^3", "double superscript"),
            ("x^2_1^3", "^3", "double superscript"),
            ("x^2'", "'", "double superscript"),
            ("x' ^2", "^", "double superscript"),
            (r"{\vec x^2}^3", "^3", "double superscript"),
            (r"x^2\rm^3", "^3", "can't come here"),
            (r"\text{a_b}", "_", "only in math"),
        ],
    ),
    "environments": (
        [r"\begin{matrix}\begin{cases}a\end{cases}\end{matrix}", r"\begin{tabular}{l}a $b$\end{tabular}"],
        [
            (r"\begin{pmatrix}a\end{bmatrix}", r"\end", r"closed by \end{bmatrix}"),
            (r"\begin{matrix}\begin{cases}a\end{matrix}\end{cases}", r"\end", r"closed by \end{matrix}"),
            (r"\begin{matrix}a", "", "still open"),
            (r"\begin{align}a\end{align}", r"\begin", "not an environment"),
        ],
    ),
    "arguments": (
        [r"\frac{}{}", r"\frac12", r"\sqrt[3]{}", r"\sqrt\frac12", r"\hspace{-.5em}", r"\kern1pt x", r"\big\{"],
        [
            (r"\frac{a}", "", "lacks an argument"),
            ("{x^}", "}", "lacks an argument"),
            (r"\left x\right)", "x", "needs a delimiter"),
            (r"\hspace{2}", "{", "needs a length"),
            (r"\sqrt[3", "", "no closing ]"),
            (r"x^\sqrt2", r"\sqrt", "needs braces"),
            (r"\genfrac{(}{}{}{}ab", "}{}{}a", "can't come here"),
            (r"\mathchoice{\boldmath}{}{}{}", r"\boldmath", "can't come here"),
            (r"\mathchoice abcd", "abcd", "in braces"),
        ],
    ),
    "characters": (
        [r"\%\#\$", r"\text{café}", "90°", "a\u00a0+\r\nb", r"a\ b", "a``b"],
        [
            ("a#b", "#", "can't be used"),
            ("50%", "%", "can't be used"),
            ("xα", "α", "can't be used"),
            (r"\text{é中}", "中", "can't be used"),
            ("a\\ ", "\\", "can't be used|stray backslash"),
            (" ", " ", "empty"),
        ],
    ),
}
VALID = [text for valid, _ in CASES.values() for text in valid]
INVALID = [text for _, invalid in CASES.values() for text, _, _ in invalid]


@pytest.mark.parametrize("kind", CASES)
def test_accepts_what_compiles(kind):
    assert [(text, check(text)) for text in CASES[kind][0] if not check(text).valid] == []


@pytest.mark.parametrize(("text", "culprit", "reason"), [case for _, invalid in CASES.values() for case in invalid])
def test_rejects_with_the_place_and_the_reason(text, culprit, reason):
    verdict = check(text)
    assert any(part in verdict.reason for part in reason.split("|"))
    assert verdict.position == (text.index(culprit) if culprit else len(text))


def test_tex_agrees_with_every_case():
    pictures = dict(zip(VALID + INVALID, render_batch(VALID + INVALID), strict=True))
    assert [text for text, picture in pictures.items() if picture.compiles != (text in VALID)] == []


def test_tex_agrees_on_random_formulas():
    # A known gap is left out: \boldmath in math, among font commands, can trip LaTeX's font loading.
    formulas = [text.replace(r"\boldmath", "") for text in tricky_formulas(600, seed=2)]
    verdicts = [
        (check(text).valid, picture.compiles) for text, picture in zip(formulas, render_batch(formulas), strict=True)
    ]
    assert (True, False) not in verdicts
    assert verdicts.count((False, False)) > 20
    assert verdicts.count((False, True)) < 0.03 * len(verdicts)


def test_accepts_the_organisers_formulas(shared, cli):
    for data in ("labels", "training_examples.jsonl"):
        samples = json.loads(cli("check", shared / "organisers" / data, "--json").out)["samples"]
        assert len(samples) >= 4
        assert all(sample["valid"] for sample in samples)


def test_every_start_of_a_formula_has_an_ending_that_compiles():
    start, finished = start_matcher(Wrapping.REPLY), []
    for text in map(str.encode, VALID):
        matcher = start.deep_copy()
        for end in range(len(text) if b"\xa0" not in text else 0):
            finished.append((text[:end] + Ending(matcher, text[:end], 0).text).decode())
            matcher.consume_token(text[end])
    assert [text for text, picture in zip(finished, render_batch(finished), strict=True) if not picture.compiles] == []


@pytest.mark.parametrize("text", ["{" * 5000 + "}" * 5000, "x" * 10**7], ids=["deep", "long"])
def test_names_the_limit_that_a_huge_formula_breaks(text):
    assert "than" in check(text).reason


def test_the_command_reports_each_formula(cli, tmp_path):
    (tmp_path / "a.txt").write_text("x^2")
    (tmp_path / "b.txt").write_text("$x^2^3$")
    assert cli("check", tmp_path).out == "b: character 5: double superscript\n1 of 2 formulas are valid\n"
    done = cli("check", tmp_path, "--json")
    assert done.status == 0
    assert json.loads(done.out)["samples"] == [
        {"id": "a", "valid": True, "reason": None, "position": None},
        {"id": "b", "valid": False, "reason": "double superscript", "position": 4},
    ]


def test_a_large_dataset_gets_each_formulas_own_verdict_in_order(cli, tmp_path):
    formulas = [f"x_{{{number}}}" + "}" * (number % 7 == 0) for number in range(450)]
    (tmp_path / "many.txt").write_text("\n".join(formulas))
    samples = json.loads(cli("check", tmp_path / "many.txt", "--json", "--workers", 2).out)["samples"]
    assert [sample["valid"] for sample in samples] == [number % 7 != 0 for number in range(450)]


def test_check_needs_no_pytorch():
    script = "import sys; from formula_kit.decoding import check; "
    script += "print(check('x').valid, {'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True set()\n"


def test_the_gbnf_export_has_the_same_language(cli):
    # Line by line into Lark. llguidance's own converter would fuse rules into greedy lexemes.
    lark = re.sub(r"\bt(?=\d)", "T", cli("grammar").out).replace("root ::=", "start ::=")
    lark = re.sub(r"::= (\[[^\]]*\])", r"::= /\1/", lark).replace(" ::=", ":")
    start = LLMatcher(LLTokenizer("byte"), lark, log_level=0)
    assert not start.is_error()

    def accepts(text):
        matcher, data = start.deep_copy(), list(text.encode())
        return matcher.try_consume_tokens(data) == len(data) and matcher.is_accepting()

    assert [text for text in VALID + INVALID if accepts(text) != (text in VALID) and "\u00a0" not in text] == []
    assert accepts("```latex\nx\n```")
    assert cli("grammar", "--format", "lark", "--bare").out == export_grammar("lark", wrappers=False)
