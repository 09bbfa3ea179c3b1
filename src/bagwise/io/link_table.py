"""The one output that says which patient a scan is. Only its owner can read it."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Identifiers, Named
from bagwise.utils.files import write_atomically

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


def write_link_table(path: Path, scans: Sequence[Named]) -> None:
    text = io.StringIO()
    several = {
        heading: name
        for heading, name in _SEVERAL.items()
        if any(getattr(scan.identifiers, name) for scan in scans)
    }
    writer = csv.writer(text)
    writer.writerow(["scan", *_SINGLE, *several])
    for scan in scans:
        names = vars(scan.identifiers)
        cells = [scan.id, *(names[name] for name in _SINGLE.values())]
        cells += [" ".join(names[name]) for name in several.values()]
        writer.writerow(cell if _STAYS_TEXT.fullmatch(cell) else f"'{cell}" for cell in cells)
    write_atomically(path, text.getvalue().encode("utf-8-sig", errors="replace"), private=True)


def read_link_table(path: Path) -> dict[str, Identifiers]:
    """Each scan's identifiers by its ID; none if the table is absent or another user's."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [
                {heading: cell.removeprefix("'") for heading, cell in row.items()}
                for row in csv.DictReader(file, restval="")
            ]
        return {row["scan"]: _identifiers(row) for row in rows}
    except OSError:
        return {}
    except (ValueError, KeyError, AttributeError, csv.Error) as error:
        raise BagwiseError(
            f"{path} is no longer the table that bagwise wrote. Move it away, and run the "
            "command that wrote it again."
        ) from error


def _identifiers(row: dict[str, str]) -> Identifiers:
    single = {name: row[heading] for heading, name in _SINGLE.items()}
    several = {name: tuple(row.get(heading, "").split()) for heading, name in _SEVERAL.items()}
    return Identifiers(**single, **several)  # type: ignore[arg-type]
