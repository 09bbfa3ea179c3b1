"""Which of a sheet's columns name the scans, the patients and the labels."""

import re
from collections.abc import Callable, Collection, Sequence

import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.labels.matching import Matcher, Matches
from bagwise.io.labels.yes_no import truth_of
from bagwise.io.tables.table import UNNAMED, find_column, heading_key
from bagwise.utils.files import PathLike

PATIENT_HEADINGS = ("patient", "patientid", "subject", "subjectid", "mrn", "patientnumber")
ID_HEADINGS = (
    *("scan", "scanid", "bag", "bagid", "studyinstanceuid", "studyuid", "study", "studyid"),
    *("accessionnumber", "accession", "folder", "file", "filename", "slide", "slideid", "image"),
    *("imageid", "id", "case", "caseid", "name", *PATIENT_HEADINGS),
)
LABEL_HEADINGS = ("label", "labels", "class", "target", "y", "outcome", "diagnosis", "truth")
HEADINGS = (*ID_HEADINGS, *LABEL_HEADINGS, "hemorrhage", "ich", "slice", "source")
_NO_LABEL = re.compile(r"fold|split|sex|gender|age|.*date|site|notes?|comments?|remarks?|slices?")
_SAMPLE = 500

Preference = Callable[[str], bool]


def named_column(table: pd.DataFrame, name: str, path: PathLike) -> str:
    if (column := find_column(table, name)) is None:
        raise BagwiseError(f"{path} has no column {name!r}. It has {_listed(table.columns)}.")
    return column


def id_column_of(
    table: pd.DataFrame, matcher: Matcher, path: PathLike, *, besides: Collection[str]
) -> tuple[str, Matches]:
    """The column that names the most scans, among those with a fitting heading if one does."""
    others = [column for column in table.columns if column not in besides]
    headed = [column for column in others if heading_key(column) in ID_HEADINGS]
    headed.sort(key=lambda column: ID_HEADINGS.index(heading_key(column)))
    distinct = [c for c in others if c not in headed and _could_name_scans(table[c], c)]
    for candidates in (headed, distinct):
        found = {column: matcher.match(table[column].unique(), column) for column in candidates}
        pairs = {
            column: {
                (row, scans[0])
                for row, name in table[column].items()
                if len(scans := matches.scans.get(name, [])) == 1
            }
            for column, matches in found.items()
            if matches.scans
        }
        if not pairs:
            continue
        best = max(pairs, key=lambda column: len({scan for _, scan in pairs[column]}))
        rivals = [c for c in pairs if len(pairs[c]) == len(pairs[best]) and pairs[c] != pairs[best]]
        if rivals and heading_key(best) not in ID_HEADINGS[:6]:
            raise BagwiseError(
                f"{path}: both {best!r} and {rivals[0]!r} could name the scans, and they "
                "disagree. Choose one with --id-column."
            )
        return best, found[best]
    return (headed or others or list(table.columns))[0], Matches()


def _could_name_scans(column: pd.Series, heading: str) -> bool:
    sample = column.iloc[:_SAMPLE]
    is_count = heading.startswith(UNNAMED) and sample.str.isdigit().all()
    return not (is_count or _NO_LABEL.fullmatch(heading_key(heading)) or _is_yes_or_no(sample))


def _is_yes_or_no(column: pd.Series) -> bool:
    """Nearly all of it: one slip must not hide the column, but be reported in it."""
    cells = [cell for cell in column.iloc[:_SAMPLE] if cell]
    return sum(truth_of(cell) is not None for cell in cells) > 0.7 * len(cells)


def label_column_of(
    table: pd.DataFrame, path: PathLike, *, besides: Collection[str], prefer: Sequence[Preference]
) -> str:
    """The one column with a preferred or fitting heading, or else the only one it could be."""
    columns = [c for c in table.attrs.get("label_candidates", table.columns) if c not in besides]
    columns = [c for c in columns if not c.startswith(UNNAMED) and (table[c] != "").any()]
    keys = {column: heading_key(column) for column in columns}
    plausible = [c for c in columns if not (keys[c] in ID_HEADINGS or _NO_LABEL.fullmatch(keys[c]))]
    headed = [column for column in columns if keys[column] in LABEL_HEADINGS]
    for candidates in (
        *([column for column in columns if fits(column)] for fits in prefer),
        headed,
        [column for column in plausible if _is_yes_or_no(table[column])],
        plausible,
    ):
        if len(candidates) > 1:
            candidates = [c for c in candidates if _is_yes_or_no(table[c])] or candidates
        if len(candidates) == 1:
            return named_column(table, candidates[0], path)
        if candidates:
            raise BagwiseError(
                f"{path}: any of {_listed(candidates)} could be the label. "
                "Choose with --label-column."
            )
    raise BagwiseError(
        f"{path} has no column of labels. It needs a header row such as scan,label, and has "
        f"{_listed(table.columns)}. If one of these is the label, name it with --label-column."
    )


def _listed(columns: Collection[str]) -> str:
    return ", ".join(map(repr, list(columns)[:20])) + (", ..." if len(columns) > 20 else "")
