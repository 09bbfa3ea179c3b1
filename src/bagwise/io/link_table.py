"""The one output that says which patient a scan is. Only its owner can read it."""

import csv
import io
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Identifiers, Named
from bagwise.utils.files import append_lines, write_atomically

LINK_TABLE = "patient-ids.DO-NOT-SHARE.csv"

_SINGLE = {
    "AccessionNumber": "accession",
    "PatientID": "patient_id",
    "StudyInstanceUID": "study_uid",
}
# Only `evaluate` reads these, so that it joins every sheet that `train` would join.
_SEVERAL = {"folder_digests": "folders", "parent_digests": "parents", "slice_ids": "slices"}
_SEVERAL |= {"personal_digests": "personal"}
# What a spreadsheet shows as it is: words, whole numbers of up to 11 digits, and UIDs.
_STAYS_TEXT = re.compile(
    r"|(?!true$|false$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W?\d)[^\W\d].*"
    r"|[1-9]\d{0,10}|\d+(\.\d+){4,}",
    re.I | re.S,
)


def write_link_table(path: Path, scans: Sequence[Named], *, keeping: Path | None = None) -> None:
    """Write the table, unless the scans have no identifiers.

    Args:
        keeping: Another link table, whose rows are taken over.
    """
    linked = {scan.id: scan.identifiers for scan in scans}
    linked |= read_link_table(keeping) if keeping else {}
    if set(linked.values()) <= {Identifiers()}:
        return
    headings = [
        heading
        for heading, name in _SEVERAL.items()
        if any(getattr(identifiers, name) for identifiers in linked.values())
    ]
    _write(path, linked, headings)


def add_to_link_table(path: Path, scan: Named) -> None:
    """Add one row, without reading the others. It counts in the place of any earlier one."""
    if scan.identifiers == Identifiers():
        return
    row, headings = {scan.id: scan.identifiers}, list(_SEVERAL)
    header = _header(headings).encode("utf-8-sig")
    with suppress(FileNotFoundError), path.open("rb") as file:
        if file.readline() == header:
            append_lines(path, _lines(row, headings).encode(errors="replace"))
            return
    _write(path, read_link_table(path) | row, headings)


def _write(path: Path, linked: Mapping[str, Identifiers], headings: Sequence[str]) -> None:
    text = _header(headings) + _lines(linked, headings)
    write_atomically(path, text.encode("utf-8-sig", errors="replace"), private=True)


def _header(headings: Sequence[str]) -> str:
    return ",".join(["scan", *_SINGLE, *headings, "checksum"]) + "\r\n"


def _lines(linked: Mapping[str, Identifiers], headings: Sequence[str]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    for scan, identifiers in linked.items():
        names = vars(identifiers)
        cells = [scan, *(names[name] for name in _SINGLE.values())]
        cells += [" ".join(names[_SEVERAL[heading]]) for heading in headings]
        cells.append(_checksum(cells))
        writer.writerow(cell if _STAYS_TEXT.fullmatch(cell) else f"'{cell}" for cell in cells)
    return text.getvalue()


def read_link_table(path: Path) -> dict[str, Identifiers]:
    """Each scan's identifiers by its ID; none if the table is absent or another user's."""
    try:
        return {row["scan"]: _identifiers(row) for row in _rows(path)}
    except OSError:
        return {}
    except (ValueError, KeyError, AttributeError, csv.Error) as error:
        raise BagwiseError(
            f"{path} is no longer the table that bagwise wrote. Move it away, and run the "
            "command that wrote it again."
        ) from error


def is_link_table(path: Path) -> bool:
    """Whether the table is as it was written. It vouches for itself, since a digest of it in any
    other file could be guessed back."""
    try:
        rows = [list(row.values()) for row in _rows(path)]
    except (OSError, ValueError, AttributeError, csv.Error):
        return False
    return bool(rows) and all(checksum == _checksum(cells) for *cells, checksum in rows)


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [
            {heading: cell.removeprefix("'") for heading, cell in row.items()}
            for row in csv.DictReader(file, restval="")
        ]


def _checksum(cells: Sequence[str]) -> str:
    return f"crc-{zlib.crc32(','.join(cells).encode(errors='replace')):08x}"


def _identifiers(row: dict[str, str]) -> Identifiers:
    single = {name: row[heading] for heading, name in _SINGLE.items()}
    several = {name: tuple(row.get(heading, "").split()) for heading, name in _SEVERAL.items()}
    return Identifiers(**single, **several)  # type: ignore[arg-type]
