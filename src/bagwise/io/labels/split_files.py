"""Files that divide the scans into training, validation and test, as CLAM's `splits_N.csv` do."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Named
from bagwise.io.labels.columns import ID_HEADINGS
from bagwise.io.labels.matching import Matcher
from bagwise.io.labels.split import side_of, sides_of, split_column_of
from bagwise.io.labels.yes_no import truth_of
from bagwise.io.tables.table import find_column, read_table
from bagwise.utils.files import PathLike
from bagwise.utils.text import some_of

_NAME = re.compile(r"splits?[_-]?(\d+)(_bool)?\.(csv|tsv|xlsx)", re.IGNORECASE)


def split_files(path: PathLike) -> dict[str, Path]:
    """The file itself, or a folder's `splits_N.csv`, each by its number."""
    path = Path(path)
    if not path.is_dir():
        return {path.stem: path}
    numbered = [
        (int(m[1]), bool(m[2]), f) for f in path.iterdir() if (m := _NAME.fullmatch(f.name))
    ]
    if not numbered:
        raise BagwiseError(f"{path} holds no files such as splits_0.csv. Name one with --splits.")
    files: dict[str, Path] = {}
    for number, _, file in sorted(numbered):
        files.setdefault(str(number), file)
    return files


def read_sides(path: Path, identities: Sequence[Named]) -> tuple[np.ndarray, list[str]]:
    """For each scan `train`, `val`, `test`, or `""` if the file does not name it; and notes."""
    entries = list(_entries(read_table(path, expect=["train", "val", "test", "split"]), path))
    matches = Matcher(identities).match(dict.fromkeys(name for _, name, _ in entries), "slide_id")
    sides, unmatched = np.full(len(identities), "", object), []
    for row, name, side in entries:
        if name not in matches.scans:
            unmatched.append(row)
        for scan in matches.scans.get(name, ()):
            if sides[scan] not in ("", side):
                raise BagwiseError(
                    f"{path}, row {row}: {identities[scan].id} is in both {sides[scan]} and "
                    f"{side}. Keep one of them."
                )
            sides[scan] = side
    if "train" not in sides:
        raise BagwiseError(
            f"{path} gives none of the labelled scans to training. It must name them as the sheet "
            "does, in columns headed train, val and test."
        )
    rows = some_of(sorted(set(unmatched)))
    note = f"{path.name} has {len(unmatched):,} names without a labelled scan, in rows {rows}."
    return sides, [note] * bool(unmatched)


def _entries(table: pd.DataFrame, path: Path) -> Iterator[tuple[int, str, str]]:
    """The row, the name and the side of each scan, from any of three forms."""
    by_side = {column: side for column in table.columns if (side := side_of(column))}
    others = [column for column in table.columns if column not in by_side]
    if not by_side:
        column = split_column_of(table, path)
        if column is None or len(others) < 2:
            raise BagwiseError(f"{path} needs columns headed train, val and test, with scans' IDs.")
        names = find_column(table, *ID_HEADINGS) or next(c for c in others if c != column)
        yield from zip(table.index, table[names], sides_of(table[column], path), strict=True)
        return
    cells = set(table[list(by_side)].to_numpy().ravel()) - {""}
    are_ticks = bool(others) and all(truth_of(cell) is not None for cell in cells)
    for column, side in by_side.items():
        names = find_column(table, *ID_HEADINGS) or others[0] if are_ticks else column
        for row, name, cell in zip(table.index, table[names], table[column], strict=True):
            if truth_of(cell) if are_ticks else name:
                # pandas writes whole numbers as 7.0 in a column that has blanks.
                yield row, re.sub(r"^(\d+)[.,]0$", r"\1", name), side
