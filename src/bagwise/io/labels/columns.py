"""Which of a sheet's columns name the scans, the patients and the labels."""

import re
from collections.abc import Collection, Sequence

import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.labels.conventions import SheetConventions
from bagwise.io.labels.matching import Matcher, Matches
from bagwise.io.labels.values import is_tick_column
from bagwise.io.labels.yes_no import truth_of
from bagwise.io.tables.header import SUBHEADING
from bagwise.io.tables.numbers import in_scientific_notation
from bagwise.io.tables.table import UNNAMED, find_column, heading_key, named_column, quoted_list
from bagwise.utils.files import PathLike

PATIENT_HEADINGS = ("patient", "patientid", "subject", "subjectid", "mrn", "patientnumber")
ID_HEADINGS = (
    *("scan", "scanid", "bag", "bagid", "studyinstanceuid", "studyuid", "study", "studyid"),
    *("accessionnumber", "accession", "folder", "file", "filename", "slide", "slideid", "image"),
    *("imageid", "path", "filepath", "id", "case", "caseid", "name", *PATIENT_HEADINGS),
)
LABEL_HEADINGS = ("label", "labels", "class", "target", "y", "outcome", "diagnosis", "truth")
HEADINGS = (*ID_HEADINGS, *LABEL_HEADINGS, "slice", "source")
_NUMBERED = r"(u?id|no|nr|num|number|code|key|barcode|submitterid)"
# A case or a record may be one scan, so these words count only where there is no better one.
_PATIENT = (
    re.compile(rf"(patient|subject|participant|person|donor|mrn){_NUMBERED}?"),
    re.compile(rf"(pat|pt|subj|medicalrecord){_NUMBERED}|pid|(case|record){_NUMBERED}?"),
)
_NO_LABEL = re.compile(r"fold|split|sex|gender|age|.*date|site|notes?|comments?|remarks?|slices?")
_SAMPLE = 500


def names_patient(heading: str) -> bool:
    return any(pattern.fullmatch(heading_key(heading)) for pattern in _PATIENT)


def patient_column_of(table: pd.DataFrame, *, besides: Collection[str] = ()) -> str | None:
    """The column that names the patients. A column `case` of case and control does not."""
    if column := find_column(table, *PATIENT_HEADINGS):
        return column
    for pattern in _PATIENT:
        for column in table.columns:
            key = heading_key(column)
            is_candidate = column not in besides and pattern.fullmatch(key)
            if is_candidate and (re.search(f"{_NUMBERED}$", key) or table[column].nunique() > 2):
                return column
    return None


def id_column_of(
    table: pd.DataFrame, matcher: Matcher, path: PathLike, *, besides: Collection[str]
) -> tuple[str, Matches]:
    """The column that names the most scans, among those with a fitting heading if one does."""
    others = [column for column in table.columns if column not in besides]
    headed = [column for column in others if heading_key(column) in ID_HEADINGS]
    headed.sort(key=lambda column: ID_HEADINGS.index(heading_key(column)))
    distinct = [c for c in others if c not in headed and _could_name_scans(table[c], c)]
    for candidates in (headed, distinct):
        matches = {column: matcher.match(table[column].unique(), column) for column in candidates}
        scan_by_row = {
            column: {
                row: scans[0]
                for row, name in table[column].items()
                if len(scans := matched.scans.get(name, [])) == 1
            }
            for column, matched in matches.items()
            if matched.scans
        }
        if not scan_by_row:
            if rounded := [c for c in candidates if in_scientific_notation(table[c]).any()]:
                return rounded[0], Matches()
            continue
        best = max(scan_by_row, key=lambda column: len(set(scan_by_row[column].values())))
        chosen = scan_by_row[best]
        rivals = [
            c for c, rows in scan_by_row.items() if len(rows) == len(chosen) and rows != chosen
        ]
        if rivals and heading_key(best) not in ID_HEADINGS[:6]:
            raise BagwiseError(
                f"{path}: both {best!r} and {rivals[0]!r} could name the scans, and they "
                "disagree. Choose one with --id-column."
            )
        return best, matches[best]
    return (headed or others or list(table.columns))[0], Matches()


def label_column_of(
    table: pd.DataFrame,
    candidates: Sequence[str],
    path: PathLike,
    conventions: SheetConventions,
    *,
    prefer: Collection[str] = (),
) -> str:
    """The one candidate with a fitting heading, or else the only one that could be the label.

    Args:
        prefer: Headings that come before all others.
    """
    columns = [c for c in candidates if not c.startswith(UNNAMED) and (table[c] != "").any()]
    keys, preferred = {c: heading_key(c) for c in columns}, set(map(heading_key, prefer))
    plausible = [c for c in columns if not (keys[c] in ID_HEADINGS or _NO_LABEL.fullmatch(keys[c]))]
    # A bare `any` may be any of something else, so it ranks with `label` and `prior ICH`.
    for rank in (
        [c for c in columns if keys[c] in preferred],
        [c for c in columns if conventions.names_only_finding(c) and keys[c] != "any"],
        [c for c in columns if keys[c] in LABEL_HEADINGS or conventions.names_any(c)],
        [c for c in columns if SUBHEADING in c and conventions.names_finding(c)],
        [c for c in plausible if is_yes_or_no(table[c])],
        plausible,
    ):
        if len(rank) > 1:
            rank = [column for column in rank if is_yes_or_no(table[column])] or rank
        if len(rank) == 1:
            return named_column(table, rank[0], path)
        if rank:
            raise BagwiseError(
                f"{path}: any of {quoted_list(rank)} could be the label. "
                "Choose with --label-column."
            )
    raise BagwiseError(
        f"{path} has no column of labels. It needs a header row such as scan,label, and has "
        f"{quoted_list(table.columns)}. If one of these is the label, name it with --label-column."
    )


def is_yes_or_no(column: pd.Series) -> bool:
    """Nearly all of it: one slip must not hide the column, but be reported in it."""
    cells = column[column != ""].iloc[:_SAMPLE]
    return is_tick_column(cells) or sum(truth_of(c) is not None for c in cells) > 0.7 * len(cells)


def _could_name_scans(column: pd.Series, heading: str) -> bool:
    sample = column.iloc[:_SAMPLE]
    is_count = heading.startswith(UNNAMED) and sample.str.isdigit().all()
    return not (is_count or _NO_LABEL.fullmatch(heading_key(heading)) or is_yes_or_no(sample))
