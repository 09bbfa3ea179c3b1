"""One DICOM file's header as frames."""

import re
from functools import lru_cache
from typing import BinaryIO

from bagwise.io import limits
from bagwise.io.dicom import elements
from bagwise.io.dicom.elements import Raw, code, number, numbers, text
from bagwise.io.dicom.records import BIG_ENDIAN, DEFLATED, Encoding, Frame, Header, Series, Study
from bagwise.io.dicom.usability import why_unusable
from bagwise.io.discovery.privacy import PersonalDetails
from bagwise.io.discovery.tree import File
from bagwise.io.identifiers import conceal

_OF_STUDY = (
    *("SpecificCharacterSet", "PatientName", "PatientBirthDate", "PatientID"),
    *("StudyInstanceUID", "AccessionNumber"),
)
_OF_SERIES = (
    *("SOPClassUID", "Modality", "ImageType", "FrameType", "BurnedInAnnotation", "Manufacturer"),
    *("SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "ConvolutionKernel"),
    *("BodyPartExamined", "ContrastBolusAgent", "ContrastBolusAgentSequence"),
    *("ContrastBolusVolume", "ContrastBolusAgentAdministered", "LossyImageCompression"),
    *("SliceThickness", "ImageOrientationPatient", "PixelSpacing", "SpecificCharacterSet"),
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "BitsAllocated", "BitsStored"),
    *("PixelRepresentation", "RescaleSlope", "RescaleIntercept", "RescaleType"),
    *("ModalityLUTSequence", "PixelPaddingValue", "PixelPaddingRangeLimit"),
)
_OF_FRAME = (
    *("SOPInstanceUID", "ImagePositionPatient", "InstanceNumber", "AcquisitionNumber"),
    *("FrameAcquisitionNumber", "PerFrameFunctionalGroupsSequence"),
)
_WANTED = elements.tags_of(*_OF_STUDY, *_OF_SERIES, *_OF_FRAME)
_CT_CLASS = re.compile(r"1\.2\.840\.10008\.5\.1\.4\.1\.1\.2(\.[12])?")
_PLACEHOLDER = re.compile(
    r"[\W_0x]*|anon(ymous|ymi[sz]ed|ym)?|unknown|none|null|n/?a|removed|patient ?(id)?|id|no ?id",
    re.I,
)
_NO_AGENT = re.compile(r"[\W0]*|(no|none|non|n/?a|n|without|nativ\w*|plain)(\W.*)?", re.I)
_CHALLENGE_ID = re.compile(r"ID_[0-9a-f]{9}\b")

Items = tuple[bytes | None, ...]


def read_header(file: File, stream: BinaryIO, *, has_preamble: bool) -> Header:
    parsed = elements.parse(stream)
    raw = elements.raw_values(parsed.dataset, _WANTED)
    details, study = _study(tuple(map(raw.get, _OF_STUDY)))
    private = details.private_depths(file)
    sop_class = code(raw, "SOPClassUID") or parsed.sop_class
    if code(raw, "Manufacturer") == "bagwise":
        return Header("other", private=private)
    if parsed.offset is None and "Rows" not in raw:
        if not (has_preamble or sop_class):
            return Header("unknown")
        if sop_class and not any(map(_CT_CLASS.fullmatch, (sop_class, parsed.sop_class))):
            return Header("other", private=private)
        if "StudyInstanceUID" not in raw:
            return Header("damaged", private=private)
    encoding = _series(tuple(map(raw.get, _OF_SERIES)), parsed.syntax, details)[1]
    compressed = parsed.length == elements.UNDEFINED_LENGTH
    offset = parsed.offset if compressed or _is_whole(parsed, encoding, file.size) else None
    within_limit = encoding.frames <= limits.SLICES
    each = [raw] * (encoding.frames if offset is not None and within_limit else 1)
    if "PerFrameFunctionalGroupsSequence" in raw and within_limit:
        each = [raw | own for own in elements.frame_values(parsed.dataset, _WANTED)]
        if len(each) != encoding.frames:
            each, offset = [raw], None
    challenge = _CHALLENGE_ID.match(code(raw, "SOPInstanceUID")) or _CHALLENGE_ID.match(
        file.parts[-1]
    )
    frames = tuple(
        Frame(
            study,
            *_series(tuple(map(values.get, _OF_SERIES)), parsed.syntax, details),
            place,
            offset,
            compressed,
            numbers(values, "ImagePositionPatient", 3),
            number(values, "InstanceNumber") if len(each) == 1 else None,
            _unsigned(values, "FrameAcquisitionNumber", parsed.syntax)
            or number(values, "AcquisitionNumber"),
            challenge[0] if challenge else "",
        )
        for place, values in enumerate(each)
    )
    return Header("dicom", frames, private)


