"""DATA of any kind, read in the one way that every command shares."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bagwise.errors import BagwiseError
from bagwise.io.features import FeatureBags, is_feature_data, read_bags
from bagwise.io.features.bags import SliceMap
from bagwise.io.identifiers import Identity
from bagwise.io.scan import Scan
from bagwise.tasks.registry import task_class, task_names, task_nouns
from bagwise.utils.files import PathLike
from bagwise.workflows.inputs.wording import use_nouns
from bagwise.workflows.options import Reading

if TYPE_CHECKING:
    from bagwise.models.base import BagClassifier


ScansOrBags = Sequence[Scan] | FeatureBags
"""What DATA holds: scans, the refused ones included, or feature bags."""


def read_data(
    path: PathLike,
    *,
    task: str | None = None,
    reading: Reading | None = None,
    features: Sequence[str] | None = None,
    id_column: str | None = None,
    set_aside: Sequence[str] = (),
) -> tuple[ScansOrBags, list[str]]:
    """Read any kind of DATA, and give notes on it for the user.

    Args:
        features: The features to take from feature bags, in this order.
        id_column, set_aside: As for `read_bags`.
    """
    reading = reading or Reading()
    if is_feature_data(path):
        bags = read_bags(path, id_column=id_column, set_aside=set_aside)
        use_nouns(task_nouns(None, of_tiles=bags.are_tiles))
        bags = bags.with_features(features, path)
        return bags, list(bags.notes)
    from bagwise.io.discovery.scans import Scans
    from bagwise.tasks.reading import read_scans

    read = task_class(task).read_scans if task else read_scans
    use_nouns(task_nouns(task))
    scans = read(path, image_window=reading.image_window, series=reading.series)
    notes = []
    if isinstance(scans, Scans) and scans.skipped:
        notes.append(f"Files that belong to no scan and were skipped: {scans.skipped:,}.")
    if reading.masks is not None:
        if not (task and task_class(task).uses_masks):
            tasks = " or ".join(name for name in task_names() if task_class(name).uses_masks)
            raise BagwiseError(
                f"Only --task {tasks} uses masks. Name that task, or give no --masks."
            )
        from bagwise.io.masks import with_masks

        scans = with_masks(scans, reading.masks)
    return scans, notes


def identities_of(bags: ScansOrBags) -> list[Identity]:
    """The names by which a sheet may know each bag."""
    if isinstance(bags, FeatureBags):
        return list(map(Identity.of_bag, bags.ids, bags.groups or repeat("")))
    return list(map(Identity.of, bags))


def unread(bags: ScansOrBags) -> Sequence[Any]:
    """Each scan or bag, in a form that reads nothing from disk until a model asks for it."""
    return bags.lazy if isinstance(bags, FeatureBags) else bags


def feature_names_of(bags: ScansOrBags) -> list[str] | None:
    """None for scans, and for arrays, whose columns have no names."""
    return bags.feature_names if isinstance(bags, FeatureBags) and bags.are_named else None


def slice_maps_of(bags: ScansOrBags) -> Sequence[SliceMap | None]:
    """For each bag that `embed` made of a scan, where its instances lie in that scan."""
    if isinstance(bags, FeatureBags) and bags.slices:
        return bags.slices
    return [None] * len(bags)


def reading_for(reading: Reading | None, model: "BagClassifier") -> Reading:
    """Pictures show the window of the model's training pictures, unless the user names one."""
    reading = reading or Reading()
    window = reading.image_window or (model.task_.assumed_window() if model.task_ else None)
    masks = reading.masks and Path(reading.masks).absolute()
    return replace(reading, image_window=window, masks=masks)


def assumed_window_notes(bags: ScansOrBags, reading: Reading | None) -> list[str]:
    """Pictures do not state their window, and a wrong one shifts every value."""
    from bagwise.io.pictures.scan import PictureScan

    if isinstance(bags, FeatureBags) or (reading and reading.image_window):
        return []
    windows = {scan.image_window for scan in bags if isinstance(scan, PictureScan)} - {None}
    return [
        f"The pictures were taken to show the window {window}, as the model's training pictures "
        "did. If they show another, name it with --image-window."
        for window in windows
    ]
