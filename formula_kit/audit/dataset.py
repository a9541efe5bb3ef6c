"""Audit a dataset, and write a cleaned copy of it."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from formula_kit.audit.finding import Audit
from formula_kit.audit.page import write_audit_page
from formula_kit.audit.samples import audit_samples
from formula_kit.dataset import DatasetWriter, Sample, fingerprint, read_samples, source_files
from formula_kit.errors import FormulaKitError, Problem
from formula_kit.eval.report.templating import check_page
from formula_kit.files import is_finished
from formula_kit.progress import progress

SET_ASIDE = "set-aside"
PAGE = "audit.html"


def audit_dataset(
    data: str | Path,
    out: str | Path | None = None,
    *,
    html: str | Path | None = None,
    matcher: str | Path | None = "nano",
    workers: int | None = None,
    overwrite: bool = False,
) -> Audit:
    """Audit every sample. `html` is a page of the suspects.

    `out` becomes the cleaned dataset, in which a label is replaced only by a verified one. The other suspects go to
    the dataset `out/set-aside`, and the page to `out/audit.html`.
    """
    problems: list[Problem] = []
    title, job = f"Audit of {Path(data).absolute().name}", {"command": "audit", "data": out and fingerprint(data)}
    if matcher != "nano":
        job["matcher"] = str(matcher)
    if html:
        check_page(Path(html), overwrite, source_files(data))
    with ExitStack() as stack:
        cleaned = out and stack.enter_context(DatasetWriter(out, job, inputs=source_files(data), overwrite=overwrite))
        audit = audit_samples(read_samples(data, problems), matcher=matcher, workers=workers)
        if cleaned:
            kept = [own for own in audit.findings if own.verified or not own.suspect]
            _write(
                cleaned,
                [replace(own.sample, latex=own.suggestion) if own.verified else own.sample for own in kept],
                problems,
            )
            if (rest := [own for own in audit.suspects if not own.verified]) and not is_finished(
                cleaned.folder / SET_ASIDE
            ):
                with DatasetWriter(cleaned.folder / SET_ASIDE, job) as aside:
                    notes = ({"audit_reason": own.reason, "audit_suggestion": own.suggestion} for own in rest)
                    noted = (
                        replace(own.sample, extra={**own.sample.extra, **note})
                        for own, note in zip(rest, notes, strict=True)
                    )
                    _write(aside, list(noted), problems)
            write_audit_page(audit, cleaned.folder / PAGE, title, overwrite=True)
    if html:
        write_audit_page(audit, Path(html), title, overwrite=True)
    return replace(audit, problems=(*problems, *audit.problems))


def _write(writer: DatasetWriter, samples: list[Sample], problems: list[Problem]) -> None:
    with progress("Writing", len(samples)) as bar:
        for sample in samples:
            try:
                if sample.id not in writer:
                    writer.add(sample)
            except FormulaKitError as error:  # Its clean image, which may not have been needed so far, is unreadable.
                problems.append(Problem(sample.where or sample.id, str(error)))
            bar.update()
