"""`bagwise check`: what is in an export, before any training."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bagwise.data.cache import digest
from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.features import FeatureBags
from bagwise.io.identifiers import Identity
from bagwise.io.link_table import LINK_TABLE, write_link_table
from bagwise.io.pictures.scan import PictureScan
from bagwise.io.scan import Scan
from bagwise.io.status import status_and_note
from bagwise.io.tables.writing import write_csv
from bagwise.reports.check import COLUMNS, CheckedScan, CheckSummary, write_check_report
from bagwise.reports.pictures import data_uri
from bagwise.stats.splits import count_patients
from bagwise.tasks.base import Task
from bagwise.tasks.registry import DEFAULT_TASK, task_class, task_named_by, task_nouns
from bagwise.utils.files import PathLike
from bagwise.utils.parallel import cluster, parallel_map
from bagwise.utils.text import some_of
from bagwise.workflows.destination import REPORT, Destination
from bagwise.workflows.inputs.data import ScansOrBags, identities_of, unread
from bagwise.workflows.inputs.patients import patient_notes, patients_of_all
from bagwise.workflows.inputs.sheets import read_labelled
from bagwise.workflows.inputs.wording import with_worded_errors
from bagwise.workflows.options import Columns, Reading
from bagwise.workflows.results.folder import RUN

if TYPE_CHECKING:
    from bagwise.io.labels.sheet import JoinedLabels

SCANS = "scans.csv"
_THUMBNAIL = 128
# Beyond this many scans, smaller thumbnails keep the page quick to open.
_MOST_AT_FULL_SIZE = 2000


class _Inspection(NamedTuple):
    """What the pixels of one bag showed. `untrainable` says why only `predict` can use it."""

    refusal: str | None = None
    repairs: tuple[str, ...] = ()
    warning: str | None = None
    digest: str | None = None
    thumbnail: str | None = None
    untrainable: str | None = None


@with_worded_errors
def check(
    data: PathLike,
    folder: PathLike,
    *,
    labels: PathLike | None = None,
    splits: PathLike | None = None,
    task: str | None = None,
    reading: Reading | None = None,
    columns: Columns | None = None,
    scheduler: str | None = None,
) -> CheckSummary:
    """Read every scan as training would, and write `scans.csv` and `report.html` in `folder`.

    Args:
        splits: As for `train`.
        task: By default `hemorrhage` if the label column names it, and otherwise `ct`.

    Example:
        >>> check("export", "checked", labels="labels.csv")
        CheckSummary(82 scans: 80 ok, 2 refused)
    """
    destination = Destination(
        folder, "check", [SCANS, REPORT, LINK_TABLE], inputs=[data, labels, splits]
    )
    bags, joined, notes = read_labelled(
        data, labels, task=task, reading=reading, columns=columns or Columns()
    )
    if isinstance(bags, FeatureBags):
        digests = parallel_map(digest, bags.lazy, "Checking bags")
        task, inspections = None, [_Inspection(digest=content) for content in digests]
    else:
        task = task or (task_named_by(joined.names) if joined else None)
        if joined and not task:
            notes.append("The label column names no task, so `train` will need --task.")
        task = task or DEFAULT_TASK
        inspections = _inspect_scans(bags, task, scheduler)
    identities = identities_of(bags)
    summary = _summary(bags, identities, joined, inspections, task, notes)
    if joined is not None:
        summary = _with_training_notes(summary, bags, joined, inspections, splits)
    nouns = task_nouns(task, of_tiles=summary.of_tiles)
    summary.notes[:] = [*map(nouns.worded, summary.notes), *destination.notes]
    # The rows of a `predict` run in this folder stay, since `evaluate` needs them.
    earlier = Path(folder, LINK_TABLE) if Path(folder, RUN).exists() else None
    with destination.staged() as stage:
        write_csv(stage / SCANS, COLUMNS, (scan.row for scan in summary.scans))
        write_link_table(stage / LINK_TABLE, identities, keeping=earlier)
        write_check_report(stage / REPORT, summary)
    return summary


def _inspect_scans(
    scans: Sequence[Scan], task_name: str, scheduler: str | None
) -> list[_Inspection]:
    kind = task_class(task_name)
    unfitted = kind(**kind.preview_settings)
    task = unfitted.fit([scan for scan in scans if not scan.refusal])
    size = _THUMBNAIL if len(scans) <= _MOST_AT_FULL_SIZE else _THUMBNAIL // 2
    inspect = partial(_inspect_in_cohort, task, unfitted, size)
    with cluster(scheduler):
        return list(parallel_map(inspect, scans, "Reading scans"))


def _inspect_in_cohort(task: Task, unfitted: Task, size: int, scan: Scan) -> _Inspection:
    """Pictures of an unknown window cannot be trained on beside CT in Hounsfield units, but a
    model that was trained on pictures predicts them. So they are no fault of the export."""
    in_cohort = _inspect(task, size, scan)
    if not (in_cohort.refusal and isinstance(scan, PictureScan)) or scan.refusal:
        return in_cohort
    alone = _inspect(unfitted.fit([scan]), size, scan)
    return in_cohort if alone.refusal else alone._replace(untrainable=in_cohort.refusal)


def _inspect(task: Task, size: int, scan: Scan) -> _Inspection:
    try:
        instances = task.preprocess(scan)
    except RefusedScanError as error:
        return _Inspection(refusal=str(error))
    middle = np.ascontiguousarray(instances.pictures[len(instances.pictures) // 2])
    thumbnail = data_uri(middle, largest=size)
    return _Inspection(
        None, instances.repairs, instances.warning, digest(instances.data), thumbnail
    )


def _summary(
    bags: ScansOrBags,
    identities: Sequence[Identity],
    labels: "JoinedLabels | None",
    inspections: Sequence[_Inspection],
    task: str | None,
    notes: Sequence[str],
) -> CheckSummary:
    ids, groups = [identity.id for identity in identities], patients_of_all(identities, labels)
    copies = _repeated(inspection.digest for inspection in inspections)
    remarks: dict[int, list[str]] = defaultdict(list)
    for same in copies:
        for bag in same:
            remarks[bag].append(f"Its content is the same as that of {ids[same[bag == same[0]]]}.")
    for bag, reason in labels.unlabelled.items() if labels else ():
        remarks[bag].append(f"Unlabelled, with {reason} in the sheet.")
    text = labels.as_text() if labels else {}
    scans = [
        _checked(ids[bag], content, inspections[bag], text.get(bag, ""), remarks.get(bag, []))
        for bag, content in enumerate(unread(bags))
    ]
    usable = [scan for scan in scans if scan.status != "refused" and scan.label]
    notes = [*notes, *(labels.notes if labels else []), *patient_notes(identities, groups)]
    if untrainable := [id_ for id_, one in zip(ids, inspections, strict=True) if one.untrainable]:
        notes.append(
            f"The CT window of these pictures is unknown: {some_of(untrainable)}. `predict` "
            "assumes the model's window. `train` leaves them out unless you give --image-window."
        )
    if groups is None and labels is not None:
        notes.append("No patients are known, so training will split by scan.")
    patients = [] if groups is None else _repeated(groups)
    unmatched = labels.unmatched_rows if labels else []
    return CheckSummary(
        scans=scans,
        task=task,
        label_names=labels.names if labels else (),
        classes=dict(Counter(scan.label for scan in usable).most_common()),
        patients=count_patients(groups),
        repeated_patients=[[scans[bag] for bag in same] for same in patients],
        duplicates=[[scans[bag] for bag in same] for same in copies],
        unmatched_rows=[(r.row, r.name or "(blank or not shown)", r.near) for r in unmatched],
        notes=notes,
        of_tiles=isinstance(bags, FeatureBags) and bags.are_tiles,
    )


def _with_training_notes(
    summary: CheckSummary,
    bags: ScansOrBags,
    labels: "JoinedLabels",
    inspections: Sequence[_Inspection],
    splits: PathLike | None,
) -> CheckSummary:
    """Take the steps that `train` takes with the labels, and add what it would say."""
    from bagwise.workflows.inputs import training_data
    from bagwise.workflows.inputs.held_out import with_split_file

    pairs = zip(summary.scans, inspections, strict=True)
    refused = {scan.id: why for scan, one in pairs if (why := one.refusal or one.untrainable)}
    digests = {bag: one.digest for bag, one in enumerate(inspections) if one.digest}
    notes, error = [], None
    try:
        usable = training_data.usable_labels(bags, labels, summary.task).without(refused)
        known, usable = len(usable.notes), with_split_file(usable, splits)
        # These notes stand even if the next step fails.
        notes = training_data.with_copies_noted(usable, digests).notes[known:]
        notes = training_data.training_labels(usable, digests, summary.task).notes[known:]
    except BagwiseError as cause:
        error = f"`train` would stop. {cause}"
    return dataclasses.replace(summary, notes=[*summary.notes, *notes], label_error=error)


def _repeated(keys: Iterable[object]) -> list[list[int]]:
    """The sets of bags that share a key."""
    bags = defaultdict(list)
    for bag, key in enumerate(keys):
        bags[key].append(bag)
    return [same for key, same in bags.items() if key is not None and len(same) > 1]


def _checked(
    id_: str, bag: Scan | np.ndarray, inspection: _Inspection, label: str, remarks: Sequence[str]
) -> CheckedScan:
    if not isinstance(bag, Scan):
        return CheckedScan(
            id=id_, status="ok", slices=len(bag), label=label, note=" ".join(remarks)
        )
    status, note = status_and_note(bag, inspection.refusal, inspection.repairs)
    if status != "refused":
        why = inspection.untrainable
        untrainable = why and f"Not for training beside the others. {why}"
        note = " ".join(filter(None, [inspection.warning, note, untrainable, *remarks]))
    return CheckedScan(
        id=id_,
        status=status,
        slices=len(bag.sources) or None,
        label=label,
        note=note,
        series=bag.series,
        thickness=bag.thickness and round(bag.thickness, 2),
        tilt=bag.tilt,
        thumbnail=inspection.thumbnail,
        incomplete=bag.incomplete,
        warning=inspection.warning,
    )
