import multiprocessing
from itertools import islice
from random import Random
from string import ascii_letters, digits

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formula_kit.data_gen import BUILT_IN_SEED, FormulaSampler, compare, profile_formulas
from formula_kit.data_gen.focus import LOOK_ALIKES, targets_in
from formula_kit.data_gen.ngrams import NGrams, skeleton
from formula_kit.data_gen.peers import find_peers
from formula_kit.data_gen.terms import GREEK, to_terms, to_text
from formula_kit.dataset import read_samples
from formula_kit.errors import FormulaKitError
from formula_kit.latex import normalize, parse, symbol_count, tokenize
from formula_kit.render import render_batch

SEED = BUILT_IN_SEED.read_text(encoding="utf-8").splitlines()


def take(sampler, count, seed=0):
    return list(islice(sampler.formulas(seed), count))


@pytest.fixture(scope="module")
def built_in():
    return FormulaSampler()


def test_the_built_in_seed_compiles_and_has_every_letter():
    assert [text for text, r in zip(SEED, render_batch(SEED), strict=True) if not r.compiles] == []
    assert {*ascii_letters, *digits, *GREEK} <= set().union(*map(targets_in, SEED))


def test_the_built_in_seed_has_none_of_the_organisers_formulas(shared):
    sources = (shared / "organisers" / name for name in ("labels", "training_examples.jsonl"))
    theirs = {normalize(sample.latex) for source in sources for sample in read_samples(source)}
    assert len(theirs) == 14
    assert theirs.isdisjoint(map(normalize, SEED))


def test_terms_spell_the_formula_that_they_came_from():
    odd = [r"P(a|b)+|x|", r"(a]+[b)", r"{\rm Tr}\,x''^2", r"\sqrt[3]{1.5}.", r"\text{a $x$ b}\ c", r"{}^a_b", "(" * 500]
    for text in map(normalize, [*SEED, *odd]):
        assert normalize(to_text(to_terms(parse(text)))) == text


@settings(max_examples=40)
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), max_size=60), st.integers(1, 8))
def test_peers_are_a_partition_that_respects_the_first_trait(rows, smallest):
    peers = find_peers(dict(enumerate(rows)), smallest)
    for item, row in enumerate(rows):
        assert item in peers[item]
        assert all(peers[other] == peers[item] and rows[other][0] == row[0] for other in peers[item])


def test_built_in_formulas_are_new_normal_and_free_of_invisible_parts(built_in):
    formulas = take(built_in, 600)
    assert len(set(formulas) - set(map(normalize, SEED))) == 600
    for text in formulas:
        assert normalize(text) == text
        assert "{}" not in text
        tokens = tokenize(text)
        assert {tokens[0], tokens[-1]}.isdisjoint([r"\quad", r"\,", r"\;", "\\\\"])
        assert tokens.count("(") == tokens.count(")")


def test_a_random_seed_decides_the_formulas(built_in):
    assert take(built_in, 30, seed=1) == take(FormulaSampler(), 30, seed=1)
    assert set(take(built_in, 30, seed=1)).isdisjoint(take(built_in, 30, seed=2))


@pytest.mark.parametrize(("least", "most"), [(None, 6), (None, 20), (21, 60), (150, None)])
def test_formulas_keep_to_a_band_of_symbols(least, most):
    formulas = take(FormulaSampler(min_symbols=least, max_symbols=most), 150)
    counts = set(map(symbol_count, formulas))
    assert (least or 1) <= min(counts) < max(counts) <= (most or 10_000)
    assert most == 6 or any(r"\begin" in text for text in formulas)


def test_formulas_match_a_real_seed_without_copying_it(shared):
    lines = (shared / "arxiv" / "tokenised.txt").read_text(encoding="utf-8").splitlines()[1:600:2]
    formulas = take(FormulaSampler(lines), 1200)
    comparison = compare(profile_formulas(lines), profile_formulas(formulas))
    assert comparison.divergence["commands"] < 0.015
    assert max(comparison.distance[name] for name in ("tokens", "depth")) < 0.05
    skeletons = {tuple(skeleton(normalize(line))) for line in lines}
    assert sum(tuple(skeleton(text)) in skeletons for text in formulas) < 6


def test_ten_formulas_are_enough_and_set_the_commands():
    ten = Random(0).sample(SEED[:140], 10)
    pairs = list(FormulaSampler(ten).rendered(count=300))
    assert len({text for text, rendering in pairs if rendering.ink.any()}) == 300
    assert set(profile_formulas(text for text, _ in pairs).commands) <= set(profile_formulas(ten).commands)


def test_seed_formulas_that_do_not_compile_are_not_learnt():
    formulas = take(FormulaSampler([r"\frac{a+b}{c}=x^2-y", r"\mymacro{x}", r"\sum_{", r"\hspace{99999cm}\xi"]), 50)
    assert set(profile_formulas(formulas).commands) == {r"\frac"}


