"""What the slice viewer shows of one scan, and the files in which that waits for a page.

The viewer's file is a script, the only kind of data that a page opened from disk may load.
The top slice is also kept as plain JSON beside it, for the reports that show only that.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from bagwise.io.scan import Scan
from bagwise.reports.pictures import data_uri, heat_uri
from bagwise.tasks.base import Instances

_OPENING, _CLOSING = "showView(", ");\n"
_PIXELS_A_SCAN = 10_000_000


class Picture(NamedTuple):
    """One slice for `ui.picture`: `source` and `heat` are `data:` addresses."""

    source: str
    heat: str | None
    slice: int
    score: float


def view_files(
    stem: str,
    scan: Scan,
    instances: Instances,
    scores: np.ndarray,
    overlays: np.ndarray | None,
    top_slices: Sequence[int],
) -> dict[str, bytes]:
    """The contents of `stem.js` and `stem.json`, by name."""
    pictures, slices = instances.pictures, instances.picture_slices()
    largest = int(np.clip(np.sqrt(_PIXELS_A_SCAN / len(pictures)), 256, 2048))
    view = {
        "pictures": [data_uri(picture, largest=largest) for picture in pictures],
        "heat": [] if overlays is None else [heat_uri(overlay) for overlay in overlays],
        "scores": _rounded(instances.picture_scores(scores)),
        "slices": slices.tolist(),
        "sources": [scan.sources[number] for number in slices],
        "top": nearest_pictures(instances, top_slices),
        "oriented": scan.oriented,
        "colour": pictures.ndim == 4,
    }
    return {
        f"{stem}.js": f"{_OPENING}{htmlsafe_json_dumps(view)}{_CLOSING}".encode(),
        f"{stem}.json": json.dumps(_top_of(view)._asdict()).encode(),
    }


def scores_view(scores: np.ndarray, top: Sequence[int]) -> Markup:
    """A view without pictures, as JSON that is safe inside a page."""
    return htmlsafe_json_dumps({"scores": _rounded(scores), "top": list(top)})


def read_view(path: Path) -> Markup:
    """A view file's JSON, safe inside a page."""
    text = path.read_text(encoding="ascii").removeprefix(_OPENING).removesuffix(_CLOSING)
    return Markup(text.replace("<", r"\u003c"))


def top_picture(view: Path) -> Picture | None:
    """The top slice of the scan with this view file, unless its pictures were deleted."""
    if (path := view.with_suffix(".json")).is_file():
        return Picture(**json.loads(path.read_bytes()))
    # Folders written by 0.2.0 hold only the view.
    return _top_of(json.loads(read_view(view))) if view.is_file() else None


def _top_of(view: Mapping[str, Any]) -> Picture:
    top = view["top"][0]
    heat = view["heat"][top] if view["heat"] else None
    return Picture(view["pictures"][top], heat, view["slices"][top], view["scores"][top])


def nearest_pictures(instances: Instances, slices: Sequence[int]) -> list[int]:
    """The pictures that show these slices, each once."""
    shown = instances.picture_slices()
    return list(dict.fromkeys(int(np.abs(shown - number).argmin()) for number in slices))


def _rounded(scores: np.ndarray) -> list[float]:
    return np.nan_to_num(scores).astype(float).round(3).tolist()
