"""DATA of any kind, read in the one way that every command shares."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bagwise.errors import BagwiseError
from bagwise.io.features import FeatureBags, is_feature_data, read_bags
from bagwise.io.identifiers import Identity
from bagwise.tasks.registry import task_class, task_names
from bagwise.utils.files import PathLike
from bagwise.workflows.options import Reading

if TYPE_CHECKING:
    from bagwise.models.base import BagClassifier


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
        """See `FeatureBags.with_features`. Scans stay as they are."""
        if not isinstance(self.bags, FeatureBags):
            return self
        bags = self.bags.with_features(wanted, source)
        return Data(self.ids, bags, list(dict.fromkeys([*self.notes, *bags.notes])))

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
    from bagwise.tasks.reading import read_scans

    read = task_class(task).read_scans if task else read_scans
    scans = read(path, image_window=reading.image_window, series=reading.series)
    notes = []
    if skipped := getattr(scans, "skipped", 0):
        notes.append(f"Files that belong to no scan and were skipped: {skipped:,}.")
    if reading.masks is not None:
        if not (task and task_class(task).uses_masks):
            tasks = " or ".join(name for name in task_names() if task_class(name).uses_masks)
            raise BagwiseError(
                f"Only --task {tasks} uses masks. Name that task, or give no --masks."
            )
        from bagwise.io.masks import with_masks

        scans = with_masks(scans, reading.masks)
    return Data([scan.id for scan in scans], scans, notes)


def reading_for(reading: Reading | None, model: "BagClassifier") -> Reading:
    """Pictures show the window of the model's training pictures, unless the user names one."""
    reading = reading or Reading()
    window = reading.image_window or (model.task_.assumed_window() if model.task_ else None)
    masks = reading.masks and Path(reading.masks).absolute()
    return replace(reading, image_window=window, masks=masks)
