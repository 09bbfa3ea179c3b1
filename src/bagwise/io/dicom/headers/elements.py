"""DICOM elements as raw bytes.

pydicom finds the elements. Converting them to its value types would take several times as long,
and would warn about, and so print, every value that breaks the standard.
"""

import math
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.filereader import data_element_generator, read_partial
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian, ImplicitVRLittleEndian

from bagwise.io import limits

Raw = Mapping[str, bytes]
UNDEFINED_LENGTH = 0xFFFFFFFF
_PIXEL_DATA = 0x7FE00010
_META = {0x00020002: "MediaStorageSOPClassUID", 0x00020010: "TransferSyntaxUID"}
_OF_ENHANCED_IMAGES = (0x52009229, 0x52009230)
_VR = re.compile(rb"[A-Z]{2}")
_USUAL_HEADER_BYTES = 16384
_FUNCTIONAL_GROUPS = (
    *("PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence"),
    *("PixelValueTransformationSequence", "FrameContentSequence", "CTImageFrameTypeSequence"),
    *("CTReconstructionSequence", "ContrastBolusUsageSequence", "FrameAnatomySequence"),
    # Where a legacy converted image keeps the tags that have no functional group.
    *(
        "UnassignedSharedConvertedAttributesSequence",
        "UnassignedPerFrameConvertedAttributesSequence",
    ),
)


class Parsed(NamedTuple):
    """A file up to its pixel data, which begin at `offset`. That is None if there are none."""

    dataset: Any
    syntax: str
    sop_class: str
    offset: int | None
    length: int


def tags_of(*keywords: str) -> dict[int, str]:
    return {tag_for_keyword(keyword) or 0: keyword for keyword in keywords}


def parse(stream: BinaryIO, wanted: Mapping[int, str]) -> Parsed:
    """The data set may lack the elements that are not `wanted`."""
    head = stream.read(_USUAL_HEADER_BYTES)
    if DeflatedExplicitVRLittleEndian.encode() in head[:1024]:
        _refuse_deflate_bomb(stream, 144 + int.from_bytes(head[140:144], "little"))
    else:
        # Parsing from memory saves a system call an element, and most headers end this early.
        with suppress(Exception):
            if (parsed := _parse(BytesIO(head), wanted)).offset:
                return parsed
    stream.seek(0)
    return _parse(stream, None)


def _parse(stream: BinaryIO, wanted: Mapping[int, str] | None) -> Parsed:
    lengths = []

    def at_pixels(tag: int, vr: str | None, length: int) -> bool:
        if tag >> 16 == 0x7FE0 and int(tag) == _PIXEL_DATA:
            lengths.append(length)
            return True
        return False

    if wanted and (usual := _usual_elements(stream, wanted, at_pixels)):
        meta, dataset = usual
    else:
        stream.seek(0)
        dataset = read_partial(stream, at_pixels, defer_size=2**26, force=True)
        meta = raw_values(dataset.file_meta, _META)
    syntax = code(meta, "TransferSyntaxUID")
    if not syntax:
        little_endian = dataset.original_encoding[1]
        syntax = "1.2.840.10008.1.2" if little_endian else "1.2.840.10008.1.2.2"
    offset = None
    if lengths and syntax == DeflatedExplicitVRLittleEndian:
        offset = 0
    elif lengths:
        start = stream.tell()
        # Some files mislabel their encoding, so the element itself says if it has a VR.
        offset = start + (12 if stream.read(8)[4:] in (b"OW\0\0", b"OB\0\0", b"UN\0\0") else 8)
    sop_class = code(meta, "MediaStorageSOPClassUID")
    return Parsed(dataset, syntax, sop_class, offset, lengths[-1] if lengths else 0)


