"""Archives and compressed files that are not read. Each is refused by name, and never skipped."""

import mimetypes
import re
import zipfile
from collections.abc import Iterable

_SIGNATURES = {
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "RAR",
    b"\x1f\x8b\x08": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "Zstandard",
}
_SUFFIXES = {
    r"tar|tar\.\w+|t[gbx]z2?": "tar",
    r"7z(\.\d+)?": "7z",
    r"rar": "RAR",
    r"zip|zipx|zip\.\d+|z0\d": "zip",
    r"iso": "ISO",
}
_ZIP_METHODS = {9: "Deflate64", 93: "Zstandard", 95: "xz", 98: "PPMd"}
_READ_ZIP_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA}
COMPRESSIONS = ("gzip", "bzip2", "xz", "Zstandard")


def archive_format(name: str, head: bytes) -> str | None:
    """The kind of archive that a file is, by its name or its first bytes."""
    for suffix, kind in _SUFFIXES.items():
        if re.search(rf"\.({suffix})$", name, re.I):
            return kind
    if head[257:262] == b"ustar":
        return "tar"
    # With an extension it is rather a format that is built on zip, such as .xlsx or .npz.
    if head.startswith(b"PK\x03\x04") and not re.search(r"\.[a-z]\w*$", name, re.I):
        return "zip"
    packed = next((kind for start, kind in _SIGNATURES.items() if head.startswith(start)), None)
    inner = mimetypes.guess_type(name)[0] or "" if packed in COMPRESSIONS else ""
    return None if inner.startswith("text/") or inner.endswith(("json", "xml")) else packed


def archive_refusal(kind: str) -> str:
    if kind == "zip":
        return (
            "It is a zip inside a zip, a part of a split zip, or a zip that is not named .zip. "
            "Unpack it first."
        )
    what = f"compressed with {kind}" if kind in COMPRESSIONS else f"an archive ({kind})"
    how = ", for example with `tar -xf`" if kind == "tar" else ""
    return f"It is {what}, which is not read. Unpack it first{how}."


def zip_refusal(entries: Iterable[zipfile.ZipInfo]) -> str | None:
    for entry in entries:
        if entry.flag_bits & 1:
            return "The zip has a password. Unpack it first."
        if entry.compress_type not in _READ_ZIP_METHODS:
            method = _ZIP_METHODS.get(entry.compress_type, f"method {entry.compress_type}")
            return f"The zip's compression is {method}, which is not read. Unpack it first."
    return None
