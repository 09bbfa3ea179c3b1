"""What the slice viewer shows of one scan, and the files in which that waits for a page.

The viewer's file is a script, the only kind of data that a page opened from disk may load.
The top slice is also kept as plain JSON beside it, for the reports that show only that.

A view has one entry per picture in each of these lists:

- `pictures`, `heat`: `data:` addresses. `heat` is None for a picture without any.
- `outlines`: polygons as `[x0, y0, x1, y1, ...]`, in fractions of the picture's width and height.
- `scores`, `slices`, `sources`: the picture's score, its slice of the scan, and that slice's file.

`top` lists the best pictures. `heat` and `outlines` may be empty, and 0.2.0 wrote no `outlines`.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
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
    scan: Scan | None,
    instances: Instances,
    scores: np.ndarray,
    overlays: np.ndarray | None,
    top_slices: Sequence[int],
    masks: np.ndarray | None = None,
) -> dict[str, bytes]:
    """The contents of `stem.js` and `stem.json`, by name.

    Args:
        masks: Where the findings are. Like `overlays`, they are stretched over the pictures.
    """
    pictures, slices = instances.pictures, instances.picture_slices()
    largest = int(np.clip(np.sqrt(_PIXELS_A_SCAN / len(pictures)), 256, 2048))
    view = {
        "pictures": [data_uri(picture, largest=largest) for picture in pictures],
        "heat": [] if overlays is None else [heat_uri(overlay) for overlay in overlays],
        "outlines": [] if masks is None else [_outlines(mask) for mask in masks],
        "scores": _rounded(instances.picture_scores(scores)),
        "slices": slices.tolist(),
        "sources": [scan.sources[number] if scan else "" for number in slices],
        "top": nearest_pictures(instances, top_slices),
        "oriented": bool(scan and scan.oriented),
        "colour": pictures.ndim == 4,
    }
    return {
        f"{stem}.js": f"{_OPENING}{htmlsafe_json_dumps(view)}{_CLOSING}".encode(),
        f"{stem}.json": json.dumps(_top_of(view)._asdict()).encode(),
    }


def _outlines(mask: np.ndarray) -> list[list[float]]:
    # A contour runs through the middles of the outermost pixels. On a finer grid, that is the edge.
    fine = (mask != 0).astype(np.uint8).repeat(4, axis=0).repeat(4, axis=1)
    contours, _ = cv2.findContours(fine, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    polygons = (cv2.approxPolyDP(contour, 1.0, closed=True) for contour in contours)
    return [((points + 0.5) / fine.shape[::-1]).round(4).ravel().tolist() for points in polygons]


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