def _is_whole(parsed: elements.Parsed, encoding: Encoding, size: int) -> bool:
    expected = encoding.frames * encoding.frame_bytes
    in_file = parsed.syntax == DEFLATED or (parsed.offset or 0) + expected <= size
    return in_file and 0 < expected <= parsed.length < expected + encoding.columns


def _named(keywords: tuple[str, ...], items: Items) -> Raw:
    return {keyword: item for keyword, item in zip(keywords, items, strict=True) if item}


# The files of a series repeat these values, so each set is interpreted and kept once.
@lru_cache(maxsize=256)
def _study(items: Items) -> tuple[PersonalDetails, Study]:
    raw = _named(_OF_STUDY, items)
    patient, accession = text(raw, "PatientID"), text(raw, "AccessionNumber")
    uid = code(raw, "StudyInstanceUID")
    details = PersonalDetails(
        text(raw, "PatientName"), code(raw, "PatientBirthDate"), patient, accession
    )
    return details, Study(
        uid="" if details.occur_in(uid) else uid,
        uid_alias=uid and conceal(uid),
        patient=conceal(patient) if details.occur_in(patient) else patient,
        accession=conceal(accession) if details.occur_in(accession) else accession,
        patient_is_placeholder=bool(_PLACEHOLDER.fullmatch(patient)),
    )


@lru_cache(maxsize=256)
def _series(items: Items, syntax: str, details: PersonalDetails) -> tuple[Series, Encoding]:
    raw = _named(_OF_SERIES, items)
    encoding = _encoding(raw, syntax)
    description = text(raw, "SeriesDescription")
    samples = _unsigned(raw, "SamplesPerPixel", syntax) or 1
    spacing = numbers(raw, "PixelSpacing", 2)
    thickness = number(raw, "SliceThickness")
    series = Series(
        uid=conceal(code(raw, "SeriesInstanceUID")) if "SeriesInstanceUID" in raw else "",
        number=details.removed_from(code(raw, "SeriesNumber")),
        description=details.removed_from(description),
        kernel=details.removed_from(code(raw, "ConvolutionKernel").split("\\")[0]),
        body_part=details.removed_from(code(raw, "BodyPartExamined")),
        agent=_has_agent(raw),
        derived=code(raw, "ImageType").startswith("DERIVED"),
        lossy=code(raw, "LossyImageCompression") == "01",
        unusable=why_unusable(raw, description, samples, encoding.bits_allocated),
        thickness=thickness if thickness and thickness > 0 else None,
        orientation=numbers(raw, "ImageOrientationPatient", 6),
        spacing=spacing if spacing and min(spacing) > 0 else None,
    )
    return series, encoding


def _has_agent(raw: Raw) -> bool:
    if given := code(raw, "ContrastBolusAgentAdministered"):
        return given == "YES"
    named = not _NO_AGENT.fullmatch(code(raw, "ContrastBolusAgent"))
    return named or "ContrastBolusAgentSequence" in raw or bool(number(raw, "ContrastBolusVolume"))


def _unsigned(raw: Raw, keyword: str, syntax: str) -> int:
    return int.from_bytes(raw.get(keyword, b"")[:2], "big" if syntax == BIG_ENDIAN else "little")


def _encoding(raw: Raw, syntax: str) -> Encoding:
    signed = _unsigned(raw, "PixelRepresentation", syntax) == 1
    bits = _unsigned(raw, "BitsAllocated", syntax) or 16
    padding = [
        _unsigned(raw, keyword, syntax)
        for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")
        if keyword in raw
    ]
    padding = [value - 2**16 if signed and value >= 2**15 else value for value in padding]
    intercept = number(raw, "RescaleIntercept")
    return Encoding(
        syntax=syntax,
        rows=_unsigned(raw, "Rows", syntax),
        columns=_unsigned(raw, "Columns", syntax),
        frames=max(1, int(number(raw, "NumberOfFrames") or 1)),
        bits_allocated=bits,
        bits_stored=min(bits, _unsigned(raw, "BitsStored", syntax) or bits),
        signed=signed,
        slope=number(raw, "RescaleSlope") or 1.0,
        intercept=intercept or 0.0,
        rescale_stated=intercept is not None,
        padding=(min(padding), max(padding)) if padding else None,
    )
