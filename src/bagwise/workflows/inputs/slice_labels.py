"""Sheets of slice labels, read for the finding that the scan labels are about."""

from collections.abc import Sequence

import numpy as np

from bagwise.data.dataset import Dataset
from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Named
from bagwise.io.labels.sheet import JoinedLabels
from bagwise.io.labels.slices import read_slice_labels
from bagwise.tasks.registry import sheet_conventions
from bagwise.utils.files import PathLike
from bagwise.utils.text import counted
from bagwise.workflows.inputs.data import ScansOrBags, identities_of, slice_maps_of


def slice_findings(
    sheet: PathLike,
    identities: Sequence[Named],
    sources: Sequence[Sequence[str]],
    task: str | None,
    label_names: Sequence[str],
) -> list[np.ndarray]:
    """As `read_slice_labels`. With several labels, a slice is positive if it has any of them."""
    conventions = sheet_conventions(task)
    names = [name for name in label_names if conventions.names_any(name)][:1] or label_names
    by_label = [
        read_slice_labels(sheet, identities, sources, conventions, prefer=[n]) for n in names
    ]
    scans = map(np.array, zip(*by_label, strict=True))
    return [np.where((labels == 1).any(axis=0), 1, labels.max(axis=0)) for labels in scans]


def with_training_slice_labels(
    data: Dataset, sheet: PathLike, bags: ScansOrBags, labels: JoinedLabels
) -> tuple[Dataset, str]:
    """The training data with the sheet's labels for its own scans, and a note on their number.

    Args:
        bags, labels: All of DATA, and the rows that `data` holds.
    """
    positions, every_map = labels.bags.tolist(), slice_maps_of(bags)
    maps = [every_map[bag] for bag in positions]
    # Rows are matched against all scans, so that those of a scan left out go to no other.
    sources: list[Sequence[str]] = [()] * len(bags)
    for row, (bag, count) in enumerate(zip(positions, data.slice_counts(maps), strict=True)):
        names = data.scans[row].sources if data.scans else ()
        sources[bag] = names if len(names) == count else ("",) * count
    task = data.task.name if data.task else None
    every = slice_findings(sheet, identities_of(bags), sources, task, labels.names)
    given = [every[bag] for bag in positions]
    known = [int(np.count_nonzero(~np.isnan(slices))) for slices in given]
    if not any(known):
        raise BagwiseError(f"{sheet} labels no slice of the scans that are being trained on.")
    note = (
        f"Training also used the labels of {counted(sum(known), 'slice')} "
        f"({sum(int(np.nansum(slices)) for slices in given):,} positive) in "
        f"{counted(sum(map(bool, known)), 'scan')}."
    )
    return data.with_slice_labels(given, maps), note
