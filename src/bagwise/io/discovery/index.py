"""What each file of a tree is, found by its content, in parallel, and only once."""

import warnings
from collections.abc import Sequence
from typing import BinaryIO

from bagwise.io.dicom.headers.records import Header
from bagwise.io.discovery import index_cache
from bagwise.io.discovery.archives import archive_format
from bagwise.io.discovery.tree import File
from bagwise.io.pictures.pixels import TIFF_SIGNATURES
from bagwise.io.volumes.scan import VOLUME_SUFFIXES, format_by_content
from bagwise.utils.parallel import parallel_map
from bagwise.utils.progress import track

_FILES_PER_BATCH = 250
# Below this, starting processes would take longer than they save.
_FEWEST_FOR_PROCESSES = 4000
_PICTURE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", *TIFF_SIGNATURES)
_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
# The groups 0002 and 0008, with which a data set without a preamble begins.
_DATA_SET_STARTS = (b"\x02\0", b"\x08\0", b"\0\x08")


def index_files(files: Sequence[File], root: str) -> list[Header]:
    """The header of each file. Those of unchanged files come from the cache."""
    keys = [file.key for file in files]
    by_key = dict(zip(keys, files, strict=True))
    known = index_cache.load(
        root, lambda key: _read_batch([by_key[key]])[0] if key in by_key else None
    )
    new = [file for file, key in zip(files, keys, strict=True) if key not in known]
    batches = [
        new[start : start + _FILES_PER_BATCH] for start in range(0, len(new), _FILES_PER_BATCH)
    ]
    if len(new) >= _FEWEST_FOR_PROCESSES:
        results = parallel_map(_read_batch, batches, "Reading headers", prefer="processes")
    else:
        results = map(_read_batch, track(batches, "Reading headers"))
    fresh = (header for batch in list(results) for header in batch)
    headers = [known[key] if key in known else next(fresh) for key in keys]
    # A file that could not be read may be readable next time without having changed.
    pairs = zip(keys, headers, strict=True)
    lasting = {key: header for key, header in pairs if header.kind not in ("damaged", "unknown")}
    if lasting.keys() != known.keys():
        index_cache.store(root, lasting)
    return headers


def _read_batch(files: Sequence[File]) -> list[Header]:
    # pydicom's warnings quote paths and values, which may name the patient.
    with warnings.catch_warnings(action="ignore"):
        return [_identify(file) for file in files]


def _identify(file: File) -> Header:
    name = file.parts[-1].lower()
    has_preamble = False
    try:
        with file.open() as stream:
            head = stream.read(1024)
            has_preamble = head[128:132] == b"DICM"
            if name == "dicomdir":
                return Header("other")
            if has_preamble or (head.startswith(_DATA_SET_STARTS) and not format_by_content(head)):
                return _read_dicom(file, stream, has_preamble)
    except Exception:  # Whatever a damaged file makes a parser raise, it costs only that file.
        if has_preamble:
            return Header("damaged")
        head = b""
    if format_by_content(head) or name.endswith(VOLUME_SUFFIXES):
        return Header("volume")
    if head.startswith(_PICTURE_SIGNATURES) or name.endswith(_PICTURE_SUFFIXES):
        return Header("picture")
    return Header("archive" if archive_format(name, head) else "unknown")


def _read_dicom(file: File, stream: BinaryIO, has_preamble: bool) -> Header:
    from bagwise.io.dicom.headers.reading import read_header

    stream.seek(0)
    return read_header(file, stream, has_preamble=has_preamble)
