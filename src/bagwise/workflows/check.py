"""`bagwise check`: what is in an export, before any training."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bagwise.data.cache import digest
from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.link_table import LINK_TABLE, write_link_table
from bagwise.io.memory import within_memory
from bagwise.io.pictures.scan import PictureScan
from bagwise.io.scan import Scan
from bagwise.io.status import status_and_note
from bagwise.io.tables.writing import write_csv
from bagwise.reports.check import CheckedScan, Findings, write_check_report
from bagwise.reports.pictures import data_uri
from bagwise.tasks.base import Task
from bagwise.tasks.registry import DEFAULT_TASK, task_class, task_named_by
from bagwise.utils.files import PathLike
from bagwise.utils.parallel import cluster, parallel_map
from bagwise.utils.text import some_of
from bagwise.workflows.cohort import cohort_of
from bagwise.workflows.destination import REPORT, Destination
from bagwise.workflows.inputs.data import Data
from bagwise.workflows.inputs.patients import patient_groups, patient_notes
from bagwise.workflows.inputs.sheets import read_labelled
from bagwise.workflows.options import Columns, Reading
from bagwise.workflows.results.folder import RUN

if TYPE_CHECKING:
    from bagwise.io.labels.sheet import JoinedLabels

SCANS = "scans.csv"
_COLUMNS = ("scan", "status", "slices", "series", "label", "note", "thickness", "tilt")
_THUMBNAIL = 128
# Beyond this many scans, smaller thumbnails keep the page quick to open.
_MOST_AT_FULL_SIZE = 2000


class _Look(NamedTuple):
    """What the pixels of one bag showed. `untrainable` says why only `predict` can use it."""

    refusal: str | None = None
    repairs: tuple[str, ...] = ()
    warning: str | None = None
    digest: str | None = None
    thumbnail: str | None = None
    untrainable: str | None = None


@dataclass(frozen=True)
class _Remarks:
    """Each bag's label as text, and what is to be said about its label and its copies."""

    labels: dict[int, str]
    unlabelled: dict[int, str]
    copy_of: dict[int, str]

    def about(self, bag: int) -> list[str]:
        remarks = []
        if bag in self.copy_of:
            remarks.append(f"Its content is the same as that of {self.copy_of[bag]}.")
        if bag in self.unlabelled:
            remarks.append(f"Unlabelled, with {self.unlabelled[bag]} in the sheet.")
        return remarks


def check(
    data: PathLike,
    folder: PathLike,
    *,
    labels: PathLike | None = None,
    task: str | None = None,
    reading: Reading | None = None,
    columns: Columns | None = None,
    scheduler: str | None = None,
) -> Findings:
    """Read every scan as training would, and write `scans.csv` and `report.html` in `folder`.

    Args:
        task: By default `hemorrhage` if the label column names it, and otherwise `ct`.
    """
    destination = Destination(folder, "check", [SCANS, REPORT, LINK_TABLE], inputs=[data, labels])
    source, joined = read_labelled(
        data, labels, task=task, reading=reading, columns=columns or Columns()
    )
    if source.are_scans:
        task = task or (task_named_by(joined.names) if joined else None)
        if joined and not task:
            source.notes.append("The label column names no task, so `train` will need --task.")
        task = task or DEFAULT_TASK
        looks = _look_at_scans(source.bags, task, scheduler)
    else:
        task, looks = None, [_Look(digest=digest(bag)) for bag in source.bags]
    findings = _findings(source, joined, looks, task)
    if joined is not None:
        findings = _with_training_verdict(findings, source, joined, looks, labels or data)
    findings.notes.extend(destination.notes)
    rows = (
        (s.id, s.status, s.slices, s.series, s.label, s.note, s.thickness, s.tilt)
        for s in findings.scans
    )
    # The rows of a `predict` run in this folder stay, since `evaluate` needs them.
    earlier = Path(folder, LINK_TABLE) if Path(folder, RUN).exists() else None
    with destination.staged() as stage:
        write_csv(stage / SCANS, _COLUMNS, rows)
        write_link_table(stage / LINK_TABLE, source.identities, keeping=earlier)
        write_check_report(stage / REPORT, findings)
    return findings


def _look_at_scans(scans: Sequence[Scan], task_name: str, scheduler: str | None) -> list[_Look]:
    kind = task_class(task_name)
    unsettled = kind(**kind.preview_settings)
    task = unsettled.fit([scan for scan in scans if not scan.refusal])
    size = _THUMBNAIL if len(scans) <= _MOST_AT_FULL_SIZE else _THUMBNAIL // 2
    with cluster(scheduler):
        return list(
            parallel_map(partial(_look_in_cohort, task, unsettled, size), scans, "Reading scans")
        )


def _look_in_cohort(task: Task, unsettled: Task, size: int, scan: Scan) -> _Look:
    """Pictures of an unknown window cannot be trained on beside CT in Hounsfield units, but a
    model that was trained on pictures predicts them. So they are no fault of the export."""
    look = _look(task, size, scan)
    if not (look.refusal and isinstance(scan, PictureScan)) or scan.refusal:
        return look
    alone = _look(unsettled.fit([scan]), size, scan)
    return look if alone.refusal else alone._replace(untrainable=look.refusal)


