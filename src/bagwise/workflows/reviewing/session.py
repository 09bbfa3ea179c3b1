"""All that the review page may learn and change. Blindness is enforced here, not in the page."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import natural_key
from bagwise.reports.prediction import by_urgency, review_page, review_rows
from bagwise.reports.results import ScanResult
from bagwise.stats.reading_order import informative_order
from bagwise.workflows.results.folder import Results
from bagwise.workflows.reviewing.folder import ResultsFolder
from bagwise.workflows.reviewing.question import Answer, Question
from bagwise.workflows.reviewing.readings import LONGEST_COMMENT, Readings
from bagwise.workflows.reviewing.sources import Sources

if TYPE_CHECKING:
    from bagwise.workflows.reviewing.labels import KnownLabels

ORDERS = {
    "urgency": "Most urgent first",
    "label-errors": "Likely label errors",
    "informative": "Most to learn from",
}
_BLIND_VIEW = ("pictures", "slices", "sources", "oriented", "colour", "count")


class Change(BaseModel):
    """A change to one scan's reading. What is left out stays, and None takes back."""

    model_config = ConfigDict(extra="forbid")

    scan: str
    answer: Answer | None = None
    comment: Annotated[str, Field(max_length=LONGEST_COMMENT)] = ""
    marks: dict[NonNegativeInt, Literal[0, 1] | None] = {}


