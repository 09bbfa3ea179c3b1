"""The columns of `predictions.csv`, `slices.csv`, `instances.csv` and `bleeds.csv`."""

import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np

from bagwise.reports.results import BleedRow, ModelInfo, ScanResult
from bagwise.tasks.slice_scores import best_instances

if TYPE_CHECKING:
    from bagwise.models.prediction import Prediction

PREDICTIONS, SLICES, INSTANCES = "predictions.csv", "slices.csv", "instances.csv"
BLEEDS = "bleeds.csv"
SLICE_HEADER = ("scan", "slice", "source", "score")
BLEED_HEADER = ("scan", *BleedRow.__annotations__)

ScoreColumns = dict[str, Sequence[object]]
"""One scan's cells in `slices.csv` or `instances.csv`, by heading."""


def prediction_header(model: ModelInfo) -> list[str]:
    header = ["scan", "status", "probability", "uncertainty", "prediction", "top_slices", "note"]
    header += [f"probability_{name}" for name in model.label_encoder.output_names]
    return header + ["side", "volume_ml", "subtype", "mask"] * model.segmented


def prediction_row(scan: ScanResult, model: ModelInfo) -> list[object]:
    return [
        scan.id,
        scan.status,
        scan.probability,
        scan.uncertainty,
        scan.prediction,
        " ".join(map(str, scan.top_slices)),
        scan.note,
        *(scan.probabilities or [math.nan] * (model.label_encoder.n_outputs - 1)),
        *(_bleed_cells(scan) if model.segmented else ()),
    ]


def _bleed_cells(scan: ScanResult) -> list[object]:
    """The main bleed's side and subtype, and the volume of all."""
    if not scan.bleeds:
        return [None, 0.0 if scan.verdict == "negative" else None, None, scan.mask]
    main, volumes = scan.bleeds[0], [bleed["volume_ml"] for bleed in scan.bleeds]
    total = None if None in volumes else round(sum(filter(None, volumes)), 2)
    return [main["side"], total, main["subtype"], scan.mask]


def bleed_rows(scan: ScanResult) -> list[list[object]]:
    return [[scan.id, *bleed.values()] for bleed in scan.bleeds]


def slice_columns(prediction: "Prediction") -> ScoreColumns:
    """A row per slice, with the values of the best instance that covers it."""
    sources = prediction.sources
    best = best_instances(prediction.scores, prediction.spans, len(sources)).tolist()
    columns: ScoreColumns = {
        "slice": range(len(best)),
        "source": sources if len(sources) > 1 else [*sources, ""][:1] * len(best),
    }
    for name, values in _by_instance(prediction).items():
        cells = [*_cells(values), 0.0 if name in ("score", "attention") else ""]
        columns[name] = [cells[instance] for instance in best]
    return columns


def instance_columns(prediction: "Prediction") -> ScoreColumns:
    """A row per instance, with the slices that it covers."""
    spans = prediction.spans
    assert spans is not None
    arrays = {"first_slice": spans[:, 0], "last_slice": spans[:, 1] - 1} | _by_instance(prediction)
    return {"instance": range(len(spans))} | {name: _cells(v) for name, v in arrays.items()}


def score_rows(
    scan: str, columns: ScoreColumns, header: Sequence[str]
) -> Iterator[Sequence[object]]:
    """A scan's rows under a header that begins with `scan`."""
    return zip(repeat(scan), *(columns.get(name, repeat("")) for name in header[1:]), strict=False)


def _by_instance(prediction: "Prediction") -> dict[str, np.ndarray]:
    attention = {} if prediction.attention is None else {"attention": prediction.attention}
    return {"score": prediction.scores, **attention, **prediction.coordinates}


def _cells(values: np.ndarray) -> list[object]:
    """Python values. A float32 keeps its own shortest digits, not those of its float64 twin."""
    return (values.astype(str).astype(float) if values.dtype == np.float32 else values).tolist()
