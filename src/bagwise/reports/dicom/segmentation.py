"""A scan's bleeds as a DICOM Segmentation in its source study."""

from collections.abc import Sequence

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from bagwise.errors import BagwiseError
from bagwise.reports.dicom.objects import complete_header, encoded, new_series
from bagwise.reports.results import BleedRow, ModelInfo, describe_bleed
from bagwise.version import __version__

_ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
_HEMORRHAGE = Code("50960005", "SCT", "Hemorrhage")


def segmentation_object(
    bleeds: Sequence[BleedRow],
    model: ModelInfo,
    slices: Sequence[tuple[Dataset, int | None, np.ndarray]],
) -> bytes:
    """One segment per bleed, or a `BagwiseError` that says why not.

    Args:
        slices: Each slice with blood: its source's header, its frame number if the source has
            several, and the bleeds' numbers on the stored pixels.
    """
    sources, labels = _by_source(slices)
    # Segments must be numbered without gaps.
    numbers = np.zeros(256, np.uint8)
    numbers[[bleed["bleed"] for bleed in bleeds]] = 1 + np.arange(len(bleeds))
    algorithm = hd.AlgorithmIdentificationSequence(
        model.name, codes.DCM.ArtificialIntelligence, __version__
    )
    segments = [
        hd.seg.SegmentDescription(
            number, describe_bleed(bleed), _ABNORMAL_STRUCTURE, _HEMORRHAGE, "AUTOMATIC", algorithm
        )
        for number, bleed in enumerate(bleeds, start=1)
    ]
    try:
        segmentation = hd.seg.Segmentation(
            sources,
            numbers[labels],
            "BINARY",
            segments,
            manufacturer_model_name=model.name,
            device_serial_number="none",
            content_label="HEMORRHAGE",
            **new_series(9005, "outlines"),
        )
    except (ValueError, TypeError, AttributeError) as error:
        raise BagwiseError("the source does not say fully where its slices lie") from error
    return encoded(segmentation)


def _by_source(
    slices: Sequence[tuple[Dataset, int | None, np.ndarray]],
) -> tuple[list[Dataset], np.ndarray]:
    """The source images, and a plane of labels for each of their frames."""
    sources, planes = {}, {}
    for header, frame, labels in slices:
        complete_header(header)
        name = header.SOPInstanceUID
        if name not in sources:
            sources[name] = header
            planes[name] = np.zeros((header.get("NumberOfFrames") or 1, *labels.shape), np.uint8)
        planes[name][(frame or 1) - 1] = labels
    return list(sources.values()), np.concatenate(list(planes.values()))
