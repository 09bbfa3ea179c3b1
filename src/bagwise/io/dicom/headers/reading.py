"""One DICOM file's header as frames."""

import re
from functools import lru_cache
from io import BytesIO
from itertools import islice
from typing import BinaryIO

import numpy as np
from pydicom import dcmread

from bagwise.io import limits
from bagwise.io.dicom.headers import elements, usability
from bagwise.io.dicom.headers.elements import Raw, code, number, numbers, text
from bagwise.io.dicom.headers.records import (
    BIG_ENDIAN,
    DEFLATED,
    Encoding,
    Frame,
    Header,
    Series,
    Study,
)
from bagwise.io.dicom.headers.wording import Contrast, contrast_in_agent
from bagwise.io.discovery.privacy import PersonalDetails
from bagwise.io.discovery.tree import File
from bagwise.io.header_fields import age_group
from bagwise.io.identifiers import conceal, digest_of

_OF_STUDY = (
    *("SpecificCharacterSet", "PatientName", "PatientBirthDate", "PatientID"),
    *("StudyInstanceUID", "AccessionNumber", "StudyDate"),
)
_OF_VISIT = ("PatientName", "PatientBirthDate", "StudyDate", "AccessionNumber")
_OF_SERIES = (
    *("SOPClassUID", "Modality", "ImageType", "FrameType", "BurnedInAnnotation", "Manufacturer"),
    *("SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "ConvolutionKernel"),
    *("BodyPartExamined", "ContrastBolusAgent", "ContrastBolusAgentSequence"),
    *("ContrastBolusVolume", "ContrastBolusAgentAdministered", "LossyImageCompression"),
    *("SliceThickness", "ImageOrientationPatient", "PixelSpacing", "SpecificCharacterSet"),
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "BitsAllocated", "BitsStored"),
    *("PixelRepresentation", "RescaleSlope", "RescaleIntercept", "RescaleType"),
    *("ModalityLUTSequence", "PixelPaddingValue", "PixelPaddingRangeLimit", "HighBit"),
    *("ConvolutionKernelGroup", "VolumeBasedCalculationTechnique"),
)
_OF_FRAME = (
    *("SOPInstanceUID", "ImagePositionPatient", "InstanceNumber", "AcquisitionNumber"),
    *("FrameAcquisitionNumber", "PerFrameFunctionalGroupsSequence", "AcquisitionTime", "StackID"),
)
_WANTED = elements.tags_of(*_OF_STUDY, *_OF_SERIES, *_OF_FRAME)
_OF_SCANNER = ("Manufacturer", "ManufacturerModelName", "ConvolutionKernel")
_FOR_SUBGROUPS = elements.tags_of(*_OF_STUDY, *_OF_SCANNER, "PatientAge", "PatientSex")
CT_CLASS = re.compile(r"1\.2\.840\.10008\.5\.1\.4\.1\.1\.2(\.[12])?")
_PLACEHOLDER = re.compile(
    r"[\W_0x]*|anon(ymous|ymi[sz]ed|ym)?|unknown|none|null|n/?a|removed|patient ?(id)?|id|no ?id",
    re.I,
)
_MOST_SPARE_BYTES = 2**20
_CHALLENGE_ID = re.compile(r"ID_[0-9a-f]{9}\b")

Items = tuple[bytes | None, ...]


def read_header(file: File, stream: BinaryIO, *, has_preamble: bool) -> Header:
    parsed = elements.parse(stream, _WANTED)
    raw = elements.raw_values(parsed.dataset, _WANTED)
    details, study = _study(tuple(map(raw.get, _OF_STUDY)))
    private = details.private_depths(file)
    sop_class = code(raw, "SOPClassUID") or parsed.sop_class
    if code(raw, "Manufacturer") == "bagwise":
        return Header("other", private=private)
    if parsed.offset is None and "Rows" not in raw:
        if not (has_preamble or sop_class):
            return Header("unknown")
        if sop_class and not any(map(CT_CLASS.fullmatch, (sop_class, parsed.sop_class))):
            return Header("other", private=private)
        if "StudyInstanceUID" not in raw:
            return Header("damaged", private=private)
    if "ContrastBolusAgentSequence" in raw:
        meaning = elements.code_meaning(parsed.dataset, "ContrastBolusAgentSequence")
        raw["ContrastBolusAgentSequence"] = (meaning.strip() or "yes").encode()

    def series_of(values: Raw) -> tuple[Series, Encoding]:
        return _series(tuple(map(values.get, _OF_SERIES)), parsed.syntax, details)

    series, encoding = series_of(raw)
    compressed = parsed.length == elements.UNDEFINED_LENGTH
    is_whole = compressed or _is_whole(parsed, encoding, file.size, stream, has_preamble)
    offset = parsed.offset if is_whole else None
    within_limit = encoding.frames <= limits.SLICES
    each = [raw] * (encoding.frames if offset is not None and within_limit else 1)
    if "PerFrameFunctionalGroupsSequence" in raw and within_limit:
        each = [raw | per_frame for per_frame in elements.frame_values(parsed.dataset, _WANTED)]
        if len(each) != encoding.frames:
            each, offset = [raw], None
    challenge = _CHALLENGE_ID.match(code(raw, "SOPInstanceUID")) or _CHALLENGE_ID.match(
        file.parts[-1]
    )
    frames = tuple(
        Frame(
            study,
            *((series, encoding) if values is raw else series_of(values)),
            index,
            offset,
            compressed,
            numbers(values, "ImagePositionPatient", 3),
            number(values, "InstanceNumber") if len(each) == 1 else None,
            _unsigned(values, "FrameAcquisitionNumber", parsed.syntax)
            or number(values, "AcquisitionNumber"),
            challenge[0] if challenge else "",
            _seconds(values.get("AcquisitionTime")),
            code(values, "StackID"),
        )
        for index, values in enumerate(each)
    )
    return Header("dicom", frames, private)


