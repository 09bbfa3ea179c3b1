"""The label sheets of RSNA 2019 and CQ500, turned into sheets with one row per scan."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Named
from bagwise.io.labels.conventions import ScanTable
from bagwise.io.labels.values import truths_of
from bagwise.io.tables.table import find_column
from bagwise.utils.files import PathLike

_RSNA_ROW = (
    r"ID_[0-9A-Za-z]+_(any|epidural|intraparenchymal|intraventricular|subarachnoid|subdural)"
)
_READER_COLUMN = re.compile(r"R\d+ ?: ?(.+)", re.I)


def rsna_slices(table: pd.DataFrame, path: PathLike) -> pd.DataFrame | None:
    """RSNA 2019's `ID,Label` rows with a row per slice and a column per subtype, or None."""
    names, values = find_column(table, "ID"), find_column(table, "Label")
    if not (names and values and table[names].iloc[:100].str.fullmatch(_RSNA_ROW).all()):
        return None
    slices, slice_names = pd.factorize(table[names].str.replace(r"_[a-z]+$", "", regex=True))
    subtypes, subtype_names = pd.factorize(table[names].str.replace(r"^.*_", "", regex=True))
    truths = truths_of(table[values], path)
    wide = np.full((len(slice_names), len(subtype_names)), np.nan)
    np.fmax.at(wide, (slices, subtypes), truths)
    if (disagree := truths < wide[slices, subtypes]).any():
        row = table.index[disagree.argmax()]
        raise BagwiseError(
            f"{path}, row {row}: another row gives {table[names][row]} another label. Keep one."
        )
    return pd.DataFrame(wide, index=slice_names, columns=subtype_names)


def rsna_scans(slices: pd.DataFrame, identities: Sequence[Named]) -> ScanTable:
    """A scan is positive if any slice is, and negative if every slice is."""
    names = [identity.identifiers.slices for identity in identities]
    owners = np.repeat([identity.id for identity in identities], list(map(len, names)))
    by_slice = slices.reindex(list(chain.from_iterable(names))).set_axis(owners)
    positive = (by_slice == 1).groupby(level=0).any()
    negative = (by_slice == 0).groupby(level=0).all()
    labels = np.where(positive, "1", np.where(negative, "0", ""))
    table = pd.DataFrame(labels, index=positive.index, columns=slices.columns, dtype=str)
    if "any" not in table:
        table["any"] = np.where(positive.any(axis=1), "1", np.where(negative.all(axis=1), "0", ""))
    return ScanTable(table.rename(columns={"any": "hemorrhage"}).reset_index(names="scan"), "scan")


def with_majorities(table: pd.DataFrame, path: PathLike) -> ScanTable:
    """For columns such as CQ500's `R1:ICH` to `R3:ICH`, add the readers' majority as `ICH`."""
    readers = defaultdict(list)
    for column in table.columns:
        if finding := _READER_COLUMN.fullmatch(column):
            readers[finding[1].casefold()].append((finding[1], column))
    majorities = {}
    for (name, _), *_ in filter(lambda reads: len(reads) > 1, readers.values()):
        if find_column(table, name) is None:
            columns = [column for _, column in readers[name.casefold()]]
            votes = np.array([truths_of(table[column], path) for column in columns])
            lead = (votes == 1).sum(axis=0) - (votes == 0).sum(axis=0)
            majorities[name] = np.where(lead > 0, "1", np.where(lead < 0, "0", ""))
    candidates = [name for name in majorities if name.upper() == "ICH"] or list(majorities)
    return ScanTable(table.assign(**majorities), label_candidates=candidates)
