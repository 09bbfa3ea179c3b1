"""What becomes of a quiet study: a first result, one that replaces the last, or none."""

import logging
import math
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bagwise.errors import BagwiseError
from bagwise.io.dicom.scan import DicomScan
from bagwise.io.identifiers import Identifiers
from bagwise.reports.results import ScanResult
from bagwise.utils.text import counted
from bagwise.workflows.listening.outbox import Outbox
from bagwise.workflows.listening.spool import BROKEN, STOPPED, Spool, Turn
from bagwise.workflows.listening.state import Basis, State
from bagwise.workflows.results.growing import GrowingResults
from bagwise.workflows.results.pacs import rejection_files
from bagwise.workflows.results.predictor import Predictor, Scored

_SEND_AGAIN = "Send the whole study again."
_DELETED = "Its earlier images had been deleted when these came."
_UNFINISHED = {
    BROKEN: "Its transfer broke off, or an image was refused, so slices may be missing.",
    STOPPED: "The listener stopped during its transfer, so slices may be missing.",
}
_LEFT_OUT = "Images came after the earlier ones had been deleted, and are not part of this result."
_SEVERAL = (
    "Its images belong to several scans that share one StudyInstanceUID and PatientID. "
    "Give each scan UIDs of its own."
)
_URGENCY = {"refused": 0, "negative": 1, "class": 1, "indeterminate": 2, "positive": 3}
_UID = re.compile(r"(?=.{3,64}$)[0-9]+(\.[0-9]+)+")
_SHORTEST_NUMBER = 5
# Another number of threads, as after a restart, changes a probability's last digits.
_SAME_PROBABILITY = 1e-5
_ATTEMPTS_WITHOUT_PAUSE, _FIRST_PAUSE = 4, 15
_SECONDS_AFTER_FAILURE = 5

_log = logging.getLogger(__name__)


