"""The work on one scan or a batch of bags. It writes nothing, so any machine can do it."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.identifiers import Identity
from bagwise.io.memory import within_memory
from bagwise.io.scan import Scan
from bagwise.io.status import verdict
from bagwise.models.base import BagClassifier
from bagwise.reports.views import view_files
from bagwise.workflows.answers import Answer
from bagwise.workflows.journal import Entry
from bagwise.workflows.scores import Scores


class Job(NamedTuple):
    """`key` names the result, and is part of the name of each of its files."""

    key: str
    identity: Identity
    bag: Scan | np.ndarray


class Outcome(NamedTuple):
    entries: Sequence[Entry]
    files: Mapping[str, bytes]


@dataclass(frozen=True, kw_only=True)
class Predictor:
    """`recipe` changes with the model, and with every option that changes a result."""

    model: BagClassifier
    recipe: str
    pictures: bool
    dicom: bool

    def job(self, identity: Identity, bag: Scan | np.ndarray) -> Job:
        key = hashlib.sha256(ascii([self.recipe, identity.id]).encode())
        if isinstance(bag, Scan):
            key.update(ascii([bag.fingerprint, bag.sources, bag.repairs, bag.notes]).encode())
        else:
            key.update(np.ascontiguousarray(bag).data)
        return Job(key.hexdigest()[:24], identity, bag)

    def __call__(self, jobs: Sequence[Job]) -> Outcome:
        """`jobs` is one scan, or any number of feature bags."""
        if isinstance(scan := jobs[0].bag, Scan):
            return self._scan(jobs[0], scan)
        entries = []
        for job, found in zip(jobs, self.model.explain_all(job.bag for job in jobs), strict=True):
            answer = Answer.of(job.identity.id, job.key, found, None)
            entries.append(Entry(answer, Scores.of(found), found.embedding))
        return Outcome(entries, {})

    def _scan(self, job: Job, scan: Scan) -> Outcome:
        try:
            with within_memory():
                found = self.model.explain(scan)
        except RefusedScanError as error:
            status, note = verdict(scan, str(error))
            refused = Answer(
                id=job.identity.id, key=job.key, status=status, verdict="refused", note=note
            )
            return Outcome([Entry(refused)], {})
        instances = found.instances
        assert instances is not None
        answer, scores = Answer.of(job.identity.id, job.key, found, scan), Scores.of(found)
        notes, files = [answer.note], dict[str, bytes]()
        if self.pictures or self.dicom:
            overlays = instances.overlays(found.scores, found.heatmaps)
        if self.pictures:
            stem = f"pictures/{job.key}"
            files |= view_files(stem, scan, instances, found.scores, overlays, answer.top_slices)
        if self.dicom:
            from bagwise.workflows.pacs import pacs_files

            try:
                files |= pacs_files(self.model, scan, answer, found, scores, overlays)
            except BagwiseError as error:
                notes.append(f"No DICOM objects: {error}.")
        note = " ".join(filter(None, notes))
        answer = dataclasses.replace(answer, note=note, exported=self.dicom, files=list(files))
        return Outcome([Entry(answer, scores, found.embedding)], files)