def read_header_fields(stream: BinaryIO, frame: int) -> dict[str, str]:
    """What `Scan.header_fields` takes from one frame of a file."""
    dataset = elements.parse(stream, _FOR_SUBGROUPS).dataset
    raw = elements.raw_values(dataset, _FOR_SUBGROUPS)
    raw |= next(islice(elements.frame_values(dataset, _FOR_SUBGROUPS), frame, None), {})
    details, _ = _study(tuple(map(raw.get, _OF_STUDY)))
    fields = {key: details.removed_from(text(raw, key).split("\\")[0]) for key in _OF_SCANNER}
    dates = code(raw, "PatientBirthDate"), code(raw, "StudyDate")
    fields["PatientAge"] = age_group(code(raw, "PatientAge"), *dates)
    sexes = {"F": "F", "FEMALE": "F", "M": "M", "MALE": "M", "O": "O"}
    fields["PatientSex"] = sexes.get(code(raw, "PatientSex").upper(), "")
    return {keyword: value for keyword, value in fields.items() if value}


def _is_whole(
    parsed: elements.Parsed, encoding: Encoding, size: int, stream: BinaryIO, has_preamble: bool
) -> bool:
    expected = encoding.frames * encoding.frame_bytes
    spare = parsed.length - expected
    if not expected or spare < 0:
        return False
    is_deflated = parsed.syntax == DEFLATED
    if not is_deflated and (parsed.offset or 0) + expected > size:
        return False
    if spare < encoding.columns:
        return True
    # Without a preamble, the length is the only proof that the header was understood.
    if not has_preamble or spare > _MOST_SPARE_BYTES:
        return False
    if is_deflated:
        stream.seek(0)
        stream = BytesIO(dcmread(stream).PixelData)
    stream.seek((parsed.offset or 0) + expected - encoding.frame_bytes)
    return _ends_in_spare_bytes(stream.read(encoding.frame_bytes + spare), encoding)


def _ends_in_spare_bytes(data: bytes, encoding: Encoding) -> bool:
    """Whether what follows the last frame is filling, and not pixels that the header omits."""
    spare = data[encoding.frame_bytes :]
    if len(set(spare)) > 1 and len(spare) > max(256, encoding.frame_bytes // 32):
        return False
    # If the rows are really longer, each is more like the next at that length.
    depth = encoding.bits_allocated // 8
    values = np.frombuffer(data, np.uint8).astype(np.int16)
    stated, longer = (
        np.abs(values[length:] - values[:-length]).mean()
        for length in (encoding.columns * depth, len(data) // encoding.rows // depth * depth)
    )
    return bool(stated <= longer)


@lru_cache(maxsize=256)
def _seconds(time: bytes | None) -> float | None:
    """A time of day. Midnight is what anonymisers write."""
    parts = re.match(rb"(\d\d):?(\d\d):?(\d\d)", time or b"")
    return (parts and 3600 * int(parts[1]) + 60 * int(parts[2]) + int(parts[3])) or None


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
        visit=digest_of(repr([raw.get(keyword) for keyword in _OF_VISIT])),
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
        kernel_group=details.removed_from(code(raw, "ConvolutionKernelGroup")),
        body_part=details.removed_from(code(raw, "BodyPartExamined")),
        agent=int(_agent(raw, details)),
        derived=code(raw, "ImageType").startswith("DERIVED"),
        lossy=code(raw, "LossyImageCompression") == "01",
        spectral=usability.is_spectral(raw, description),
        secondary_capture=usability.is_secondary_capture(raw),
        unsuitable=usability.why_unsuitable(raw, description, samples, encoding.bits_allocated),
        readable=samples == 1 and not usability.why_unreadable(raw, encoding.bits_allocated),
        thickness=thickness if thickness and thickness > 0 else None,
        orientation=numbers(raw, "ImageOrientationPatient", 6),
        spacing=spacing if spacing and min(spacing) > 0 else None,
    )
    return series, encoding


def _agent(raw: Raw, details: PersonalDetails) -> Contrast:
    if given := code(raw, "ContrastBolusAgentAdministered"):
        return Contrast.STATED if given == "YES" else Contrast.UNSAID
    if number(raw, "ContrastBolusVolume"):
        return Contrast.STATED
    agent = text(raw, "ContrastBolusAgent")
    coded = raw.get("ContrastBolusAgentSequence", b"").decode(errors="replace")
    said = max(contrast_in_agent(agent), contrast_in_agent(coded))
    # An anonymiser writes one dummy word into many tags.
    is_dummy = agent and (agent == text(raw, "Manufacturer") or details.occur_in(agent))
    return Contrast.UNSAID if said == Contrast.POSSIBLE and is_dummy else said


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
        high_bit=min(bits - 1, _unsigned(raw, "HighBit", syntax)),
        signed=signed,
        slope=number(raw, "RescaleSlope") or 1.0,
        intercept=intercept or 0.0,
        rescale_stated=intercept is not None,
        hu_stated=usability.states_hu(raw),
        padding=(min(padding), max(padding)) if padding else None,
    )
