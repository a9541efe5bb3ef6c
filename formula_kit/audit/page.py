"""The suspects as a page of cards."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from formula_kit.audit.finding import Audit, Finding
from formula_kit.eval.report import Card, Mark, Picture, write_cards
from formula_kit.images import load_image
from formula_kit.latex import to_latex
from formula_kit.render import Rendering, render


def write_audit_page(audit: Audit, out: Path, title: str, *, overwrite: bool = False) -> Path:
    figures = {"samples": len(audit.findings), **audit.counts}
    figures["with a verified label"] = figures.pop("verified")
    return write_cards(
        out,
        _cards(audit.suspects),
        len(audit.suspects),
        title=title,
        heading="Suspects",
        figures={name: f"{count:,}" for name, count in figures.items()},
        overwrite=overwrite,
    )


def _cards(suspects: list[Finding]) -> Iterator[Card]:
    formulas = (latex for own in suspects for latex in (to_latex(own.sample.latex or ""), own.suggestion or ""))
    renderings = render(formulas, style=[own.style for own in suspects for _ in range(2)])
    for finding in suspects:
        label = "Label", finding.sample.latex or ""
        yield Card(
            finding.id,
            str(finding.cause),
            list(_pictures(finding, next(renderings), next(renderings))),
            first=("Suggestion", finding.suggestion) if finding.suggestion else label,
            second=label if finding.suggestion else None,
            note=finding.reason,
            tags=_tags(finding),
            display=bool(finding.style and finding.style.display),
        )


def _tags(finding: Finding) -> list[str]:
    if finding.probability is not None:
        return ["matcher"]
    return ["verified" if finding.verified else "aligned"] if finding.suggestion else []


def _pictures(finding: Finding, label: Rendering, suggestion: Rendering) -> Iterator[Picture]:
    shown = [own for own in finding.differences if own.kind == "symbol"] or finding.differences
    if finding.sample.image:
        yield Picture("Image", load_image(finding.sample.image), _marks(own.image_box for own in shown), original=True)
    if label.compiles:
        yield Picture.from_rendering("Label", label, _marks(own.rendering_box for own in shown))
    if suggestion.compiles and not finding.verified:
        yield Picture.from_rendering("Suggestion", suggestion)


def _marks(boxes: Iterable[tuple[int, int, int, int] | None]) -> list[Mark]:
    return [Mark(left, top, right - left, bottom - top) for left, top, right, bottom in filter(None, boxes)]
