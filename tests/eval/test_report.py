import base64
import io
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from formula_kit.augment import Degradation, degrade
from formula_kit.dataset import Sample
from formula_kit.errors import FormulaKitError
from formula_kit.eval import score
from formula_kit.eval.cases import Pair
from formula_kit.eval.report import report, write_report
from formula_kit.eval.report.cards import make_pictures, source_diff
from formula_kit.eval.report.curves import read_charts
from formula_kit.eval.text import source_tokens
from formula_kit.render import render_batch

MARKUP = "</script><b>bold</b><!--"
LABEL = r"\int_0^1 \frac{x^3}{7}\,dx"
LOG = [
    *({"pass": "base", "step": step, "loss": 4 / step, "learning_rate": 1e-3} for step in (1, 2, 4)),
    {"pass": "base", "step": 4, "score": 20, "degraded_score": 10},
    *({"pass": MARKUP, "step": step, "loss": 0.5, "learning_rate": 1e-4} for step in (2, 4)),
    {"pass": MARKUP, "step": 4, "score": 40, "degraded_score": None},
]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in LOG) + '{"pass": "torn')
    (clean,) = render_batch([LABEL])
    degraded, file = degrade(clean.png, Degradation(), 1), io.BytesIO()
    degraded.image.save(file, "PNG")
    references = [
        Sample("right", LABEL),
        Sample("digit", LABEL, file.getvalue(), clean.png, degraded.operations),
        Sample("broken", LABEL, clean.png),
        Sample("markup", "a<b"),
        Sample("unusable", r"\frac{"),
        *(Sample(f"space{n}", rf"{n}\,y") for n in range(120)),
    ]
    predictions = {"right": LABEL, "digit": LABEL.replace("3", "8"), "broken": r"\oops", "markup": MARKUP}
    predictions |= {f"space{n}": f"{n}y" for n in range(120)}
    report(predictions, iter(references), folder / "report.html", title=MARKUP, run=folder)
    return folder / "report.html"


def shown(page):
    return page.locator(".card .id").all_inner_texts()


def test_the_page_filters_and_sorts(visit, written):
    page = visit(written)
    assert page.inner_text("#score") == "0.8"
    assert page.inner_text("#shown") == "124 of 124"
    page.select_option("#order", "listed")
    assert shown(page)[:3] == ["digit", "broken", "markup"]
    page.select_option("#order", "longest")
    assert shown(page)[:2] == ["digit", "broken"]
    page.select_option("#cause", "didn't compile")
    assert shown(page) == ["broken"]
    assert page.inner_text(".card .note") == r"Undefined control sequence \oops."
    page.click("button[data-aspect=command]:has-text('\\\\int')")
    assert sorted(shown(page)) == ["broken", "digit"]
    page.click("#group")
    page.fill("#search", "119 y")
    assert shown(page) == ["space119"]
    assert page.locator(".card img").count() == 2


def test_scrolling_reaches_every_failure(visit, written):
    page = visit(written)
    while page.is_visible("#more"):
        page.dispatch_event("#more", "click")
    assert len(set(shown(page))) == len(shown(page)) == 124


def test_a_card_shows_the_pictures_and_the_wrong_symbol(visit, written):
    page = visit(written)
    page.click("button[data-aspect=confusion]:has-text('3 → 8')")
    images = page.locator(".card img").evaluate_all("all => Promise.all(all.map(i => i.decode().then(() => i.alt)))")
    assert images == ["Input", "Reference", "Prediction"]
    assert page.get_attribute(".prediction i.wrong", "title") == "8"
    assert (page.inner_text(".card del"), page.inner_text(".card ins")) == ("3", "8")


def test_markup_stays_text(visit, written):
    page = visit(written)
    page.fill("#search", "markup")
    assert page.inner_text("h1") == MARKUP
    assert page.locator(".card .source code").last.inner_text() == MARKUP
    assert MARKUP in page.locator(".plot + .legend").first.inner_text()
    assert page.locator("b:text-is('bold')").count() == 0


def test_the_page_fits_a_phone_and_turns_dark(visit, written):
    page = visit(written, width=360, scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 50


def card_of(label, prediction, budget=10**6):
    (sample,) = score({"a": prediction}, {"a": label}, diagnose=True).samples
    return make_pictures([(Pair(Sample("a", label), prediction), sample.diagnosis.marks)], budget)[0]


def test_passes_follow_one_another_in_the_curves(written):
    loss, scores, _ = read_charts(written.parent)
    assert [(line.name, line.points[-1]) for line in loss.lines] == [("base", (50, 75)), (MARKUP, (100, 87.5))]
    assert [(line.name, line.values) for line in scores.lines] == [("score", [20, 40]), ("degraded score", [10])]


@pytest.mark.parametrize("label", ["a+3", r"\frac{y}{\sqrt{3}}", r"\quad x^{2^3}\\ \sum_i g", r"\llap{$f$}a=3"])
def test_marks_cover_the_pixels_that_differ(label):
    card = card_of(label, label.replace("3", "8"))
    files = (base64.b64decode(card[role]["src"].split(",")[1]) for role in ("reference", "prediction"))
    reference, prediction = (np.asarray(Image.open(io.BytesIO(file)).convert("L")) for file in files)
    rows, columns = np.nonzero(reference != prediction)
    ((_, _, left, top, width, height),) = card["prediction"]["marks"]
    assert left - 2 <= columns.min() <= columns.max() <= left + width + 2
    assert top - 3 <= rows.min() <= rows.max() <= top + height + 3


def test_pictures_shrink_to_their_budget():
    whole, small = (card_of("+".join([LABEL] * 6), "-".join([LABEL] * 6), budget) for budget in (10**6, 4000))
    assert sum(len(p["src"]) for p in small.values()) <= 4000 < sum(len(p["src"]) for p in whole.values())


SOURCES = st.lists(st.sampled_from([r"\in ", r"\alpha ", "x", "2", "{", "}", "+", r"\,"]), max_size=12).map("".join)


@given(SOURCES, SOURCES)
def test_the_diff_holds_both_sources(prediction, label):
    stretches = source_diff(prediction, label)
    assert source_tokens("".join(stretch[0] for stretch in stretches)) == source_tokens(label)
    assert source_tokens("".join(stretch[-1] for stretch in stretches)) == source_tokens(prediction)


def test_the_command_writes_once(cli, visit, tmp_path):
    (tmp_path / "labels.txt").write_text(LABEL)
    arguments = "report", tmp_path / "labels.txt", tmp_path / "labels.txt", "--out", tmp_path / "r.html"
    assert cli(*arguments, "--run", tmp_path).status == 2
    assert cli(*arguments).out.strip() == str(tmp_path / "r.html")
    assert "every sample" in visit(tmp_path / "r.html").inner_text("#shown")
    assert cli(*arguments).status == 2
    assert cli(*arguments, "--overwrite").status == 0


def test_a_scorecard_without_diagnoses_is_refused(tmp_path):
    with pytest.raises(FormulaKitError, match="diagnose"):
        write_report(score({"a": "x"}, {"a": "y"}), {"a": "y"}, tmp_path / "r.html")
