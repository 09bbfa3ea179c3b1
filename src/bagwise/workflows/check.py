"""`bagwise check`: what is in an export, before any training."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bagwise.data.cache import digest
from bagwise.errors import RefusedScanError
from bagwise.io.link_table import LINK_TABLE, write_link_table
from bagwise.io.memory import within_memory
from bagwise.io.scan import Scan
from bagwise.io.status import verdict
from bagwise.io.tables.writing import write_csv
from bagwise.reports.check import CheckedScan, Findings, write_check_report
from bagwise.reports.pictures import data_uri
from bagwise.tasks.base import Task
from bagwise.tasks.registry import task_class
from bagwise.utils.files import PathLike
from bagwise.utils.parallel import cluster, parallel_map
from bagwise.workflows.data import Data
from bagwise.workflows.destination import REPORT, Destination
from bagwise.workflows.options import Columns, Reading
from bagwise.workflows.patients import patient_groups, patient_notes
from bagwise.workflows.results import RUN
from bagwise.workflows.sheets import read_labelled, task_named_by

if TYPE_CHECKING:
    from bagwise.io.labels.sheet import Labels

SCANS = "scans.csv"
_COLUMNS = ("scan", "status", "slices", "series", "label", "note", "thickness", "tilt")
_THUMBNAIL = 128
# Beyond this many scans, smaller thumbnails keep the page quick to open.
_MOST_AT_FULL_SIZE = 2000


class _Look(NamedTuple):
    """What the pixels of one bag showed."""

    refusal: str | None = None
    repairs: tuple[str, ...] = ()
    doubt: str | None = None
    digest: str | None = None
    thumbnail: str | None = None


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
    found, joined = read_labelled(
        data, labels, task=task, reading=reading, columns=columns or Columns()
    )
    if found.are_scans:
        task = task or task_named_by(joined.names if joined else ()) or "ct"
        looks = _look_at_scans(found.bags, task, scheduler)
    else:
        task, looks = None, [_Look(digest=digest(bag)) for bag in found.bags]
    findings = _findings(found, joined, looks, task)
    findings.notes.extend(destination.notes)
    rows = (
        (s.id, s.status, s.slices, s.series, s.label, s.note, s.thickness, s.tilt)
        for s in findings.scans
    )
    # The rows of a `predict` run in this folder stay, since `evaluate` needs them.
    earlier = Path(folder, LINK_TABLE) if Path(folder, RUN).exists() else None
    with destination.staged() as stage:
        write_csv(stage / SCANS, _COLUMNS, rows)
        write_link_table(stage / LINK_TABLE, found.identities, keeping=earlier)
        write_check_report(stage / REPORT, findings)
    return findings


def _look_at_scans(scans: Sequence[Scan], task_name: str, scheduler: str | None) -> list[_Look]:
    kind = task_class(task_name)
    # Whether a scan is usable does not depend on the size of its slices, and small ones are quick.
    settings = {"image_size": _THUMBNAIL} if task_name in ("ct", "hemorrhage") else {}
    task = kind(**settings).adapted_to([scan for scan in scans if not scan.refusal])
    size = _THUMBNAIL if len(scans) <= _MOST_AT_FULL_SIZE else _THUMBNAIL // 2
    with cluster(scheduler):
        return list(parallel_map(partial(_look, task, size), scans, "Reading scans"))


def _look(task: Task, size: int, scan: Scan) -> _Look:
    if reason := scan.refusal or task.objection(scan):
        return _Look(refusal=reason)
    try:
        with within_memory():
            cut = task.cut(scan)
    except RefusedScanError as error:
        return _Look(refusal=str(error))
    thumbnail = data_uri(np.ascontiguousarray(cut.pictures[len(cut.pictures) // 2]), largest=size)
    return _Look(None, cut.repairs, cut.doubt, digest(cut.data), thumbnail)


def _findings(
    data: Data, labels: "Labels | None", looks: Sequence[_Look], task: str | None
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
        stray_rows=[(r.row, r.name or "(blank or not shown)", r.near) for r in labels.stray_rows]
        if labels
        else [],
        notes=notes,
    )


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
    status, note = verdict(scan, look.refusal, look.repairs)
    doubt = look.doubt and f"Unfamiliar: {look.doubt}."
    more = [] if status == "refused" else [doubt, *remarks.about(bag)]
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
