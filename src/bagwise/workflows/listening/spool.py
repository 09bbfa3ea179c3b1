"""The received images on disk, and which of their studies have gone quiet."""

import logging
import os
import secrets
import shutil
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bagwise.errors import BagwiseError
from bagwise.io.network.receiver import OUT_OF_RESOURCES, RefusedObjectError
from bagwise.utils.files import writing_to
from bagwise.utils.text import counted
from bagwise.workflows.listening.filing import Place, place_of
from bagwise.workflows.listening.state import IMAGES, SPOOL, State

RESERVED_BYTES = 100_000_000
"""Left free on the disk, so that the studies which were accepted can still get their results."""

# Why a series may lack images: it is being sent, the listener stopped then, or the sending failed.
OPEN, STOPPED, BROKEN = "open", "stopped", "broken"

_log = logging.getLogger(__name__)


class Turn(NamedTuple):
    """A quiet study. `arrival` tells later whether it has stayed quiet."""

    study: int
    arrival: float


class Spool:
    """A study is pending, on disk, from before its first new image until it has been settled."""

    def __init__(self, folder: Path, state: State, *, quiet_seconds: float, max_bytes: int) -> None:
        self.images, self._scratch = folder / SPOOL / IMAGES, folder / SPOOL / "scratch"
        self._state, self._quiet_seconds, self.max_bytes = state, quiet_seconds, max_bytes
        shutil.rmtree(self._scratch, ignore_errors=True)
        with writing_to(self.images):
            for place in (self.images, self._scratch):
                place.mkdir(mode=0o700, exist_ok=True)
            for place in (self.images.parent, folder):
                _sync(place)
        self.bytes = _size_of(self.images)
        state.run("UPDATE unfinished SET cause = ? WHERE cause = ?", STOPPED, OPEN)
        # Senders get a whole quiet time to come back after a restart.
        pending = state.run("SELECT number FROM studies WHERE pending ORDER BY attempts")
        self._arrivals = {study: time.monotonic() for (study,) in pending}
        self._not_before: dict[int, float] = {}
        self._transfers: set[Transfer] = set()
        self._cannot_delete = False

    @property
    def waiting(self) -> int:
        return len(self._arrivals)

    def begin(self, sender: str) -> "Transfer":
        with self._state.lock:
            self._transfers.add(transfer := Transfer(self, sender))
        return transfer

    def next_turn(self) -> tuple[Turn | None, float]:
        """The study whose turn comes first, and the seconds until it does."""
        with self._state.lock:
            busy = {transfer.study for transfer in self._transfers if transfer.is_arriving}
            times = {
                Turn(study, last): max(last + self._quiet_seconds, self._not_before.get(study, 0))
                for study, last in self._arrivals.items()
                if study not in busy
            }
        turn = min(times, key=times.__getitem__, default=None)
        return turn, times[turn] - time.monotonic() if turn else float("inf")

    def is_still_quiet(self, turn: Turn) -> bool:
        return self._arrivals[turn.study] == turn.arrival

    def postpone(self, study: int, seconds: float) -> None:
        self._not_before[study] = time.monotonic() + seconds

    def why_unfinished(self, study: int, series: str) -> str | None:
        """`STOPPED` or `BROKEN`, if the series' last transfer did not end well."""
        query = "SELECT cause FROM unfinished WHERE study = ? AND series = ? AND cause != ?"
        return next((cause for (cause,) in self._state.run(query, study, series, OPEN)), None)

    def settle(self, turn: Turn, *, whole: str = "") -> None:
        """Stop waiting for the study, unless more has come.

        Args:
            whole: A series that was scored whole, so that an unfinished repeat does not matter.
        """
        with self._state.lock:
            if not self.is_still_quiet(turn):
                return
            with self._state.transaction() as database:
                database.execute(
                    "UPDATE studies SET pending = 0, kept_since = ? WHERE number = ?",
                    [time.time(), turn.study],
                )
                database.execute(
                    "DELETE FROM unfinished WHERE study = ? AND (series = ? OR cause = ?)",
                    [turn.study, whole, OPEN],
                )
            del self._arrivals[turn.study]
            self._not_before.pop(turn.study, None)
            for transfer in self._transfers:
                if transfer.study == turn.study:
                    transfer.open_series = None

    def expire(self, seconds: float) -> bool:
        """Delete the images of one study that was settled so long ago. False if there is none."""
        doomed = self._scratch / secrets.token_hex(8)
        query = "SELECT number, folder FROM studies WHERE kept_since <= ? AND NOT pending LIMIT 1"
        forget = "UPDATE studies SET kept_since = NULL WHERE number = ? AND NOT pending"
        try:
            with self._state.lock:
                if not (expired := self._state.run(query, time.time() - seconds)):
                    return False
                study, name = expired[0]
                with suppress(FileNotFoundError):
                    (self.images / name).rename(doomed)
                self.bytes -= _size_of(doomed)
            # Deleting comes first, since on a full disk it makes the room for the record.
            shutil.rmtree(doomed, ignore_errors=True)
            self._state.run(forget, study)
        except (OSError, BagwiseError) as error:
            if not self._cannot_delete:
                reason = getattr(error, "strerror", error)
                _log.error("Old images cannot be deleted, which is tried again: %s", reason)
            self._cannot_delete = True
            return False
        self._cannot_delete = False
        _log.info("Study %d: its images were deleted.", study)
        return True

    def _keep(self, transfer: "Transfer", place: Place, content: bytes) -> int:
        """Put an image safely on disk, and give its study's number."""
        target, partial = self.images.joinpath(*place), self._scratch / secrets.token_hex(8)
        if shutil.disk_usage(self.images).free - len(content) < RESERVED_BYTES:
            raise RefusedObjectError(OUT_OF_RESOURCES, "The disk is full")
        try:
            with open(partial, "xb", opener=_privately) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            with self._state.lock:
                growth = len(content) - (target.stat().st_size if target.exists() else 0)
                if growth > 0 and self.bytes + growth > self.max_bytes:
                    raise RefusedObjectError(OUT_OF_RESOURCES, "The spool is full")
                study = self._open_series(transfer, place)
                partial.replace(target)
                self.bytes += growth
                self._arrivals[study] = time.monotonic()
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
        _sync(target.parent)
        return study

    def _open_series(self, transfer: "Transfer", place: Place) -> int:
        """Make the study pending and the series' folder, unless this transfer just did."""
        if transfer.open_series == place[:2]:
            return transfer.study
        with self._state.transaction() as database:
            if transfer.open_series:
                database.execute(_CLOSE, [transfer.study, transfer.open_series[1], OPEN])
            database.execute("INSERT OR IGNORE INTO studies (folder) VALUES (?)", [place.study])
            query = "SELECT number FROM studies WHERE folder = ?"
            (study,) = database.execute(query, [place.study]).fetchone()
            database.execute(
                "UPDATE studies SET pending = 1, kept_since = ? WHERE number = ?",
                [time.time(), study],
            )
            # A sender that comes back to a series is taken to bring what it failed to bring.
            cause = BROKEN if place[:2] in transfer.refused_series else OPEN
            database.execute(_MARK, [study, place.series, cause])
        self._arrivals[study] = time.monotonic()
        folder = self.images / place.study / place.series
        folder.mkdir(parents=True, exist_ok=True)
        for parent in folder.parents[:2]:
            _sync(parent)
        transfer.study, transfer.open_series = study, place[:2]
        return study

    def _mark_broken(self, study: str, series: str) -> None:
        # If even this cannot be written, the series stays open, which a restart makes `STOPPED`.
        with suppress(BagwiseError):
            for (number,) in self._state.run("SELECT number FROM studies WHERE folder = ?", study):
                self._state.run(_MARK, number, series, BROKEN)

    def _end(self, transfer: "Transfer", broke_off: bool | None) -> None:
        with self._state.lock, suppress(BagwiseError):
            self._transfers.discard(transfer)
            if transfer.open_series and broke_off:
                self._mark_broken(*transfer.open_series)
                self._arrivals[transfer.study] = time.monotonic()
            elif transfer.open_series and broke_off is not None:
                self._state.run(_CLOSE, transfer.study, transfer.open_series[1], OPEN)


