"""The prediction report: a worklist, and a slice viewer for the scan that is open."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from markupsafe import Markup

from bagwise.reports.page import write_page
from bagwise.reports.results import ModelInfo, ScanResult
from bagwise.reports.views import read_view, scores_view

LARGEST_INLINE_BYTES = 100_000_000
_MOST_INLINE_SCORES = 2_000_000
# A scan without a decision needs a person, so it must not hide among the negatives.
_URGENCY = {"positive": 0, "indeterminate": 1, "refused": 2, "class": 3, "negative": 3}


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
    ranked = sorted(items, key=lambda item: (_URGENCY[item.verdict], -(item.probability or 0)))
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

    write_page(
        path,
        "prediction.html",
        items=ranked,
        urgency=_URGENCY,
        counts=Counter(item.verdict for item in items),
        model=model.name,
        task=model.task,
        threshold=model.threshold,
        probabilities_of=model.probabilities_of,
        notes=notes,
        inline=inline,
        views=inline_views(),
        whole=model.nouns.scan,
        part=model.nouns.picture,
    )
