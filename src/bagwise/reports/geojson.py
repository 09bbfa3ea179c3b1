"""A slide's tile scores as GeoJSON, which QuPath draws over the slide."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.reports.pictures import heat_colours

if TYPE_CHECKING:
    from bagwise.models.prediction import Prediction

_UNSAFE = re.compile(r'^\.|[\x00-\x1f<>:"/\\|?*\ud800-\udfff]')
_LONGEST_NAME = 180


def tiles_geojson(prediction: "Prediction") -> str:
    """A square for each tile, with its score and attention as QuPath's measurements.

    QuPath counts from the corner of the scanned area, where OpenSlide counts from that of the glass
    slide, so the squares are shifted by the difference.

    Example:
        >>> Path("slide.geojson").write_text(tiles_geojson(model.explain(slide)))
    """
    if (tiles := prediction.tiles) is None:
        raise BagwiseError("GeoJSON needs a slide, or a feature bag whose file holds coordinates.")
    near = tiles.corners - np.array((tiles.bounds or (0, 0))[:2], tiles.corners.dtype)
    measured = {"score": prediction.scores, "attention": prediction.attention}
    columns = [
        [f'"{name}":{value:.6g}' for value in np.nan_to_num(values).tolist()]
        for name, values in measured.items()
        if values is not None
    ]
    colours = heat_colours(prediction.scores)[:, :3].tolist()
    # Built as text, since `json` takes several times as long over a slide's many small objects.
    features = (
        '{"type":"Feature","geometry":{"type":"Polygon","coordinates":'
        f"[[[{left},{top}],[{right},{top}],[{right},{bottom}],[{left},{bottom}],[{left},{top}]]]}},"
        f'"properties":{{"objectType":"tile","isLocked":true,"color":{colour},'
        f'"measurements":{{{",".join(measurements)}}}}}}}'
        for (left, top), (right, bottom), colour, *measurements in zip(
            near.tolist(), (near + tiles.size).tolist(), colours, *columns, strict=True
        )
    )
    return '{"type":"FeatureCollection","features":[\n' + ",\n".join(features) + "\n]}\n"


def geojson_names(ids: Sequence[str]) -> list[str]:
    """`ID.geojson`. IDs that would name the same file get their row's number added."""
    plain = [_UNSAFE.sub("_", id_).encode()[:_LONGEST_NAME].decode(errors="ignore") for id_ in ids]
    counts = Counter(map(str.casefold, plain))
    return [
        f"{name}.geojson" if counts[name.casefold()] == 1 else f"{name}-{number}.geojson"
        for number, name in enumerate(plain, start=1)
    ]
