"""The hidden list of what bagwise wrote in a folder: a line of JSON for each version of a file.

Lines are added before their files are in place. So a kill leaves no file of ours unlisted, and
commands that share a folder do not lose each other's lines.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from bagwise.utils.files import write_atomically

MANIFEST = ".bagwise-manifest"

_SPARE_LINES = 500


class Entry(NamedTuple):
    command: str
    name: str
    digest: str

    @classmethod
    def of(cls, command: str, name: str, content: bytes) -> Self:
        return cls(command, name, hashlib.sha256(content).hexdigest())


def file_digest(path: Path) -> str:
    """Empty for what is no readable file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


class Manifest:
    def __init__(self, folder: Path) -> None:
        self._path = folder / MANIFEST
        self._writers: dict[str, dict[str, str]] = {}
        self._lines = 0
        with suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):
                    self._learn(Entry(*map(str, json.loads(line))))

    def names(self) -> Iterable[str]:
        return self._writers.keys()

    def writer(self, name: str, digest: str) -> str | None:
        return self._writers.get(name, {}).get(digest)

    def last_writer(self, name: str) -> str | None:
        return next(reversed(self._writers.get(name, {}).values()), None)

    def add(self, entries: Sequence[Entry], *, durable: bool = True) -> None:
        with self._path.open("ab") as file:
            file.write(_text(entries))
            if durable:
                file.flush()
                os.fsync(file.fileno())
        for entry in entries:
            self._learn(entry)

    def shorten(self) -> None:
        """Forget replaced and removed files, once they make up most of a long list."""
        if self._lines <= _SPARE_LINES:
            return
        present = [name for name in self._writers if (self._path.parent / name).exists()]
        if self._lines > _SPARE_LINES + 2 * len(present):
            latest = {name: list(self._writers[name].items())[-1] for name in present}
            entries = [Entry(command, name, digest) for name, (digest, command) in latest.items()]
            write_atomically(self._path, _text(entries))

    def _learn(self, entry: Entry) -> None:
        versions = self._writers.setdefault(entry.name, {})
        versions.pop(entry.digest, None)
        versions[entry.digest] = entry.command
        self._lines += 1


def _text(entries: Iterable[Entry]) -> bytes:
    # A line begins with its break, so one that a full disk cut short does not spoil the next.
    return "".join(f"\n{json.dumps(entry)}" for entry in entries).encode()