def _look(task: Task, size: int, scan: Scan) -> _Look:
    if reason := scan.refusal or task.rejection_reason(scan):
        return _Look(refusal=reason)
    try:
        with within_memory():
            instances = task.transform(scan)
    except RefusedScanError as error:
        return _Look(refusal=str(error))
    thumbnail = data_uri(
        np.ascontiguousarray(instances.pictures[len(instances.pictures) // 2]), largest=size
    )
    return _Look(None, instances.repairs, instances.warning, digest(instances.data), thumbnail)


def _findings(
    data: Data, labels: "JoinedLabels | None", looks: Sequence[_Look], task: str | None
) -> Findings:
    listed = np.full(len(data.ids), None)
    if labels is not None and labels.groups is not None:
        listed[labels.bags] = labels.groups
    groups = patient_groups(data.identities, listed)
    patients = _repeated([None] * len(listed) if groups is None else groups)
    copies = _repeated(look.digest for look in looks)
    remarks = _Remarks(
        labels=labels.as_text() if labels else {},
        unlabelled=labels.unlabelled if labels else {},
        copy_of={bag: data.ids[same[bag == same[0]]] for same in copies for bag in same},
    )
    scans = [_checked(data, bag, look, remarks) for bag, look in enumerate(looks)]
    usable = [scan for scan in scans if scan.status != "refused" and scan.label]
    notes = [
        *data.notes,
        *(labels.notes if labels else []),
        *patient_notes(data.identities, groups),
    ]
    if untrainable := [
        name for name, look in zip(data.ids, looks, strict=True) if look.untrainable
    ]:
        notes.append(
            f"The CT window of these pictures is unknown: {some_of(untrainable)}. `predict` "
            "assumes the model's window. `train` leaves them out unless you give --image-window."
        )
    if groups is None and labels is not None:
        notes.append("No patients are known, so training will split by scan.")
    return Findings(
        scans=scans,
        task=task,
        label_names=labels.names if labels else (),
        classes=dict(Counter(scan.label for scan in usable).most_common()),
        patients=None if groups is None else len(scans) - sum(len(p) - 1 for p in patients),
        repeated_patients=[[scans[bag] for bag in bags] for bags in patients],
        duplicates=[[scans[bag] for bag in bags] for bags in copies],
        unmatched_rows=[
            (r.row, r.name or "(blank or not shown)", r.near) for r in labels.unmatched_rows
        ]
        if labels
        else [],
        notes=notes,
    )


def _with_training_verdict(
    findings: Findings, data: Data, labels: "JoinedLabels", looks: Sequence[_Look], sheet: PathLike
) -> Findings:
    """Take the steps that `train` takes with the labels, and add what it would say."""
    by_id = dict(zip(data.ids, looks, strict=True))
    refused = {
        name: why for name, look in by_id.items() if (why := look.refusal or look.untrainable)
    }
    digests = {name: look.digest for name, look in by_id.items() if look.digest}
    notes, error = [], None
    try:
        cohort = cohort_of(data, labels, sheet, findings.task)
        known = set(cohort.notes)
        cohort = cohort.without(refused).with_digests(digests)
        notes = [note for note in cohort.notes if note not in known]
        notes = [note for note in cohort.for_training().notes if note not in known]
    except BagwiseError as cause:
        error = f"`train` would stop. {cause}"
    return dataclasses.replace(findings, notes=[*findings.notes, *notes], label_error=error)


def _repeated(keys: Iterable[object]) -> list[list[int]]:
    """The sets of bags that share a key."""
    bags = defaultdict(list)
    for bag, key in enumerate(keys):
        bags[key].append(bag)
    return [same for key, same in bags.items() if key is not None and len(same) > 1]


def _checked(data: Data, bag: int, look: _Look, remarks: _Remarks) -> CheckedScan:
    scan, label = data.bags[bag], remarks.labels.get(bag, "")
    if not isinstance(scan, Scan):
        note = " ".join(remarks.about(bag))
        return CheckedScan(id=data.ids[bag], status="ok", slices=len(scan), label=label, note=note)
    status, note = status_and_note(scan, look.refusal, look.repairs)
    warning = look.warning and f"Unfamiliar: {look.warning}."
    untrainable = look.untrainable and f"Not for training beside the others. {look.untrainable}"
    more = [] if status == "refused" else [warning, untrainable, *remarks.about(bag)]
    return CheckedScan(
        id=scan.id,
        status=status,
        slices=len(scan.sources) or None,
        label=label,
        note=" ".join(filter(None, [note, *more])),
        series=scan.series,
        thickness=scan.thickness and round(scan.thickness, 2),
        tilt=scan.tilt,
        thumbnail=look.thumbnail,
        incomplete=scan.incomplete,
    )