class Scorer:
    """A result is saved in three steps: its basis as the next one, the result, and its basis as
    the current one. After a kill, the result's key tells whether the second step was done."""

    def __init__(
        self,
        predictor: Predictor,
        series: Mapping[str, str],
        results: GrowingResults,
        state: State,
        spool: Spool,
        outbox: Outbox,
    ) -> None:
        self._predictor, self._series, self._results = predictor, series, results
        self._state, self._spool, self._outbox = state, spool, outbox
        self._last_failure = ""
        query = "SELECT number, attempts FROM studies WHERE attempts >= ?"
        for study, attempts in state.run(query, _ATTEMPTS_WITHOUT_PAUSE):
            # A study that exhausts the memory must not keep all others from being scored.
            seconds = _FIRST_PAUSE * 4 ** min(attempts - _ATTEMPTS_WITHOUT_PAUSE, 6)
            spool.postpone(study, seconds)
            message = "Study %d: the listener died %d times while scoring it. Next try in %d s."
            _log.warning(message, study, attempts, seconds)

    def take(self, turn: Turn) -> None:
        """Settle the study. If its result cannot be saved, it gets another turn soon."""
        study, failure = turn.study, ""
        try:
            self._state.run("UPDATE studies SET attempts = attempts + 1 WHERE number = ?", study)
            try:
                self._confirm_result(study)
                self._spool.settle(turn, whole=self._update_result(turn))
            finally:
                self._state.run("UPDATE studies SET attempts = 0 WHERE number = ?", study)
        except (BagwiseError, OSError) as error:
            self._spool.postpone(study, _SECONDS_AFTER_FAILURE)
            # Each try has files of other names, so the cause tells whether the failure is new.
            cause = error.__cause__ or error
            if (failure := getattr(cause, "strerror", None) or str(cause)) != self._last_failure:
                _log.error("Study %d: its result waits, and is tried again. %s", study, error)
        self._last_failure = failure
        self._outbox.wake()

    def _update_result(self, turn: Turn) -> str:
        """Give the series that is known to be whole afterwards, if there is one."""
        study, started = turn.study, time.monotonic()
        query = "SELECT folder, scan, basis FROM studies WHERE number = ?"
        ((name, scan_id, basis_text),) = self._state.run(query, study)
        folder, earlier = self._spool.images / name, self._results.scans.get(scan_id)
        basis = Basis.parse(basis_text) if earlier else None
        present = {path.relative_to(folder).as_posix() for path in folder.glob("*/*.dcm")}
        known = set(basis.images if basis else ())
        fresh, depleted = present - known, _series_in(known - present)
        lacks_basis = basis is not None and basis.series in depleted
        was_whole = basis.series if basis and not basis.partial else ""
        if not present or (lacks_basis and not fresh):
            _log.info("Study %d: nothing new came, so nothing changes.", study)
            return was_whole

        scan = self._read(folder)
        series = Path(scan.locations[0].file.path).parent.name if scan.locations else ""
        doubt = _DELETED if lacks_basis or series in depleted else None
        if series != was_whole or series in _series_in(fresh):
            doubt = doubt or self._transfer_doubt(study, series)
        if doubt:
            scan = replace(scan, incomplete=True, repairs=(*scan.repairs, f"{doubt} {_SEND_AGAIN}"))
        scan = replace(scan, id=scan_id or self._name(study, scan.identifiers))
        result, prediction, files = self._score(study, scan)
        if not self._spool.is_still_quiet(turn):
            return ""

        if earlier and basis:
            if lacks_basis and not _says_more(result, earlier, series == basis.series):
                remark = f"{_LEFT_OUT} {_SEND_AGAIN}"
                if remark not in earlier.note:
                    self._results.annotate(earlier.id, f"{earlier.note} {remark}".strip())
                _log.warning("Study %d: its result stays. %s", study, remark)
                return was_whole
            is_same = _agree(result, earlier) and basis.partial == bool(doubt)
            if not fresh and (is_same or result.status == "refused"):
                _log.info("Study %d: nothing new came, so nothing changes.", study)
                return was_whole
            note = f"{result.note} It replaces an earlier result ({_summary(earlier)})."
            result = replace(result, note=note.strip())
        next_basis = Basis(
            key=result.key,
            version=basis.version + 1 if basis else 1,
            images=sorted(known | present),
            series="" if result.status == "refused" else series,
            partial=bool(doubt),
            files=list(files),
        )
        statement = "UPDATE studies SET next_basis = ? WHERE number = ?"
        self._state.run(statement, next_basis.text(), study)
        self._results.add(result, prediction, files)
        self._confirm_result(study)
        _log.info(
            "Study %d: result %d for scan %s, from %s in %.1f s: %s.%s",
            *(study, next_basis.version, result.id, counted(len(present), "image")),
            *(time.monotonic() - started, _summary(result)),
            f" It replaces result {basis.version}." if basis else "",
        )
        return "" if doubt else series

    def _read(self, folder: Path) -> DicomScan:
        """The study as `predict` reads it. Its fingerprint gives its result a key of its own."""
        identifiers, fingerprint = Identifiers(), secrets.token_hex(12)
        task = self._predictor.model.task_
        assert task is not None
        try:
            read = task.read_scans(folder, image_window=None, series=self._series)
            scans = [scan for scan in read if isinstance(scan, DicomScan)]
        except Exception:  # Whatever a study makes the reader raise, it costs only that study.
            scans = []
        if scans:
            # The spool's folders mean nothing to a sheet.
            identifiers = replace(scans[0].identifiers, folders=(), parents=(), personal=())
        if len(scans) == 1:
            return replace(scans[0], identifiers=identifiers, fingerprint=fingerprint)
        refusal = _SEVERAL if scans else f"Its images cannot be read. {_SEND_AGAIN}"
        return DicomScan(id="", fingerprint=fingerprint, identifiers=identifiers, refusal=refusal)

    def _transfer_doubt(self, study: int, series: str) -> str | None:
        cause, task = self._spool.why_unfinished(study, series), self._predictor.model.task_
        # A stop may have come after the last image, and then the sender never comes back.
        if cause == STOPPED and task and task.checks_coverage:
            return None
        return _UNFINISHED[cause] if cause else None

    def _name(self, study: int, identifiers: Identifiers) -> str:
        """The StudyInstanceUID, unless it is invalid, taken, or shows who the patient is."""
        uid, numbers = identifiers.study_uid, (identifiers.patient_id, identifiers.accession)
        is_telling = any(len(number) >= _SHORTEST_NUMBER and number in uid for number in numbers)
        query = "SELECT 1 FROM studies WHERE scan = ?"
        is_taken = uid in self._results.scans or self._state.run(query, uid)
        is_usable = _UID.fullmatch(uid) and not (is_telling or is_taken)
        name = uid if is_usable else f"scan-{secrets.token_hex(6)}"
        self._state.run("UPDATE studies SET scan = ? WHERE number = ?", name, study)
        return name

    def _score(self, study: int, scan: DicomScan) -> Scored:
        replaces = self._outbox.last_offered(study) if self._predictor.dicom else []
        try:
            result, prediction, files = self._predictor.score(scan, replaces=replaces)
        except Exception as error:  # Its message is left out, since that may name the patient.
            refusal = f"Scoring it failed with a {type(error).__name__}. {_SEND_AGAIN}"
            result, prediction, files = self._predictor.score(replace(scan, refusal=refusal))
        files |= rejection_files(self._predictor.info, result, replaces)
        return replace(result, files=list(files)), prediction, files

    def _confirm_result(self, study: int) -> None:
        """Make the next basis the current one if its result was saved, and drop it if not."""
        query = "SELECT scan, next_basis FROM studies WHERE number = ?"
        ((scan_id, text),) = self._state.run(query, study)
        if (basis := Basis.parse(text)) is None:
            return
        result = self._results.scans.get(scan_id)
        with self._state.transaction() as database:
            if result and result.key == basis.key:
                database.execute("UPDATE studies SET basis = ? WHERE number = ?", [text, study])
                self._outbox.add(database, study, basis)
            else:
                self._results.discard_files(basis.files)
            database.execute("UPDATE studies SET next_basis = NULL WHERE number = ?", [study])


def _series_in(images: set[str]) -> set[str]:
    return {image.partition("/")[0] for image in images}


def _says_more(late: ScanResult, earlier: ScanResult, is_same_series: bool) -> bool:
    """Whether late images alone give a reason to replace the result of the deleted ones.

    They can show a finding, or that the series which was called negative had not been whole.
    """
    matters = is_same_series or late.verdict == "positive"
    return matters and _URGENCY[late.verdict] > _URGENCY[earlier.verdict]


def _agree(first: ScanResult, second: ScanResult) -> bool:
    numbers = ([result.probability or 0, *result.probabilities] for result in (first, second))
    return (first.verdict, first.prediction) == (second.verdict, second.prediction) and all(
        math.isclose(a, b, abs_tol=_SAME_PROBABILITY) for a, b in zip(*numbers, strict=True)
    )


def _summary(result: ScanResult) -> str:
    if result.probability is None:
        return result.verdict
    return f"{result.result}, probability {result.probability:.3f}"
