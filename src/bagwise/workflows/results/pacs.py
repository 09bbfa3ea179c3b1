"""From one scan's result to the DICOM files that carry it back to the PACS."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset

from bagwise.errors import BagwiseError
from bagwise.io.dicom.scan import DicomScan
from bagwise.io.masks import MaskedScan
from bagwise.io.scan import Scan
from bagwise.models.prediction import Prediction
from bagwise.reports.dicom.objects import KeySlice, dicom_objects, rejection_note
from bagwise.reports.dicom.segmentation import segmentation_object
from bagwise.reports.results import ModelInfo, ScanResult
from bagwise.reports.views import nearest_pictures


def pacs_files(
    model: ModelInfo,
    scan: Scan,
    result: ScanResult,
    prediction: Prediction,
    overlays: np.ndarray | None,
    replaces: Sequence[Dataset] = (),
) -> dict[str, bytes]:
    """Contents by their paths in the output folder, or a `BagwiseError` that says why not."""
    if isinstance(scan, MaskedScan):
        scan = scan.plain
    if not isinstance(scan, DicomScan):
        raise BagwiseError("the source is not DICOM, so there is no study to add them to")
    instances = prediction.instances
    assert instances is not None
    slices, slice_scores = [], prediction.slice_scores
    for row in result.top_slices[: len(scan.sources)]:
        # The rows of a scan of one slice are its instances.
        number = row if len(scan.sources) > 1 else 0
        (shown,) = nearest_pictures(instances, [number])
        slices.append(
            KeySlice(
                header=scan.source_dataset(number),
                frame=scan.source_frame(number),
                number=number,
                score=float(slice_scores[row]),
                picture=instances.pictures[shown],
                heat=None if overlays is None else overlays[shown],
            )
        )
    objects = dicom_objects(result, model, slices, oriented=scan.oriented, replaces=replaces)
    return {_path(result, kind): content for kind, content in objects.items()}


def segmentation_files(
    model: ModelInfo, scan: Scan, result: ScanResult, labels: np.ndarray
) -> dict[str, bytes]:
    """The SEG object of a DICOM scan's bleeds. `labels` is shaped like `scan.pixels()`."""
    assert isinstance(scan, DicomScan)
    if not result.bleeds:
        return {}
    stored = scan.turn.undo(labels)
    shown = np.flatnonzero(labels.any(axis=(1, 2))).tolist()
    slices = [(scan.source_dataset(n), scan.source_frame(n), stored[n]) for n in shown]
    return {_path(result, "segmentation"): segmentation_object(result.bleeds, model, slices)}


def rejection_files(
    model: ModelInfo, result: ScanResult, replaces: Sequence[Dataset]
) -> dict[str, bytes]:
    """The object that withdraws those which `result` replaces. A refusal needs it too."""
    note = rejection_note(model, replaces)
    return {_path(result, "rejection"): note} if note else {}


def _path(result: ScanResult, kind: str) -> str:
    return f"dicom/{result.file_name(f'{kind}.dcm')}"
