"""What the listener must remember across a kill. Each change is on disk before the next step."""

import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bagwise.errors import BagwiseError
from bagwise.utils.files import PathLike, writing_to

SPOOL = "spool"
IMAGES = "images"

_FILE = "state.sqlite"
_SET_UP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS studies (
    number INTEGER PRIMARY KEY,
    folder TEXT UNIQUE NOT NULL,
    scan TEXT UNIQUE,                    -- its ID in the results
    pending INTEGER NOT NULL DEFAULT 0,  -- images have come since it was last looked at
    attempts INTEGER NOT NULL DEFAULT 0, -- scorings in a row that the process did not survive
    kept_since REAL,                     -- NULL while it has no images
    basis TEXT,                          -- of its current result
    next_basis TEXT                      -- of a result that may not have been saved
);
CREATE INDEX IF NOT EXISTS expiry ON studies (kept_since);
CREATE TABLE IF NOT EXISTS unfinished (
    study INTEGER, series TEXT, cause TEXT NOT NULL, PRIMARY KEY (study, series)
);
CREATE TABLE IF NOT EXISTS objects (
    name TEXT PRIMARY KEY,
    study INTEGER NOT NULL,
    version INTEGER NOT NULL,
    offered INTEGER NOT NULL,            -- its result may have left this machine
    due REAL,                            -- NULL once it need not be sent any more
    refusals INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX IF NOT EXISTS of_study ON objects (study);
CREATE INDEX IF NOT EXISTS outbox ON objects (due) WHERE due IS NOT NULL;
"""


@dataclass(frozen=True, kw_only=True)
class Basis:
    """What a study's result was made from. It outlives the images.

    Attributes:
        key: The result's key.
        version: Counts the study's results, from 1.
        images: All that had come by then, as `series/file` in the study's folder.
        series: The folder of the series that was scored; empty for a refusal.
        partial: Whether that series was known to lack images.
        files: The result's own files, relative to the output folder.
    """

    key: str
    version: int
    images: Sequence[str]
    series: str
    partial: bool
    files: Sequence[str]

    def text(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        return cls(**json.loads(text)) if text else None


class State:
    """The database, for any thread.

    Attributes:
        lock: Held during a transaction. It also guards what must change together with one.
    """

    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self._database, self._path = database, path
        self.lock = threading.RLock()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self.lock, self._database:
                yield self._database
        except sqlite3.OperationalError as error:
            raise BagwiseError(f"Cannot write {self._path}: {error}.") from error

    def run(self, statement: str, *values: object) -> list[sqlite3.Row]:
        with self.transaction() as database:
            return database.execute(statement, values).fetchall()


def has_state(folder: Path) -> bool:
    """Whether a listener has used this output folder."""
    return (folder / SPOOL / _FILE).exists()


@contextmanager
def open_state(folder: Path) -> Iterator[State]:
    """Open the state of an output folder, in a spool that only this user can enter."""
    path = folder / SPOOL / _FILE
    with writing_to(path):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.parent.chmod(0o700)
        path.touch(mode=0o600)
    with closing(sqlite3.connect(path, check_same_thread=False)) as database:
        database.row_factory = sqlite3.Row
        try:
            database.executescript(_SET_UP)
        except sqlite3.DatabaseError as error:
            raise BagwiseError(
                f"Cannot use {path}: {error}. Check the free space. If the file is damaged, "
                "listen into a new folder."
            ) from error
        yield State(database, path)


def study_folder(results: PathLike, scan: str) -> Path | None:
    """The images of a listener's result, while they are kept and this user may read them."""
    spool = Path(results, SPOOL).absolute()
    address = f"{(spool / _FILE).as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        query = "SELECT folder FROM studies WHERE scan = ? AND kept_since IS NOT NULL"
        for (name,) in database.execute(query, [scan]):
            return spool / IMAGES / name
    return None
