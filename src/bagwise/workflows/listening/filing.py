"""Where in the spool a received object belongs. No text of the sender's becomes part of a path."""

from io import BytesIO
from typing import NamedTuple

from bagwise.io.dicom.headers import elements
from bagwise.io.dicom.headers.elements import code, number, numbers
from bagwise.io.dicom.headers.reading import CT_CLASS
from bagwise.io.identifiers import digest_of
from bagwise.io.network.receiver import CANNOT_UNDERSTAND, RefusedObjectError
from bagwise.reports.dicom.objects import MANUFACTURER

_WANTED = elements.tags_of(
    *("StudyInstanceUID", "PatientID", "SeriesInstanceUID", "SOPInstanceUID"),
    *("InstanceNumber", "ImagePositionPatient", "Manufacturer", "Rows"),
)


class Place(NamedTuple):
    """The names of an image's two folders and its file."""

    study: str
    series: str
    file: str


def place_of(content: bytes) -> Place | None:
    """None for what is never scored: our own objects, and those that are no images.

    Anonymisers give different patients one study UID, and different slices one instance UID. So
    the PatientID is part of a study's name, and the position part of an image's.
    """
    try:
        parsed = elements.parse(BytesIO(content), _WANTED)
        raw = elements.raw_values(parsed.dataset, _WANTED)
    except Exception:  # Parsers raise nearly every kind of error on damaged data.
        raise RefusedObjectError(CANNOT_UNDERSTAND, "The data set cannot be parsed") from None
    if code(raw, "Manufacturer") == MANUFACTURER:
        return None
    if parsed.offset is None and "Rows" not in raw:
        if CT_CLASS.fullmatch(parsed.sop_class):
            raise RefusedObjectError(CANNOT_UNDERSTAND, "The image has no pixels")
        return None
    if not (study := code(raw, "StudyInstanceUID")):
        raise RefusedObjectError(CANNOT_UNDERSTAND, "The image has no StudyInstanceUID")
    instance = number(raw, "InstanceNumber")
    image = [code(raw, "SOPInstanceUID"), instance, numbers(raw, "ImagePositionPatient", 3)]
    prefix = f"{instance:04.0f}-" if instance is not None and 0 <= instance < 10**9 else ""
    return Place(
        digest_of(ascii([study, code(raw, "PatientID")])),
        digest_of(code(raw, "SeriesInstanceUID")),
        f"{prefix}{digest_of(ascii(image))}.dcm",
    )
