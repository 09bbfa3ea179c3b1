"""Headers kept between runs: for each tree, a checksum and JSON that knows files only by digests.

A study is stored as a number. What identifies it is read again from one of its files.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bagwise.errors import BagwiseError
from bagwise.io.dicom.headers.records import Encoding, Frame, Header, Series, Study
from bagwise.io.identifiers import digest_of
from bagwise.utils.files import cache_folder, write_atomically
from bagwise.version import __version__

# Raise this when headers come to be read or judged in another way.
_FORMAT = 3
_FEWEST_FILES = 100
_MOST_TREES = 50


def load(root: str, read: Callable[[str], Header | None]) -> dict[str, Header]:
    """The headers by file key. A cache that is missing or damaged is an empty one.

    Args:
        read: Reads the header of the file with this key, if the tree still has that file.
    """
    try:
        checksum, content = _path(root).read_text("ascii").split("\n", 1)
        if checksum != digest_of(content):
            return {}
        tables, files = json.loads(content)
        series, encodings = (
            [kind(*map(_frozen, row)) for row in table]
            for kind, table in zip((Series, Encoding), tables, strict=True)
        )
        studies: dict[int, Study] = {}
        for key, (_, frames, _) in files.items():
            if frames and frames[0][0] not in studies and (header := read(key)) and header.frames:
                studies[frames[0][0]] = header.frames[0].study
        return {
            key: Header(
                kind,
                tuple(
                    Frame(studies[a], series[b], encodings[c], *map(_frozen, rest))
                    for a, b, c, *rest in frames
                ),
                tuple(private),
            )
            for key, (kind, frames, private) in files.items()
            if not frames or frames[0][0] in studies
        }
    except (OSError, ValueError, TypeError, LookupError, AttributeError):
        return {}


def store(root: str, headers: Mapping[str, Header]) -> None:
    """Keep the headers, if the cache can be written. Reading works without it."""
    if len(headers) < _FEWEST_FILES:
        return
    tables: list[dict[object, int]] = [{}, {}, {}]

    def row(frame: Frame) -> list[object]:
        shared = zip(tables, frame, strict=False)
        return [*(table.setdefault(part, len(table)) for table, part in shared), *frame[3:]]

    files = {
        key: [header.kind, [row(frame) for frame in header.frames], header.private]
        for key, header in headers.items()
    }
    with suppress(BagwiseError, OSError):
        path = _path(root)
        content = json.dumps([[list(table) for table in tables[1:]], files], separators=(",", ":"))
        write_atomically(path, f"{digest_of(content)}\n{content}", durable=False)
        trees = sorted(path.parent.glob("*.json"), key=lambda tree: tree.stat().st_mtime)
        for oldest in trees[:-_MOST_TREES]:
            oldest.unlink()


def _path(root: str) -> Path:
    # The path may hold a patient's ID, which this few digits cannot give back. Two trees that share
    # a name only cost each other the cache.
    name = digest_of(f"{__version__} {_FORMAT} {root}")[:3]
    return cache_folder("headers") / f"{name}.json"


def _frozen(value: Any) -> Any:
    return tuple(value) if type(value) is list else value
