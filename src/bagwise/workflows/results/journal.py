"""Each scan's result, saved the moment it is known, so that a killed run can go on."""

import base64
import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bagwise.data.labels import LabelEncoder
from bagwise.errors import BagwiseError
from bagwise.models.prediction import Prediction
from bagwise.reports.results import ScanResult

JOURNAL = "journal.sqlite"

# The columns keep the names that every release has given them.
_COLUMNS = {"scans": ["key", "answer", "scores", "embedding"], "checksums": ["key", "crc"]}
_SET_UP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS scans (key TEXT PRIMARY KEY, answer TEXT, scores TEXT, embedding BLOB);
CREATE TABLE IF NOT EXISTS checksums (key TEXT PRIMARY KEY, crc INTEGER);
COMMIT;
"""


class Journal:
    """Results and predictions by their keys. `open_journal` gives it."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def add(self, scans: Iterable[tuple[ScanResult, Prediction]]) -> None:
        rows = [
            (
                result.key,
                json.dumps(result.state()),
                json.dumps(prediction.state() | {"embedding": None}, default=_pack),
                None
                if prediction.embedding is None
                else prediction.embedding.astype("<f4").tobytes(),
            )
            for result, prediction in scans
        ]
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO scans VALUES (?, ?, ?, ?)", rows)
            checksums = ((key, _checksum(cells)) for key, *cells in rows)
            self._database.executemany("INSERT OR REPLACE INTO checksums VALUES (?, ?)", checksums)

    def result(self, key: str) -> ScanResult | None:
        """None also if the scan's row is damaged, so that it is computed again."""
        query = "SELECT crc, answer, scores, embedding FROM scans JOIN checksums USING (key)"
        row = self._database.execute(f"{query} WHERE key = ?", [key]).fetchone()
        if row is None or row[0] != _checksum(row[1:]):
            return None
        return ScanResult(**json.loads(row[1]))

    def prediction(self, key: str, label_encoder: LabelEncoder) -> Prediction:
        """The prediction behind a `result`, without its pictures."""
        query = "SELECT scores, embedding FROM scans WHERE key = ?"
        text, embedding = self._database.execute(query, [key]).fetchone()
        state = json.loads(text, object_hook=_unpack)
        state["embedding"] = np.frombuffer(embedding, "<f4") if embedding else None
        return Prediction.from_state(state, label_encoder)

    def keep_only(self, keys: set[str]) -> None:
        kept = {key.encode() for key in keys}
        with self._database:
            for table in _COLUMNS:
                rows = self._database.execute(f"SELECT rowid, key FROM {table}").fetchall()
                stale = [[number] for number, key in rows if key not in kept]
                self._database.executemany(f"DELETE FROM {table} WHERE rowid = ?", stale)


@contextmanager
def open_journal(folder: Path) -> Iterator[Journal]:
    """The journal of a results folder. While it is open, no other process can open it."""
    path = folder / JOURNAL
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BagwiseError(
            f"Cannot make the folder {folder}: {error.strerror}. Choose another with -o."
        ) from error
    try:
        with closing(sqlite3.connect(path, timeout=1)) as database:
            # The exclusive lock keeps a second run out, and lets the log work on network drives.
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            _require_journal(database, path)
            database.executescript(_SET_UP)
            database.text_factory = bytes  # A damaged row need not be UTF-8.
            yield Journal(database)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise BagwiseError(
                f"Another run is writing to {folder}. Wait for it, or choose another folder."
            ) from error
        raise BagwiseError(
            f"Cannot write {path}: {error}. Check the free space and your right to write there, "
            "and run the command again. Finished scans are kept."
        ) from error
    except sqlite3.DatabaseError as error:
        raise BagwiseError(
            f"{path} is damaged, or is not bagwise's. Move it away to predict all scans again."
        ) from error


def _require_journal(database: sqlite3.Connection, path: Path) -> None:
    for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
        columns = database.execute("SELECT name FROM pragma_table_info(?)", [table])
        if [name for (name,) in columns] != _COLUMNS.get(table):
            raise BagwiseError(
                f"{path} was not written by bagwise, so it will not be overwritten. "
                "Rename or move that file, or choose another place with -o."
            )


def _checksum(cells: Iterable[object]) -> int:
    parts = (cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)
    return zlib.crc32(b"\0".join(parts))


def _pack(array: np.ndarray) -> dict[str, object]:
    return {"$array": [array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode()]}


def _unpack(node: dict[str, Any]) -> Any:
    if "$array" not in node:
        return node
    dtype, shape, content = node["$array"]
    return np.frombuffer(base64.b64decode(content), dtype).reshape(shape)
