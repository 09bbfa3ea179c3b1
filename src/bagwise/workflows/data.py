"""DATA of any kind, read in the one way that every command shares."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bagwise.bags import Bags
from bagwise.errors import BagwiseError
from bagwise.io.features import FeatureBags, is_feature_data, read_bags
from bagwise.io.features.bags import column_order
from bagwise.io.identifiers import Identity
from bagwise.io.scan import Scan
from bagwise.utils.files import PathLike
from bagwise.utils.text import some_of
from bagwise.workflows.options import Reading


@dataclass(frozen=True, eq=False)
class Data:
    """What DATA holds: scans, the refused ones included, or feature bags."""

    ids: list[str]
    bags: Sequence[Any]
    notes: list[str] = field(default_factory=list)

    @property
    def feature_names(self) -> list[str] | None:
        """None for scans, and for arrays, whose columns have no names."""
        bags = self.bags
        return bags.feature_names if isinstance(bags, FeatureBags) and bags.are_named else None

    def with_features(self, wanted: Sequence[str] | None, source: PathLike) -> "Data":
        """With a model's features, in its order. Without names on either side, places decide."""
        bags, given = self.bags, self.feature_names
        if not (wanted and isinstance(bags, FeatureBags)) or given == wanted:
            return self
        if given is None:
            note = f"{source} does not name its features, so they are taken as {some_of(wanted)}."
            return dataclasses.replace(self, notes=[*self.notes, note])
        order = column_order(wanted, given, source)
        chosen = Bags(bags.bags.instances.take(order, axis=1), bags.bags.offsets)
        bags = dataclasses.replace(bags, bags=chosen, feature_names=list(wanted))
        notes = list(self.notes)
        if unused := [given[place] for place in sorted(set(range(len(given))) - set(order))]:
            notes.append(f"The model does not use these columns: {some_of(unused)}.")
        return Data(self.ids, bags, notes)

    @property
    def are_scans(self) -> bool:
        return not isinstance(self.bags, FeatureBags)

    @cached_property
    def identities(self) -> list[Identity]:
        if not isinstance(self.bags, FeatureBags):
            return [Identity.of(scan) for scan in self.bags]
        patients = self.bags.groups or [""] * len(self.ids)
        return [Identity.of_bag(*pair) for pair in zip(self.ids, patients, strict=True)]


def read_data(
    path: PathLike,
    *,
    task: str | None = None,
    reading: Reading | None = None,
    id_column: str | None = None,
    set_aside: Sequence[str] = (),
) -> Data:
    """Read any kind of DATA. `id_column` and `set_aside` are those of `read_bags`."""
    reading = reading or Reading()
    if is_feature_data(path):
        bags = read_bags(path, id_column=id_column, set_aside=set_aside)
        return Data(bags.ids, bags, list(bags.notes))
    scans: Sequence[Scan]
    if task == "tiles":
        from bagwise.io.slides.slide import read_slides

        scans = read_slides(path)
    else:
        from bagwise.tasks.reading import read_scans

        scans = read_scans(
            path, task=task, image_window=reading.image_window, series=reading.series
        )
    notes = []
    if skipped := getattr(scans, "skipped", 0):
        notes.append(f"Files that belong to no scan and were skipped: {skipped:,}.")
    if reading.masks is not None:
        if task != "femur":
            raise BagwiseError("Only --task femur uses masks. Name that task, or give no --masks.")
        from bagwise.io.masks import with_masks

        scans = with_masks(scans, reading.masks)
    return Data([scan.id for scan in scans], scans, notes)
