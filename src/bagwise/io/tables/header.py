"""Telling a table's header, of one row or several, from its title and from its data."""

import re
from collections import Counter
from itertools import pairwise
from statistics import median_low

import numpy as np

SUBHEADING = " > "
_MOST_TITLE_ROWS = 30
_MOST_HEADER_ROWS = 3
_NUMBER = re.compile(r"-?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?")


def heading_key(name: str) -> str:
    """A heading without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def find_header(top: np.ndarray, wanted: set[str], *, has_units: bool) -> tuple[list[str], int]:
    """Each column's heading, and the position of the first row of data.

    Args:
        top: The first rows of a grid that has no empty row or column.
        wanted: The `heading_key` of each likely heading.
    """
    row = _header_row(top, wanted)
    headings = list(top[row])
    if row and _begins_header(top[row - 1], top[row], top[row + 1 :], wanted):
        headings = _joined(list(top[row - 1]), headings, has_units)
    elif row and any(top[row - 1, 1:]):
        headings = _told_apart(list(top[row - 1]), headings, wanted)
    for _ in range(_MOST_HEADER_ROWS - 1):
        if row + 2 >= len(top) or not _continues(headings, top[row + 1], top[row + 2 :], wanted):
            break
        row += 1
        headings = _joined(headings, list(top[row]), has_units)
    return headings, row + 1


def _header_row(top: np.ndarray, wanted: set[str]) -> int:
    """The row with most expected headings, or else the first that is as full as those below."""
    filled = (top != "").sum(axis=1)
    usual = median_low(filled[len(top) // 2 :])
    rows = [row for row in range(len(top) - 1) if filled[row] >= min(2, usual)][:_MOST_TITLE_ROWS]
    rows = [row for row in rows if filled[row] > usual / 2] or [0]
    known = [len(wanted.intersection(map(heading_key, top[row]))) for row in rows]
    if max(known) > 0:
        return rows[int(np.argmax(known))]
    for row, below in pairwise([*rows, len(top) - 1]):
        numbers_begin = _has_number(top[below]) and not _has_number(top[row])
        if filled[row] >= usual - (top[row, 0] == "") or numbers_begin:
            return row
    return rows[0]


def _begins_header(
    upper: np.ndarray, lower: np.ndarray, data: np.ndarray, wanted: set[str]
) -> bool:
    """Whether the row above the header is no title, since a column has no other heading."""
    if len(set(upper) - {""}) < 2 or any(cell[:1].isdigit() for cell in upper):
        return False
    return any(
        above
        and below in ("", above)
        and (heading_key(above) in wanted or not _counts_rows(column))
        for above, below, column in zip(upper, lower, data.T, strict=True)
    )


def _continues(upper: list[str], lower: np.ndarray, data: np.ndarray, wanted: set[str]) -> bool:
    """Whether the row below the header holds subheadings or units, rather than the first data."""
    own = [n for n, cell in enumerate(lower) if cell and cell != upper[n]]
    if not own or _has_number(lower):
        return False
    groups = _groups(upper, list(lower))
    sizes = Counter(groups)
    grouped = [n for n in own if groups[n] and sizes[groups[n]] > 1]
    lacks_name = any(
        heading
        and n not in own
        and (n == 0 or heading_key(heading) in wanted)
        and (data[:, n] != "").mean() > 0.5
        for n, heading in enumerate(upper)
    )
    if lacks_name and grouped:
        return True
    if not (lacks_name or (data[:, grouped] != "").any(axis=0).all()):
        return False
    suspects = own if lacks_name else grouped
    return bool(suspects) and all(_stands_out(lower[n], data[:, n]) for n in suspects)


def _stands_out(cell: str, column: np.ndarray) -> bool:
    """Whether a word cannot be one more value of a column of numbers or of a few codes."""
    values = column[column != ""]
    is_coded = 3 * len(set(values)) <= len(values) and cell not in values
    return is_coded or all(map(_NUMBER.fullmatch, values))


def _groups(upper: list[str], lower: list[str]) -> list[str]:
    """The upper heading of each column. One that has a subheading reaches over the next blanks."""
    groups, reaching = [], ""
    for above, below in zip(upper, lower, strict=True):
        groups.append(above or (reaching if below else ""))
        reaching = groups[-1] if below and below != above else ""
    return groups


def _joined(upper: list[str], lower: list[str], has_units: bool) -> list[str]:
    groups = _groups(upper, lower)
    sizes = Counter(groups)
    headings = []
    for group, below in zip(groups, lower, strict=True):
        is_unit = sizes[group] == 1 and (has_units or not any(map(str.isalpha, below)))
        is_subheading = group and below and below != group and not is_unit
        headings.append(f"{group}{SUBHEADING}{below}" if is_subheading else group or below)
    return headings


def _told_apart(upper: list[str], headings: list[str], wanted: set[str]) -> list[str]:
    """A complete header takes from the group names above it only those that it needs."""
    counts = Counter(headings)
    return [
        f"{group}{SUBHEADING}{heading}"
        if group
        and heading
        and (counts[heading] > 1 or heading_key(group) in wanted)
        and (counts[heading] > 1 or heading_key(heading) not in wanted)
        else heading
        for group, heading in zip(_groups(upper, headings), headings, strict=True)
    ]


def _counts_rows(column: np.ndarray) -> bool:
    return all(map(str.isdigit, column))


def _has_number(cells: np.ndarray) -> bool:
    return any(map(_NUMBER.fullmatch, cells))
