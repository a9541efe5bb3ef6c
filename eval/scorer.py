"""Score a set of predictions against its references."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import cv2
import numpy as np

from formula_kit import __version__
from formula_kit.dataset import Data, pair
from formula_kit.errors import FormulaKitError, Problem
from formula_kit.eval.benchmark import BenchmarkScore, benchmark_scores
from formula_kit.eval.cases import Case, Pair, find_pictures, pairs_of
from formula_kit.eval.diagnosis import Cause, Diagnosis, explain
from formula_kit.eval.notices import Notice, explain_failures, is_label_in_dialect, sentences
from formula_kit.eval.scorecard import SampleScore, Scorecard
from formula_kit.eval.symbols import compare_renderings
from formula_kit.eval.text import compare_text
from formula_kit.eval.verdict import DEFAULT_SETTINGS, ScoreSettings, Verdict, judge
from formula_kit.latex.dialects import to_latex
from formula_kit.parallel import core_count, even_batches, ordered_map
from formula_kit.progress import log, progress
from formula_kit.render import COMPETITION, Style, versions

# Large enough to spread the cost of starting TeX, and small enough to keep every core busy to the end.
_LARGEST_BATCH = 500
_SMALLEST_BATCH = 25
# A third of the work holds the GIL. Below this many samples that costs less than forking a large process.
_FEWEST_FOR_PROCESSES = 500


@dataclass
class _Tally:
    """What some samples add to a scorecard."""

    results: list[SampleScore] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    notices: Counter[Notice] = field(default_factory=Counter)
    styles: set[Style] = field(default_factory=set)

    def add(self, other: "_Tally") -> None:
        self.results += other.results
        self.digests |= other.digests
        self.problems += other.problems
        self.notices += other.notices
        self.styles |= other.styles


def score(
    predictions: Data,
    references: Data | None = None,
    settings: ScoreSettings = DEFAULT_SETTINGS,
    *,
    diagnose: bool = False,
    workers: int | None = None,
) -> Scorecard:
    """Score as the organisers do, over all references: a missing prediction or an unusable reference earns 0.

    Each side is a dataset's path, a mapping from id to LaTeX, samples, or a list of formulas. The references may also
    be a list of images. Without `references`, `predictions` is a file that holds both sides.
    With `diagnose`, each sample also gets its symbol-level score and, if it failed, a cause.
    """
    pairing = pair(predictions, references)
    workers = workers or core_count()
    # Once it has freed a large block, glibc keeps picture-sized ones for reuse. That saves a tenth of the time.
    np.empty(16 << 20, np.uint8)
    total, bad_rows = _Tally(), list[Problem]()
    with progress("Scoring", pairing.count) as bar:
        batches = share_out(pairs_of(pairing, bad_rows), workers)
        work = partial(_score_batch, settings=settings, diagnose=diagnose)
        processes = pairing.count >= _FEWEST_FOR_PROCESSES
        if processes and settings.benchmark:
            import scipy.optimize  # noqa: F401  Imported before the fork, its memory is shared by the workers.
        for tally in ordered_map(work, batches, workers=workers, processes=processes):
            total.add(tally)
            bar.update(len(tally.results))
    if not total.results:
        raise FormulaKitError("there are no references to score against")
    total.add(_unreadable(bad_rows, settings, diagnose))
    notices = sentences(total.notices, len(total.results))
    for notice in notices:
        log.warning(notice)
    return Scorecard(
        samples=tuple(total.results),
        settings=settings,
        signature=signature(settings, total.styles),
        references=hashlib.sha256(repr(sorted(total.digests.items())).encode()).hexdigest()[:12],
        problems=(*total.problems, *pairing.problems),
        pairing=pairing.method,
        notices=notices,
    )


def signature(settings: ScoreSettings, styles: set[Style]) -> str:
    """Everything besides the inputs that a score depends on. `styles` are those that the samples were rendered in."""
    programs = versions()
    tex = re.search(r"TeX Live (\d+)", programs["tex"])
    fields = {
        "hash": f"{settings.hash_share:.10g}",
        "similarity": f"{1 - settings.hash_share:.10g}",
        "threshold": f"{settings.similarity_threshold:.10g}",
        "style": None if styles == {COMPETITION} else str(*styles) if len(styles) == 1 else "varied",
        "tex": tex[1] if tex else programs["tex"].replace(" ", "-"),
        "dvipng": programs["dvipng"],
        "opencv": cv2.__version__,
        "formula-kit": __version__,
    }
    return "|".join(f"{name}:{value}" for name, value in fields.items() if value)


def share_out[T](items: Iterable[T], workers: int) -> Iterator[list[T]]:
    return even_batches(items, workers, _SMALLEST_BATCH, _LARGEST_BATCH)


def _unreadable(rows: list[Problem], settings: ScoreSettings, diagnose: bool) -> _Tally:
    """Each row that couldn't be read stays in the denominator."""
    tally = _Tally()
    for number, row in enumerate(rows, 1):
        name = f"unreadable/{number}"  # An id never holds a slash, so this one can't clash.
        why = Diagnosis(Cause.UNUSABLE) if diagnose else None
        nothing = BenchmarkScore() if settings.benchmark else None
        tally.results.append(
            SampleScore(name, None, None, Verdict(), unusable=str(row), diagnosis=why, benchmark=nothing)
        )
        tally.digests[name] = ""
        tally.problems.append(Problem(row.where, f"unusable reference, scored 0: {row.reason}"))
    return tally


