"""The reader's answers. They are kept in two label sheets and nowhere else.

Each change is made to the sheets as they are on disk, under a lock. So it loses nothing that a
spreadsheet or a second `review` has saved meanwhile, and a kill leaves each sheet whole.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from filelock import FileLock

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Named
from bagwise.io.labels.matching import Matcher
from bagwise.io.labels.yes_no import truth_of
from bagwise.io.tables.table import read_table
from bagwise.io.tables.writing import unguard, write_csv
from bagwise.utils.files import file_stamp, writing_to
from bagwise.workflows.reviewing.question import Answer, Question

READINGS = "readings.csv"
LONGEST_COMMENT = 500

Row = dict[str, str]


@dataclass(frozen=True)
class ScanReading:
    """What a reader said about one scan.

    Attributes:
        answer: None if the scan is unread.
        marks: 1 for a slice that shows the finding and 0 for a clear one, by the slice's number.
    """

    answer: Answer | None = None
    comment: str = ""
    marks: Mapping[int, int] = field(default_factory=dict)


class _Sheet:
    """A CSV file's rows by scan. Columns and scans that are not ours are kept as they are."""

    def __init__(self, path: Path, required: Sequence[str], optional: Sequence[str]) -> None:
        self.path, self._required, self._header = path, required, [*required, *optional]
        self._stamp: object = None
        self.rows: dict[str, list[Row]] = {}

    def load(self, scans: Mapping[str, Named]) -> None:
        if (stamp := file_stamp(self.path)) == self._stamp:
            return
        rows: list[Row] = []
        if stamp and len(self.path.read_bytes().strip().splitlines()) > 1:
            table = read_table(self.path, expect=self._header, has_units=False)
            if missing := [name for name in self._required if name not in table.columns]:
                raise BagwiseError(
                    f"{self.path} has no column {missing[0]!r}, so it is not a sheet of readings "
                    "for these results. Name another file with --readings."
                )
            self._header = list(dict.fromkeys([*table.columns, *self._header]))
            rows = table.map(unguard).to_dict("records")
        ids = _scans_named({row["scan"] for row in rows}, scans)
        self._stamp, self.rows = stamp, {}
        for row in rows:
            self.rows.setdefault(ids.get(row["scan"], row["scan"]), []).append(row)

    def put(self, scan: str, rows: list[Row]) -> None:
        if rows == self.rows.get(scan, []):
            return
        by_scan = {id_: its for id_, its in (self.rows | {scan: rows}).items() if its}
        cells = (
            [row.get(name) for name in self._header] for its in by_scan.values() for row in its
        )
        write_csv(self.path, self._header, cells)
        self._stamp, self.rows = file_stamp(self.path), by_scan


def _scans_named(names: Collection[str], scans: Mapping[str, Named]) -> dict[str, str]:
    """The scans behind IDs that a spreadsheet has changed, as it turns `049` into `49`."""
    if not (unknown := [name for name in names if name not in scans]):
        return {}
    free = [scan for id_, scan in scans.items() if id_ not in names]
    matches = Matcher(free).match(unknown, "scan").scans if free else {}
    return {name: free[numbers[0]].id for name, numbers in matches.items() if len(numbers) == 1}