def test_a_seed_may_be_in_any_dialect_and_need_the_papers_packages():
    like = [r"\[\mathscr{L}(x)=y^2+1\]", r"α+b\hspace { 1 c m }c\le d", r"\text{面积}=\frac{a}{2}-h"]
    made = "".join(text for text, _ in FormulaSampler(like, style="paper").rendered(0, 40))
    assert all(part in made for part in (r"\mathscr", r"\hspace{1cm}", "面积"))


def test_a_spent_seed_is_refused_rather_than_looped_on():
    with pytest.raises(FormulaKitError, match="only about"):
        take(FormulaSampler(["x"]), 100)


def test_a_floor_lifts_every_rare_command_and_look_alike():
    seed = [*SEED[:40], r"\aleph_0 < \widehat{AB}"]
    shown = [targets_in(text) for text in take(FormulaSampler(seed, floor=0.005), 1000)]
    for target in set(profile_formulas(seed).commands).union(*LOOK_ALIKES):
        assert sum(target in targets for targets in shown) >= 5, target


def test_a_focus_follows_its_weights_even_outside_the_seed():
    focus = {r"\varrho": 3, r"\leqslant": 1, "Vmatrix": 1, r"\mathfrak": 1, r"\ge": 0}
    pairs = list(FormulaSampler(SEED[:8], focus=focus).rendered(count=400))
    counts = {target: sum(target in targets_in(text) for text, _ in pairs) for target in focus}
    assert 75 < counts[r"\varrho"] < 130
    assert all(15 < counts[target] < 55 for target in (r"\leqslant", "Vmatrix", r"\mathfrak"))


@pytest.mark.parametrize("name", ["'", r"\prime"])
@pytest.mark.parametrize("like", [None, ["a+b=c_1", r"\frac{x}{y}-z^2<u", r"p\cdot q=r+s"]])
def test_a_focus_on_primes_gives_primes(name, like):
    formulas = take(FormulaSampler(like, focus={name: 1}), 100)
    assert 0.4 < sum("'" in text for text in formulas) / 100 < 0.75


def test_a_focus_on_a_synonym_is_one_on_its_normal_spelling():
    formulas = take(FormulaSampler(["a+b=c^2", "f(x)=y-1"], focus={r"\leq": 1}), 60)
    assert sum(normalize(r"\leq") in tokenize(text) for text in formulas) > 15


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"like": []}, "no formulas"),
        ({"like": [r"\nonsense"]}, "nonsense"),
        ({"min_symbols": 9, "max_symbols": 8}, "at least 9"),
        ({"min_symbols": 10**9}, "at most"),
        ({"math": 2}, "share"),
        ({"floor": 0.5}, "or less"),
        ({"floor": float("nan")}, "share"),
        ({"focus": {"\nu": 1}}, "JSON"),
        ({"focus": {"x": "2"}}, "weight"),
        ({"focus": {r"\nonsense": 1}}, "place"),
    ],
)
def test_unusable_options_are_refused_with_their_cause(options, cause):
    with pytest.raises(FormulaKitError, match=cause):
        FormulaSampler(**options)


@pytest.mark.parametrize("most", [None, 1900, 10])
def test_the_deepest_formula_that_parses_can_be_a_seed(most):
    deep = "{((((((((a+" * 62 + "b" + "))))))))}^2" * 62
    assert len(take(FormulaSampler([deep, "a+b=c"], max_symbols=most), 3)) == 3


def test_a_seed_may_have_text_cells():
    seed = [r"\begin{tabular}{c} a b \end{tabular}+x=2", "y+z=3"]
    assert any("tabular" in text for text, _ in FormulaSampler(seed).rendered(count=8))


def test_grams_are_found_as_sets_of_runs_would_be():
    texts = ["a b a b c", "c", "", "x^{ b } a b"]
    runs = [
        {tuple(tokens[start : start + size]) for size in (1, 2, 3) for start in range(len(tokens))}
        for tokens in ("ababc", "c", "", "x^bab")
    ]
    owners, codes = NGrams(texts).find(texts)
    found = [set(codes[owners == index]) for index in range(len(texts))]
    assert [len(a & b) for a in found for b in found] == [len(a & b) for a in runs for b in runs]


def _first_formulas(workers):
    return list(islice(FormulaSampler(max_symbols=12, workers=workers).formulas(3), 600))


def test_threads_draw_the_same_formulas(monkeypatch):
    monkeypatch.setattr("formula_kit.parallel.FORKS", False)
    assert _first_formulas(1) == _first_formulas(3)


def test_processes_draw_the_same_formulas_and_a_daemon_draws_them_alone():
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    context.Process(target=lambda: sender.send(_first_formulas(3)), daemon=True).start()
    sender.close()
    assert _first_formulas(1) == _first_formulas(3) == receiver.recv()
    assert not [child for child in multiprocessing.active_children() if not child.daemon]
