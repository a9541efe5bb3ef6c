import re
import subprocess
from pathlib import Path

import pytest

from formula_kit.render import render_batch

BEFORE, AFTER = r"\alpha+\frac{1}{2}", r"\alpha-\sqrt{x}"


@pytest.fixture(scope="module")
def neighbours():
    return render_batch([BEFORE, AFTER])


@pytest.fixture
def between(neighbours):
    def rendered(formula):
        before, made, after = render_batch([BEFORE, formula, AFTER])
        assert [before, after] == neighbours
        return made

    return rendered


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (r"\def\a{\a}\a", "stopped at 2 s"),
        (r"\text{$" * 30 + "x" + "$}" * 30, "stopped at 2 s|capacity exceeded"),
        (r"\def\a{\a\a}\a", "capacity exceeded"),
        ("{" * 3000 + "x" + "}" * 3000, "capacity exceeded"),
        (r"\rule{500cm}{500cm}", "megapixels"),
        (r"\smash{\rlap{\rule{50cm}{50cm}}}", "megapixels"),
        (r"x$\end{preview}\begin{preview}$y", "breaks out"),
        (r"x\end{preview}", r"Missing \$"),
        (r"x$\end{document}", "ended by"),
        (r"x\iffalse", "Incomplete"),
        (r"\batchmode\nothing", "breaks out"),
        (r"x\special{psfile=picture.png}", "may not use files"),
        (r"\errmessage{I can't write on file}", "can't write"),
        (r"\message{No space left on device}\batchmode\nothing", "breaks out"),
        (r"\def\a{\message{" + "x" * 9000 + r"}\a}\a", "stopped at 2 s"),
        (r"\vbeta", r"Undefined control sequence \\vbeta"),
        ("x^2^3", "Double superscript"),
        (" ", "empty"),
        ("x" * 20_001, "longer than 20,000"),
    ],
    ids=lambda value: value[:24],
)
def test_a_harmful_formula_fails_alone_with_its_cause(between, formula, cause):
    assert re.search(cause, between(formula).error)


@pytest.mark.parametrize(
    "formula",
    [
        r"\gdef\alpha{z}x",
        r"\global\thickmuskip=30mu\global\medmuskip=30mu x",
        r"^^5cgdef\sqrt{z}x",
        r"\global\let\sqrt\relax x",
    ],
)
def test_a_global_change_reaches_no_other_formula(between, formula):
    assert between(formula).compiles


@pytest.mark.parametrize(
    "template",
    [
        r"\input{FILE}",
        r"\csname @@input\endcsname FILE ",
        r"\pdfprimitive\input FILE ",
        r"\openin5=FILE \read5 to\x\x",
        r"\pdffiledump length 1{FILE}",
        r"\begin{input}{FILE}\end{input}",
        r"\immediate\openout5=FILE \immediate\write5{changed}x",
    ],
)
def test_a_formula_can_neither_read_nor_write_a_file(between, tmp_path, template):
    file = tmp_path / "mine.tex"
    file.write_text("x")
    assert "may not use files" in between(template.replace("FILE", str(file))).error
    assert file.read_text() == "x"


def test_a_formula_runs_no_program(between, tmp_path):
    between(rf"\immediate\write18{{touch {tmp_path}/ran}}x")
    assert not list(tmp_path.iterdir())


def test_this_tex_has_no_other_name_for_a_refused_primitive():
    refused = (
        "input|openin|openout|special|pdfprimitive|pdffiledump|pdffilesize|pdfmdfivesum|pdffilemoddate|pdfximage|pdfobj"
    )
    sources = subprocess.check_output(
        ["kpsewhich", "latex.ltx", "expl3-code.tex", "l3backend-dvips.def", "preview.sty", "amsmath.sty"], text=True
    )
    names = sorted(
        {
            name
            for path in sources.split()
            for name in re.findall(r"\\([A-Za-z@_:]{2,})", Path(path).read_text("latin-1"))
        }
    )
    # Each formula asks TeX what some names mean, and fails with the name if it is such a primitive.
    ask = (
        r"\def\q#1{\ifcsname#1\endcsname\edef\m{\expandafter\meaning\csname#1\endcsname}"
        r"\ifnum\pdfmatch{^.(NAMES)$}{\m}=1 \errmessage{#1}\fi\fi}"
    )
    ask = ask.replace("NAMES", refused + "|CONTROL")
    questions = [
        "".join(rf"\q{{{name}}}" for name in names[start : start + 450]) for start in range(0, len(names), 450)
    ]
    assert {made.error for made in render_batch([f"{ask}{question}x" for question in questions])} == {None}
    assert render_batch([ask.replace("CONTROL", "hbox") + r"\q{tex_hbox:D}"])[0].error == "tex_hbox:D."
