"""The worklist with its slice viewer: as the prediction report, and as the page of `review`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np
from markupsafe import Markup

from bagwise.reports.page import render, write_page
from bagwise.reports.results import ModelInfo, ScanResult
from bagwise.reports.views import read_view, scores_view

LARGEST_INLINE_BYTES = 100_000_000
_MOST_INLINE_SCORES = 2_000_000
_PAGE_ROWS = 250
# A scan without a decision needs a person, so it must not hide among the negatives.
_URGENCY = {"positive": 0, "indeterminate": 1, "refused": 2, "class": 3, "negative": 3}


def by_urgency(items: Iterable[ScanResult]) -> list[ScanResult]:
    return sorted(items, key=lambda item: (_URGENCY[item.verdict], -(item.probability or 0)))


def scan_link(scan: str, slice_number: int | None = None) -> str:
    """What follows a worklist's address to open this scan, at a slice of `slices.csv`."""
    place = "" if slice_number is None else f"&slice={slice_number}"
    return f"#scan={quote(scan, safe='', errors='replace')}{place}"


def write_prediction_report(
    path: Path,
    items: Sequence[ScanResult],
    model: ModelInfo,
    *,
    folder: Path,
    notes: Sequence[str],
    scores_of: Callable[[str], np.ndarray],
    may_inline: bool = True,
) -> None:
    """Write the page, with the pictures inside it unless they are too many.

    Args:
        folder: Where the page will be, and its pictures are.
        scores_of: A scan's slice scores by its ID, for the scans without pictures.
        may_inline: Whether the pictures may go inside the page.
    """
    ranked = by_urgency(items)
    picture_bytes = sum((folder / item.view).stat().st_size for item in items if item.view)
    inline = may_inline and picture_bytes <= LARGEST_INLINE_BYTES

    def inline_views() -> Iterator[tuple[int, Markup]]:
        room = _MOST_INLINE_SCORES
        for number, item in enumerate(ranked):
            if item.view and inline:
                yield number, read_view(folder / item.view)
            elif not item.view and 0 < item.slices <= room:
                room -= item.slices
                yield number, scores_view(scores_of(item.id), item.top_slices)

    context = {"items": ranked, "notes": notes, "inline": inline, "views": inline_views()}
    write_page(path, "viewer/report.html", **context, **_shared_context(model))


def review_page(model: ModelInfo, **context: object) -> str:
    """The page without its rows, which it asks for."""
    return render("viewer/review.html", **context, **_shared_context(model))


def review_rows(
    items: Sequence[ScanResult], model: ModelInfo, labels: Mapping[str, str], *, blind: bool
) -> str:
    """`labels` says in words what a label sheet gives each scan, by its ID."""
    context = {"items": items, "labels": labels, "blind": blind}
    return render("viewer/rows.html", **context, **_shared_context(model))


def _shared_context(model: ModelInfo) -> dict[str, object]:
    return {
        "model": model,
        "whole": model.nouns.scan,
        "part": model.nouns.picture,
        "urgency": _URGENCY,
        "page_rows": _PAGE_ROWS,
    }
