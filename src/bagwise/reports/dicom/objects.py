"""One scan's result as DICOM objects in its source study, each in a new series."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.config import IGNORE
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import UID, CTImageStorage, ExplicitVRLittleEndian, generate_uid

from bagwise.errors import BagwiseError
from bagwise.reports.dicom.summary import CAUTION, Panel, summary_picture
from bagwise.reports.results import ModelInfo, ScanResult
from bagwise.version import __version__

MANUFACTURER = "bagwise"

_SCHEME = "99BAGWISE"
_REPLACES = "This replaces an earlier result for this study."
_REJECTION_SERIES = 9004
_DEVICE_UID = generate_uid(entropy_srcs=[MANUFACTURER])
_REFERENCES = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
# Present in every valid object, even if empty.
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)

# These would print the source's names and IDs. A filter for the call alone is not thread-safe.
warnings.filterwarnings("ignore", "The string .* is unlikely to represent the intended person name")
warnings.filterwarnings("ignore", "Invalid value for VR", module="pydicom")


@dataclass(frozen=True, kw_only=True, eq=False)
class KeySlice:
    """A top slice: its source's header and frame number (from 1), and what the model saw."""

    header: Dataset
    frame: int | None
    number: int
    score: float
    picture: np.ndarray
    heat: np.ndarray | None


def dicom_objects(
    result: ScanResult,
    model: ModelInfo,
    slices: Sequence[KeySlice],
    *,
    oriented: bool,
    replaces: Sequence[Dataset] = (),
) -> dict[str, bytes]:
    """The files `summary`, `key-images` and `report`, or a `BagwiseError` that says why not.

    Args:
        replaces: The objects of an earlier result. The new report names the earlier one as its
            predecessor, and each new object says in words that it is a replacement.
    """
    for key in slices:
        complete_header(key.header)
    if replaces:
        result = replace(result, warning=f"{_REPLACES} {result.warning}".strip())
    predecessors = [earlier for earlier in replaces if earlier.Modality == "SR"]
    try:
        objects = {
            "summary": _summary(result, model, slices, oriented),
            "key-images": _key_images(result, model, slices),
            "report": _report(result, model, slices, predecessors),
        }
        for dataset in objects.values() if replaces else ():
            dataset.SeriesDescription = dataset.SeriesDescription.replace(" (", ", replacement (")
        return {kind: encoded(dataset) for kind, dataset in objects.items()}
    except (ValueError, TypeError) as error:
        raise BagwiseError("the source's patient or study attributes are not valid") from error


def rejection_note(model: ModelInfo, earlier: Sequence[Dataset]) -> bytes | None:
    """A Key Object Selection that withdraws the objects of an earlier result, if it had any.

    Only a report can name its predecessor. For the other objects, this is the standard's way,
    and a PACS that follows IHE's Imaging Object Change Management can then hide all three.
    """
    rejected = [dataset for dataset in earlier if dataset.SeriesNumber != _REJECTION_SERIES]
    if not rejected:
        return None
    content = hd.ko.KeyObjectSelection(
        document_title=codes.DCM.RejectedForQualityReasons,
        referenced_objects=rejected,
        observer_device_context=_observer(model),
        description="This result of bagwise is withdrawn, since more images of the study came.",
    )
    series = new_series(_REJECTION_SERIES, "withdrawal of an earlier result")
    note = hd.ko.KeyObjectSelectionDocument(rejected, content, **series)
    note.copy_patient_and_study_information(rejected[0])
    return encoded(note)


def complete_header(header: Dataset) -> None:
    """Mend what anonymizers break, since the new objects copy the patient and the study."""
    for tag in [element.tag for element in header.group_dataset(0x0012) if element.is_empty]:
        del header[tag]
    if header.get("PatientIdentityRemoved") == "YES":
        header.setdefault("DeidentificationMethod", "Not stated in the source")
    header.setdefault("SOPClassUID", CTImageStorage)
    for keyword in _REFERENCES:
        if not UID(header.get(keyword) or "", validation_mode=IGNORE).is_valid:
            raise BagwiseError(f"the source has no valid {keyword} to refer to")
    for keyword in _MAY_BE_EMPTY:
        header.setdefault(keyword, None)
    if header.PatientSex not in ("M", "F", "O"):
        header.PatientSex = None


def new_series(number: int, description: str) -> dict[str, Any]:
    return {
        "series_instance_uid": hd.UID(),
        "series_number": number,
        "series_description": f"bagwise {description} (research use only)",
        "sop_instance_uid": hd.UID(),
        "instance_number": 1,
        "manufacturer": MANUFACTURER,
        "software_versions": __version__,
        "specific_character_set": "ISO_IR 192",
        "transfer_syntax_uid": ExplicitVRLittleEndian,
    }


