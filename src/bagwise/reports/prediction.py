"""The prediction report: a worklist, and a slice viewer for the scan that is open."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from markupsafe import Markup

from bagwise.reports.page import write_page
from bagwise.reports.views import read_view, scores_view

LARGEST_INLINE_BYTES = 100_000_000
_MOST_INLINE_SCORES = 2_000_000
# A scan without a decision needs a person, so it must not hide among the negatives.
_URGENCY = {"positive": 0, "indeterminate": 1, "refused": 2, "class": 3, "negative": 3}


@dataclass(frozen=True, kw_only=True)
class WorkItem:
    """One row of the worklist.

    Attributes:
        verdict: positive, negative, indeterminate, refused or class.
        result: The verdict in the user's own words.
        probabilities: By class or label, where the model has several outputs.
        view: The file with the scan's pictures, relative to the page.
    """

    id: str
    verdict: str
    result: str
    probability: float | None
    uncertainty: float | None
    note: str
    slices: int
    top_slices: Sequence[int]
    probabilities: Mapping[str, float]
    view: str | None


def write_prediction_report(
    path: Path,
    items: Sequence[WorkItem],
    *,
    folder: Path,
    model: str,
    task: str | None,
    threshold: float | None,
    notes: Sequence[str],
    scores_of: Callable[[str], np.ndarray],
) -> None:
    """Write the page, with the pictures inside it unless they are too many.

    Args:
        folder: Where the page will be, and its pictures are.
        threshold: The probability from which a scan is positive, where one decides.
        scores_of: A scan's slice scores by its ID, for the scans without pictures.
    """
    ranked = sorted(items, key=lambda item: (_URGENCY[item.verdict], -(item.probability or 0)))
    picture_bytes = sum((folder / item.view).stat().st_size for item in items if item.view)
    inline = picture_bytes <= LARGEST_INLINE_BYTES

    def inline_views() -> Iterator[tuple[int, Markup]]:
        room = _MOST_INLINE_SCORES
        for number, item in enumerate(ranked):
            if item.view and inline:
                yield number, read_view(folder / item.view)
            elif not item.view and 0 < item.slices <= room:
                room -= item.slices
                yield number, scores_view(scores_of(item.id), item.top_slices)

    write_page(
        path,
        "prediction.html",
        items=ranked,
        urgency=_URGENCY,
        counts=Counter(item.verdict for item in items),
        model=model,
        task=task,
        threshold=threshold,
        notes=notes,
        inline=inline,
        views=inline_views(),
        whole="bag" if task is None else "scan",
        part={None: "instance", "tiles": "tile"}.get(task, "slice"),
    )