class Session:
    """One reader at one results folder.

    Args:
        corrected: Where the known labels are written with the readings in their place, if at all.
    """

    def __init__(
        self,
        folder: ResultsFolder,
        sources: Sources,
        readings: Readings,
        question: Question,
        *,
        labels: "KnownLabels | None",
        corrected: Path | None,
        order: str,
        blind: bool,
    ) -> None:
        self._folder, self._sources, self._question = folder, sources, question
        self._readings, self._corrected = readings, corrected
        self._labels, self._order, self._blind = labels, order, blind
        self._listed: tuple[Results | None, str] = (None, "")

    def page(self) -> str:
        model = self._folder.results.model
        has_suspects = self._labels and self._labels.suspects
        names = [self._order, *(name for name in ORDERS if has_suspects or name != "label-errors")]
        return review_page(
            model,
            blind=self._blind,
            orders={} if self._blind else {name: ORDERS[name] for name in names},
            choices=self._question.choices,
            several=self._question.several,
            longest_comment=LONGEST_COMMENT,
        )

    def check_readings(self) -> None:
        """Raise now what would stop the first reading from being saved."""
        with self._readings.current(self._folder.results.scans):
            self._write_corrected(self._readings.answers())

    def _write_corrected(self, answers: Mapping[str, Answer]) -> None:
        if self._labels and self._corrected:
            self._labels.write_corrected(self._corrected, answers)

    def _answers(self) -> dict[str, Answer]:
        with self._readings.current(self._folder.results.scans):
            return self._readings.answers()

    def worklist(self, order: str, known: str) -> dict[str, Any]:
        """The rows and the answers, unless the page has this `version` of them already."""
        results = self._folder.results
        if results is not self._listed[0]:
            self._listed = results, secrets.token_hex(4)
        version = f"{self._listed[1]}-{order}"
        if version == known:
            return {"version": version}
        answers = self._answers()
        if self._blind:
            scans = [
                _withheld(results.scans[id_]) for id_ in sorted(results.scans, key=natural_key)
            ]
        else:
            scans = self._ordered(results, order or self._order, answers)
        labels = self._labels.text if self._labels and not self._blind else {}
        return {
            "version": version,
            "rows": review_rows(scans, results.model, labels, blind=self._blind),
            "answers": [pair for pair in answers.items() if pair[0] in results.scans],
        }

    def _ordered(
        self, results: Results, order: str, answers: Mapping[str, Answer]
    ) -> list[ScanResult]:
        """The scans to which the order does not apply follow the others, by urgency."""
        first: list[str] = []
        if order == "label-errors" and self._labels:
            first = [id_ for id_ in self._labels.suspects if id_ in results.scans]
        elif order == "informative":
            first = _informative(results, {*answers, *(self._labels.text if self._labels else ())})
        rest = (scan.id for scan in by_urgency(results.scans.values()))
        return [results.scans[id_] for id_ in dict.fromkeys([*first, *rest])]

    def scan(self, id_: str) -> dict[str, Any]:
        """The stored view, or the scores where there are no pictures, and the reading."""
        result = self._result(id_)
        view = self._folder.view(result)
        if view is None and (table := self._folder.slices(result)):
            view = {"slices": list(range(result.slices)), "top": result.top_slices}
            view |= table._asdict()
        if view is not None:
            view["count"] = result.slices
            view = {k: view[k] for k in _BLIND_VIEW if k in view} if self._blind else view
        sources = self._slice_sources(result)
        with self._readings.current(self._folder.results.scans):
            return {"view": view, "reading": vars(self._readings.of(id_, sources))}

    def source(self, id_: str) -> dict[str, Any]:
        """What `pixels` will give, or else a message that says why it will not."""
        result = self._result(id_)
        if not self._sources.are_slices:
            return {"message": ""}
        try:
            source = self._sources.open(result)
        except BagwiseError as error:
            stored = " These are the stored pictures." if self._folder.view(result) else ""
            return {"message": f"{error}{stored}"}
        if self._blind:
            # The note is withheld with the model's warnings, but this is a fact of the files.
            message = "Slices are missing from this scan." if source.scan.incomplete else ""
            return {"header": source.header(), "message": message}
        table = self._folder.slices(result)
        overlays = {
            "scores": table and table.scores,
            "box": source.box,
            "pictures": source.pictures,
        }
        return {"header": source.header() | overlays, "message": ""}

    def pixels(self, id_: str, number: int, *, indexed: bool = False) -> bytes:
        source = self._sources.open(self._result(id_))
        if not 0 <= number < len(source.volume.pixels):
            raise BagwiseError(f"The scan has no slice {number}.")
        return source.slice_bytes(number, indexed=indexed)

    def record(self, change: Change) -> dict[str, Any]:
        """Returns the scan's reading, once it is on disk."""
        sources = self._slice_sources(self._result(change.scan))
        if any(number >= len(sources) for number in change.marks):
            raise BagwiseError(f"The scan has no slice {max(change.marks)}.")
        with self._readings.current(self._folder.results.scans):
            reading = self._readings.of(change.scan, sources)
            if "answer" in change.model_fields_set:
                self._question.cells(change.answer)
                reading = replace(reading, answer=change.answer)
            if "comment" in change.model_fields_set:
                text = "".join(letter if letter.isprintable() else " " for letter in change.comment)
                reading = replace(reading, comment=" ".join(text.split()))
            marks = {n: y for n, y in {**reading.marks, **change.marks}.items() if y is not None}
            reading = self._readings.save(change.scan, replace(reading, marks=marks), sources)
            try:
                self._write_corrected(self._readings.answers())
            except BagwiseError as error:
                return vars(reading) | {"warning": f"The reading is saved. {error}"}
        return vars(reading)

    def _result(self, id_: str) -> ScanResult:
        if (result := self._folder.results.scans.get(id_)) is None:
            raise BagwiseError("That scan is not among these results.")
        return result

    def _slice_sources(self, result: ScanResult) -> list[str]:
        if table := self._folder.slices(result):
            return table.sources
        if result.slices or not self._sources.are_slices:
            return [""] * result.slices
        try:
            return list(self._sources.open(result).scan.sources)
        except BagwiseError:
            return []


def _withheld(scan: ScanResult) -> ScanResult:
    """A refusal tells nothing about the finding, and explains why there may be no image."""
    if scan.status == "refused":
        return ScanResult.refusal(scan.id, "refused", scan.note)
    return ScanResult(id=scan.id, key=str(scan.slices), status="ok", verdict="class")


def _informative(results: Results, labelled: set[str]) -> list[str]:
    """An indeterminate scan is uncertain through a fault of its own, which teaches nothing."""
    known = labelled | {scan.id for scan in results.scans.values() if scan.seen_in_training}
    scans = [
        scan
        for scan in results.scans.values()
        if scan.id not in known and scan.verdict not in ("refused", "indeterminate")
    ]
    uncertainty = np.array([scan.uncertainty or 0.0 for scan in scans])
    vectors = results.embeddings()
    if all(scan.id in vectors for scan in scans):
        embeddings = np.array([vectors[scan.id] for scan in scans])
        others = np.array([vector for id_, vector in vectors.items() if id_ in known])
        return [scans[place].id for place in informative_order(uncertainty, embeddings, others)]
    return [scans[place].id for place in informative_order(uncertainty)]