def _headline(result: ScanResult, model: ModelInfo) -> str:
    return (
        f"bagwise {model.name}: {result.result} "
        f"(probability {result.probability:.3f}, uncertainty {result.uncertainty:.2f})"
    )


def _summary(
    result: ScanResult, model: ModelInfo, slices: Sequence[KeySlice], oriented: bool
) -> Dataset:
    panels = [Panel(key.picture, key.heat, _caption(key)) for key in slices]
    picture = summary_picture(_headline(result, model), result.warning, panels, oriented=oriented)
    image = hd.sc.SCImage.from_ref_dataset(
        slices[0].header,
        picture,
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "P"),
        **new_series(9001, "summary"),
    )
    image.copy_patient_and_study_information(slices[0].header)
    if not oriented:
        image.PatientOrientation = []
    image.Laterality = ""
    image.BurnedInAnnotation = "NO"
    image.SourceImageSequence = [_source_image(key).ReferencedSOPSequence[0] for key in slices]
    return image


def _caption(key: KeySlice) -> str:
    """Slices count from 0, so the number that a PACS shows is given too."""
    image = key.frame or key.header.get("InstanceNumber")
    return f"Slice {key.number}{f' (image {image})' if image else ''}, score {key.score:.2f}"


def _key_images(result: ScanResult, model: ModelInfo, slices: Sequence[KeySlice]) -> Dataset:
    headers = [key.header for key in slices]
    content = hd.ko.KeyObjectSelection(
        document_title=codes.DCM.OfInterest,
        referenced_objects=headers,
        observer_device_context=_observer(model),
        description=f"{_headline(result, model)}. Top slices, best first. {CAUTION}",
    )
    for item, key in zip(content[0].ContentSequence[-len(slices) :], slices, strict=True):
        # highdicom refers to whole objects, never to frames.
        item.ReferencedSOPSequence = _source_image(key).ReferencedSOPSequence
    document = hd.ko.KeyObjectSelectionDocument(headers, content, **new_series(9002, "key images"))
    document.copy_patient_and_study_information(headers[0])
    return document


def _report(
    result: ScanResult,
    model: ModelInfo,
    slices: Sequence[KeySlice],
    predecessors: Sequence[Dataset],
) -> Dataset:
    """A TID 1500 Measurement Report: one group for the scan, and one for each top slice."""
    assert result.probability is not None
    assert result.uncertainty is not None
    figures = [
        _measurement("probability", "Probability", result.probability),
        _measurement("uncertainty", "Uncertainty", result.uncertainty),
        *(
            _measurement(f"probability-{number}", f"Probability of {label}", value)
            for number, (label, value) in enumerate(model.probabilities_of(result).items(), 1)
        ),
    ]
    groups = [_group("Scan", figures, slices)]
    texts = {"Prediction": result.result, "Note": f"{result.warning} {CAUTION}".strip()}
    for name, text in texts.items():
        item = hd.sr.TextContentItem(Code(name.lower(), _SCHEME, name), text, "CONTAINS")
        groups[0][0].ContentSequence.append(item)
    for key in slices:
        score = _measurement("score", "Slice score", key.score)
        groups.append(_group(f"Slice {key.number}", [score], [key]))
    content = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(observer_device_context=_observer(model)),
        procedure_reported=codes.LN.CTUnspecifiedBodyRegion,
        imaging_measurements=groups,
        title=codes.DCM.ImagingMeasurementReport,
    )
    headers = [key.header for key in slices]
    return hd.sr.ComprehensiveSR(
        headers,
        content,
        is_complete=True,
        previous_versions=predecessors or None,
        **new_series(9003, "report"),
    )


def _group(
    name: str, measurements: Sequence[hd.sr.Measurement], slices: Sequence[KeySlice]
) -> hd.sr.MeasurementsAndQualitativeEvaluations:
    return hd.sr.MeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(hd.UID(), name),
        measurements=measurements,
        source_images=[_source_image(key) for key in slices],
    )


def _measurement(code: str, meaning: str, value: float) -> hd.sr.Measurement:
    return hd.sr.Measurement(Code(code, _SCHEME, meaning[:64]), round(value, 6), codes.UCUM.NoUnits)


def _source_image(key: KeySlice) -> hd.sr.SourceImageForMeasurementGroup:
    frames = [key.frame] if key.frame else None
    return hd.sr.SourceImageForMeasurementGroup(
        key.header.SOPClassUID, key.header.SOPInstanceUID, frames
    )


def _observer(model: ModelInfo) -> hd.sr.ObserverContext:
    device = hd.sr.DeviceObserverIdentifyingAttributes(
        _DEVICE_UID, manufacturer_name=MANUFACTURER, model_name=model.name
    )
    return hd.sr.ObserverContext(codes.DCM.Device, device)


def encoded(dataset: Dataset) -> bytes:
    # Text in copied sequences is still in the source's character set until it has been read.
    for _ in dataset.iterall():
        pass
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()