def _usual_elements(
    stream: BinaryIO, wanted: Mapping[int, str], stop: Callable[[int, str | None, int], bool]
) -> tuple[Raw, Any] | None:
    """The meta information and data set of a little-endian file that keeps to the standard.

    `read_partial` would spend most of its time on setting up objects that are not needed here.
    """
    if stream.read(132)[128:] != b"DICM":
        return None
    of_meta = data_element_generator(stream, False, True, lambda tag, *_: tag >> 16 != 2)
    meta = raw_values({element.tag: element for element in of_meta}, _META)
    syntax, start = code(meta, "TransferSyntaxUID"), stream.tell()
    first, is_implicit = stream.read(6), syntax == ImplicitVRLittleEndian
    is_as_stated = first.startswith(b"\x08\0") and bool(_VR.fullmatch(first[4:])) != is_implicit
    if syntax in ("", ExplicitVRBigEndian) or not is_as_stated:
        return None
    stream.seek(start)
    tags: Any = [*wanted, *_OF_ENHANCED_IMAGES]
    of_image = data_element_generator(stream, is_implicit, True, stop, specific_tags=tags)
    return meta, Dataset({element.tag: element for element in of_image})


def _refuse_deflate_bomb(stream: BinaryIO, start: int) -> None:
    """pydicom inflates a deflated file whole, whatever its size."""
    stream.seek(start)
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not inflater.eof and (chunk := stream.read(16384)):
        size += len(inflater.decompress(chunk))
        if size > limits.DEFLATED_BYTES:
            raise MemoryError


def raw_values(dataset: Dataset | Mapping[Any, Any], wanted: Mapping[int, str]) -> dict[str, bytes]:
    """The wanted elements that are there and whole. A sequence with items gives `b"1"`."""
    values = {}
    for tag, element in dataset.items():
        if keyword := wanted.get(int(tag)):
            value = element.value
            if not value:
                continue
            if not isinstance(element, RawDataElement):
                values[keyword] = b"1" if element.VR == "SQ" else _as_bytes(value)
            elif len(value) == element.length:
                values[keyword] = value
    return values


def _as_bytes(value: Any) -> bytes:
    return (value if isinstance(value, str) else "\\".join(map(str, value))).encode()


def frame_values(dataset: Dataset, wanted: Mapping[int, str]) -> Iterator[dict[str, bytes]]:
    """For each frame of an enhanced image, its own functional groups over the shared ones."""

    def flat(item: Dataset) -> dict[str, bytes]:
        values = {}
        for keyword in _FUNCTIONAL_GROUPS:
            for group in (item.get(keyword) or [])[:1]:
                values.update(raw_values(group, wanted))
                if region := code_meaning(group, "AnatomicRegionSequence"):
                    values["BodyPartExamined"] = region.encode()
        return values

    shared = flat((dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0])
    for item in dataset.get("PerFrameFunctionalGroupsSequence") or []:
        yield shared | flat(item)


def code_meaning(dataset: Dataset, keyword: str) -> str:
    """What the items of a code sequence mean, in words."""
    return " ".join(str(item.get("CodeMeaning") or "") for item in dataset.get(keyword) or [])


def code(raw: Raw, keyword: str) -> str:
    return raw.get(keyword, b"").decode("latin-1").strip(" \0")


def text(raw: Raw, keyword: str) -> str:
    """A value in the file's own character set."""
    value = raw.get(keyword, b"")
    if value.isascii() and b"\x1b" not in value:
        return code(raw, keyword)
    encodings = convert_encodings(code(raw, "SpecificCharacterSet").split("\\"))
    return decode_bytes(value, encodings, {0x5E, 0x3D, 0x5C}).strip(" \0")


def numbers(raw: Raw, keyword: str, count: int) -> tuple[float, ...] | None:
    """Exactly `count` finite numbers from a decimal string, or None."""
    try:
        values = tuple(map(float, raw[keyword].rstrip(b"\0").replace(b",", b".").split(b"\\")))
    except (KeyError, ValueError):
        return None
    return values if len(values) == count and math.isfinite(sum(values)) else None


def number(raw: Raw, keyword: str) -> float | None:
    values = numbers(raw, keyword, 1)
    return values[0] if values else None
