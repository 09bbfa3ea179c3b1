"""A scan's bleeds as they go into its result: rows, a sentence and a mask."""

from dataclasses import replace

import numpy as np

from bagwise.io.scan import Scan
from bagwise.io.volumes.nifti import nifti_file
from bagwise.models.base import BagClassifier
from bagwise.models.neural.bleeds.segmentation import Bleed, Segmentation, segment
from bagwise.models.prediction import Prediction
from bagwise.reports.results import BleedRow, ScanResult, describe_bleed
from bagwise.utils.text import counted

_EVEN_WITHIN_MM = 0.5


def outlined(
    model: BagClassifier, scan: Scan, result: ScanResult, prediction: Prediction
) -> tuple[ScanResult, Segmentation, dict[str, bytes]]:
    """The result with its bleeds, their outlines, and the mask's contents by its path."""
    outlines = segment(model, scan, prediction)
    rows, notes = list(map(_row, outlines.bleeds)), [result.note]
    if rows:
        others = f", and {counted(len(rows) - 1, 'other region')}" * (len(rows) > 1)
        notes.append(f"The model outlined: {describe_bleed(rows[0])}{others}.")
        if _is_uneven(scan):
            notes.append("The mask states the mean of the slices' uneven gaps.")
    mask = nifti_file(scan.on_source_grid(outlines.labels))
    result = replace(result, bleeds=rows, note=" ".join(filter(None, notes)))
    return result, outlines, {f"masks/{result.file_name('mask.nii.gz')}": mask}


def _row(bleed: Bleed) -> BleedRow:
    return BleedRow(
        bleed=bleed.number,
        side=bleed.side,
        volume_ml=None if bleed.volume_ml is None else round(bleed.volume_ml, 2),
        subtype=bleed.subtype,
        first_slice=bleed.slices[0],
        last_slice=bleed.slices[-1],
    )


def _is_uneven(scan: Scan) -> bool:
    gaps = np.diff(scan.positions or ())
    return len(gaps) > 1 and np.ptp(gaps) > _EVEN_WITHIN_MM
