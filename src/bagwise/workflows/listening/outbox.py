"""The DICOM objects that the destination has yet to get. They are sent as they lie on disk, so a
repeat has the same UIDs."""

import logging
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.errors import InvalidDicomError

from bagwise.errors import BagwiseError
from bagwise.io.network.sender import Sender
from bagwise.utils.text import counted
from bagwise.workflows.listening.state import Basis, State

LONGEST_WAIT_IN_OUTAGE = 10
LONGEST_WAIT_AFTER_REFUSAL = 3600

_OBJECTS_PER_ASSOCIATION = 100
_SECONDS_TO_CLOSE = 5
# A result that has not left waits while more images of its study do, since they may outdate it.
_DUE = """
SELECT name, study, version, refusals FROM objects JOIN studies ON study = number
WHERE due <= ? AND (offered OR NOT pending) ORDER BY due, objects.rowid LIMIT ?
"""

_log = logging.getLogger(__name__)


class Outbox:
    """Without a `sender`, objects are only recorded, and those of earlier runs go on waiting."""

    def __init__(self, folder: Path, state: State, sender: Sender | None) -> None:
        self._folder, self._state, self._sender = folder, state, sender
        self._news, self._is_stopping = threading.Event(), False

    @property
    def waiting(self) -> int:
        return int(self._state.run("SELECT count(*) FROM objects WHERE due IS NOT NULL")[0][0])

    def add(self, database: sqlite3.Connection, study: int, basis: Basis) -> None:
        """Record a result's objects. An earlier result that never left now never will."""
        database.execute("DELETE FROM objects WHERE study = ? AND NOT offered", [study])
        names = [name for name in basis.files if name.endswith(".dcm")]
        # What is not sent from here may be passed on by hand at any time.
        offered, due = (False, time.time()) if self._sender else (True, None)
        database.executemany(
            "INSERT INTO objects (name, study, version, offered, due) VALUES (?, ?, ?, ?, ?)",
            [(name, study, basis.version, offered, due) for name in names],
        )

    def wake(self) -> None:
        self._news.set()

    def last_offered(self, study: int) -> list[Dataset]:
        """The headers of the study's latest result that a PACS may hold."""
        latest = "SELECT max(version) FROM objects WHERE study = ? AND offered"
        query = f"SELECT name FROM objects WHERE study = ? AND version = ({latest}) ORDER BY rowid"
        headers = (self._read(name) for (name,) in self._state.run(query, study, study))
        return [header for header in headers if header]

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Send in another thread during the block."""
        if self._sender is None:
            yield
            return
        thread = threading.Thread(target=self._keep_sending, args=[self._sender], daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._is_stopping = True
            self.wake()
            thread.join(_SECONDS_TO_CLOSE)

    def _keep_sending(self, sender: Sender) -> None:
        failures, retry_at, last_cause = 0, 0.0, ""
        while not self._is_stopping:
            self._news.clear()
            try:
                if time.monotonic() >= retry_at and self._send_due(sender):
                    if failures:
                        _log.info("%s answers again.", sender.destination)
                    failures, last_cause = 0, ""
                    continue
            except Exception as error:  # Nothing may end the retries.
                is_known = isinstance(error, OSError | BagwiseError)
                cause = str(error).rstrip(".") if is_known else type(error).__name__
                if cause != last_cause:
                    message = "Cannot send to %s: %s. The results wait, and are tried again."
                    _log.warning(message, sender.destination, cause)
                retry_at = time.monotonic() + min(2 ** min(failures, 9), LONGEST_WAIT_IN_OUTAGE)
                failures, last_cause = failures + 1, cause
            self._news.wait(0.5)

    def _send_due(self, sender: Sender) -> bool:
        """False if nothing was due."""
        if not self._state.run(_DUE, time.time(), 1):
            return False
        sent = Counter[tuple[int, int]]()
        try:
            with sender.associated() as send:
                for _ in range(_OBJECTS_PER_ASSOCIATION):
                    if self._is_stopping or not (row := self._offer_next()):
                        break
                    name, study, version, refusals = row
                    dataset = self._read(name)
                    try:
                        refusal = send(dataset) if dataset else "its file is missing or damaged"
                    except ConnectionError:
                        # An object that makes the destination hang up must not block the others.
                        self._set_due(name, time.time(), refusals)
                        raise
                    if refusal is None:
                        self._set_due(name, None, refusals)
                        sent[study, version] += 1
                        continue
                    wait = min(2 ** min(refusals, 20), LONGEST_WAIT_AFTER_REFUSAL)
                    self._set_due(name, time.time() + wait, refusals + 1)
                    message = "Study %d: an object is not stored at %s: %s. Next try in %d s."
                    _log.warning(message, study, sender.destination, refusal, wait)
        finally:
            for (study, version), count in sent.items():
                objects = counted(count, "object")
                _log.info("Study %d: sent %s of result %d.", study, objects, version)
        return True

    def _offer_next(self) -> sqlite3.Row | None:
        with self._state.transaction() as database:
            if row := database.execute(_DUE, [time.time(), 1]).fetchone():
                database.execute(
                    "UPDATE objects SET offered = 1 WHERE study = ? AND NOT offered", [row["study"]]
                )
        return row

    def _set_due(self, name: str, due: float | None, refusals: int) -> None:
        statement = "UPDATE objects SET due = ?, refusals = ? WHERE name = ?"
        self._state.run(statement, due, refusals, name)

    def _read(self, name: str) -> Dataset | None:
        try:
            return dcmread(self._folder / name)
        except (OSError, InvalidDicomError):
            return None