class Readings:
    """`path` is the sheet of scans. The sheet of slices lies beside it."""

    def __init__(self, path: Path, question: Question, *, blind: bool) -> None:
        if path.suffix.lower() != ".csv":
            raise BagwiseError(f"Readings are saved as CSV. Name a file that ends so, not {path}.")
        self.path, self.slices_path = path, path.with_name(f"{path.stem}-slices.csv")
        self._question, self._mode = question, "blind" if blind else "model shown"
        details = ["status", "mode", "read_at", "comment"]
        self._scans = _Sheet(path, ["scan", *question.columns], details)
        self._slices = _Sheet(self.slices_path, ["scan", "slice", question.heading], ["source"])
        self._lock = FileLock(path.with_name(f".{path.name}.lock"))

    @contextmanager
    def current(self, scans: Mapping[str, Named]) -> Iterator[None]:
        """All other methods are called within this."""
        with writing_to(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock:
                self._scans.load(scans)
                self._slices.load(scans)
                yield

    def answers(self) -> dict[str, Answer]:
        answers = {scan: self._answer(scan) for scan in self._scans.rows}
        return {scan: answer for scan, answer in answers.items() if answer is not None}

    def _answer(self, scan: str) -> Answer | None:
        rows = self._scans.rows.get(scan, [{}])
        try:
            answers = {self._question.answer_in(row) for row in rows}
        except BagwiseError as error:
            raise BagwiseError(f"{self.path}, scan {scan}: {error} Correct it.") from error
        if len(answers) > 1:
            raise BagwiseError(f"{self.path} has rows that disagree about {scan}. Keep one.")
        return answers.pop() or (() if rows[0].get("status") == "unsure" else None)

    def of(self, scan: str, sources: Sequence[str]) -> ScanReading:
        """A mark follows its source, in case the scan has gained or lost slices since."""
        places = {source: number for number, source in enumerate(sources)}
        marks = {}
        for row in self._slices.rows.get(scan, []):
            label = truth_of(row[self._question.heading])
            number = places.get(row.get("source", "")) if len(places) == len(sources) else None
            if number is None and row["slice"].isdecimal():
                number = int(row["slice"])
            if label is not None and number is not None:
                marks[number] = int(label)
        comment = self._scans.rows.get(scan, [{}])[0].get("comment", "")
        return ScanReading(self._answer(scan), comment, marks)

    def save(self, scan: str, reading: ScanReading, sources: Sequence[str]) -> ScanReading:
        """Put the reading on disk, with what follows from it, and return that."""
        earlier = self.of(scan, sources)
        reading = self._made_consistent(earlier, reading, len(sources))
        row = self._scans.rows.get(scan, [{}])[0] | {"scan": scan, "comment": reading.comment}
        if reading.answer != earlier.answer:
            is_read = reading.answer is not None
            row |= self._question.cells(reading.answer) | {
                "status": ("read" if reading.answer else "unsure") * is_read,
                "mode": self._mode * is_read,
                "read_at": datetime.now().astimezone().isoformat(timespec="seconds") * is_read,
            }
        names = dict(enumerate(sources))
        slices = [
            {"scan": scan, "slice": str(number), "source": names.get(number, "")}
            | {self._question.heading: str(label)}
            for number, label in sorted(reading.marks.items())
        ]
        steps = [(self._slices, slices)] * (reading.marks != earlier.marks)
        scan_step = (self._scans, [row] * any(cell for name, cell in row.items() if name != "scan"))
        # A kill between the two must not leave a negative scan's clear slices without its reading.
        steps.insert(0 if self._question.is_negative(reading.answer) else len(steps), scan_step)
        for sheet, rows in steps:
            sheet.put(scan, rows)
        return self.of(scan, sources)

    def _made_consistent(self, earlier: ScanReading, new: ScanReading, count: int) -> ScanReading:
        """A negative scan's slices are all clear, and a marked finding makes a scan positive."""
        question, answer = self._question, new.answer
        findings = {number: 1 for number, label in new.marks.items() if label}
        is_newly_marked = any(not earlier.marks.get(number) for number in findings)
        if is_newly_marked and question.is_binary and answer != ():
            answer = (question.choices[0].name,)
        if question.is_negative(answer):
            if findings:
                raise BagwiseError(
                    "A scan cannot be negative while a slice is marked with a finding. "
                    "Take the mark or the reading back first."
                )
            return replace(new, marks=dict.fromkeys(range(count), 0))
        marks = findings if question.is_negative(earlier.answer) else new.marks
        return replace(new, answer=answer, marks=marks)