def _score_batch(pairs: Sequence[Pair], settings: ScoreSettings, diagnose: bool) -> _Tally:
    tally = _Tally()
    failed_predictions, failed_labels = [], []
    for case in find_pictures(pairs, style=settings.style, all_labels=diagnose):
        sample, result = case.sample, _score_case(case, settings, diagnose)
        tally.results.append(result)
        tally.digests[sample.id] = _digest(case)
        tally.styles.add(case.style)
        tally.notices[Notice.FROM_LABEL] += case.replaced is not None
        tally.notices[Notice.UNMATCHABLE] += case.foreign and sample.latex is None and not result.hash
        if fault := f"unusable reference, scored 0: {result.unusable}" if result.unusable else case.fault:
            tally.problems.append(Problem(sample.where or sample.id, fault))
        if case.prediction and not result.compiles:
            failed_predictions.append((case.prediction, case.style))
        elif case.prediction and sample.latex and not result.hash:
            tally.notices[Notice.DIALECT] += is_label_in_dialect(case.prediction, sample.latex)
        if fault and sample.latex and case.label and not case.label.compiles:
            failed_labels.append((sample.latex, case.style))
    tally.notices += explain_failures(failed_predictions, failed_labels)
    if settings.benchmark:
        scores = benchmark_scores([one.prediction for one in pairs], [one.sample.latex for one in pairs])
        for position, (figures, fault) in enumerate(scores):
            sample = pairs[position].sample
            tally.results[position] = replace(tally.results[position], benchmark=figures)
            if fault:
                tally.problems.append(Problem(sample.where or sample.id, fault))
    return tally


def _score_case(case: Case, settings: ScoreSettings, diagnose: bool) -> SampleScore:
    sample, label, reference = case.sample, case.sample.latex, case.reference
    unusable = reference if isinstance(reference, str) else None
    verdict = (
        Verdict(case.rendering.compiles) if isinstance(reference, str) else judge(case.rendering, reference, settings)
    )
    return SampleScore(
        id=sample.id,
        prediction=case.prediction,
        label=label,
        verdict=verdict,
        text=None if label is None else compare_text(case.prediction or "", label, display=case.style.display),
        error=None if case.prediction is None else case.rendering.error,
        unusable=unusable,
        operations=sample.operations,
        diagnosis=None if not diagnose else Diagnosis(Cause.UNUSABLE) if unusable else _diagnose(case, verdict),
    )


def _diagnose(case: Case, verdict: Verdict) -> Diagnosis:
    label, drawn = case.sample.latex, case.label
    # Equal pictures need no reading.
    matching = compare_renderings(case.rendering, drawn) if drawn and not verdict.hash else None
    comparable = drawn is not None and drawn.compiles
    return explain(case.prediction, label and to_latex(label), verdict, matching, comparable=comparable)


def _digest(case: Case) -> str:
    """Identifies the test. A degraded copy has its original's references, but is another test."""
    if isinstance(case.reference, str):
        return ""
    operations = [(operation.name, operation.strength) for operation in case.sample.operations]
    return hashlib.sha256(repr((case.reference.digest, case.replaced, operations)).encode()).hexdigest()[:16]