_MARK = "INSERT OR REPLACE INTO unfinished VALUES (?, ?, ?)"
_CLOSE = "DELETE FROM unfinished WHERE study = ? AND series = ? AND cause = ?"


class Transfer:
    """One association's objects.

    Attributes:
        study: The number of the study of its latest image.
        open_series: That image's two folders, until the study is settled.
    """

    def __init__(self, spool: Spool, sender: str) -> None:
        self._spool, self._sender = spool, sender
        self.is_arriving = False
        self.study = 0
        self.open_series: tuple[str, str] | None = None
        self.refused_series: set[tuple[str, str]] = set()
        self._stored = self._ignored = 0
        self._refusals = Counter[str]()

    def store(self, content: bytes) -> None:
        place, earlier = None, self.study
        try:
            if (place := place_of(content)) is None:
                self._ignored += 1
                return
            try:
                study = self._spool._keep(self, place, content)
            except (OSError, BagwiseError) as error:
                cause = getattr(error, "strerror", None) or "its record cannot be written"
                raise RefusedObjectError(OUT_OF_RESOURCES, f"Cannot store it: {cause}") from error
        except RefusedObjectError as refusal:
            if not self._refusals[str(refusal)]:
                _log.warning("Refusing objects from %s. %s.", self._sender, refusal)
            self._refusals[str(refusal)] += 1
            if series := place[:2] if place else self.open_series:
                self.refused_series.add(series)
                self._spool._mark_broken(*series)
            raise
        if study != earlier:
            self._log_stored(earlier)
        self._stored += 1

    def end(self, *, broke_off: bool | None) -> None:
        self._spool._end(self, broke_off)
        self._log_stored(self.study)
        if self._ignored:
            objects = counted(self._ignored, "object")
            _log.info("Ignored %s from %s: our own, or no images.", objects, self._sender)
        if refused := self._refusals.total():
            _log.warning("Refused %s from %s.", counted(refused, "object"), self._sender)
        if broke_off:
            _log.warning("The transfer from %s broke off.", self._sender)

    def _log_stored(self, study: int) -> None:
        if self._stored:
            images = counted(self._stored, "image")
            _log.info("Study %d: received %s from %s.", study, images, self._sender)
        self._stored = 0


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _sync(folder: Path) -> None:
    """Wait until the folder's names are on disk. Windows has no call for that."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*.dcm"))
