"""Where a command writes. It replaces only what bagwise wrote and nobody has changed since.

destination = Destination(folder, "check", ["scans.csv"], inputs=[data])  # may refuse
...  # the long work
with destination.staged() as stage:
    write_csv(stage / "scans.csv", header, rows)
"""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bagwise.errors import BagwiseError
from bagwise.io.link_table import LINK_TABLE, is_link_table
from bagwise.utils.files import (
    PathLike,
    partial_path,
    remove_abandoned,
    write_atomically,
    writing_to,
)
from bagwise.utils.state import is_model_file
from bagwise.workflows.destination.manifest import MANIFEST, Entry, Manifest, file_digest
from bagwise.workflows.destination.older_outputs import OLDER_NAMES, older_writer

REPORT = "report.html"
WORKLIST = "worklist.html"
"""Where the report of `predict` is kept when another command writes its own into the folder."""

_PREDICTING = ("predict", "listen")
# Under any other name, a command replaces only its own files.
_SHARED_NAMES = (REPORT, WORKLIST, LINK_TABLE, "tests.csv")
# The folders whose files can be outdated. Other subfolders name their files by content.
_LISTED = ("", "figures")


class Destination:
    """A folder that a command is about to write to. Making one checks it, and writes nothing.

    Args:
        command: Whose files these are. Every model file counts as `train`'s.
        names: The files that the command may write, relative to `folder`.
        inputs: The command's input files and folders, none of which may be replaced.
        subfolders: Folders that the command fills with files that it names by their content.
        outdates: The commands whose earlier files in `folder` go when the new ones come.

    Attributes:
        notes: What the user should be told about the folder.
    """

    def __init__(
        self,
        folder: PathLike,
        command: str,
        names: Collection[str],
        *,
        inputs: Iterable[PathLike | None] = (),
        subfolders: Collection[str] = (),
        outdates: Collection[str] = (),
    ) -> None:
        self.folder, self._command, self._outdates = Path(folder), command, outdates
        self._names = names
        with writing_to(self.folder):
            for place in (self.folder, *(self.folder / name for name in subfolders)):
                _try_writing(place, max((Path(name).name for name in names), key=len, default=""))
            _refuse_inputs([self.folder / name for name in (*names, *subfolders)], inputs)
        self._manifest = Manifest(self.folder)
        self._outdated()
        for name in names:
            self._require_ours(name)
        moves = REPORT in names and self._moves_worklist()
        self.notes = [f"The prediction report in this folder is now {WORKLIST}."] * moves

    @contextmanager
    def staged(self, *, last: str | None = None) -> Iterator[Path]:
        """Yield an empty folder, whose files move into place once the block has ended well.

        Args:
            last: A file that goes first and comes back last, so that whenever it is there, the
                other files belong to it.
        """
        stage = partial_path(self.folder / self._command)
        with writing_to(self.folder):
            stage.mkdir(parents=True)
            try:
                for name in (self._command, *self._names):
                    remove_abandoned(self.folder, f"{name}.")
                yield stage
                self._move_in(stage, last)
            finally:
                shutil.rmtree(stage, ignore_errors=True)

    def write(self, name: str, content: bytes) -> None:
        """Put one file in place at once."""
        self._require_ours(name)
        with writing_to(self.folder / name):
            self._manifest.add([Entry.of(self._command, name, content)], durable=False)
        write_atomically(self.folder / name, content)

    def discard(self, name: str) -> None:
        """Remove a file if it is ours."""
        if self._writer(name):
            with suppress(OSError):
                (self.folder / name).unlink()

    def clear(self) -> None:
        """Remove the files that new ones would outdate, and write none."""
        with writing_to(self.folder):
            for name in self._outdated():
                (self.folder / name).unlink()
            if [path.name for path in self.folder.iterdir()] == [MANIFEST]:
                (self.folder / MANIFEST).unlink()

    def worklist_name(self) -> str:
        """Where a worklist that is kept current goes, so as not to replace another report."""
        self._manifest = Manifest(self.folder)
        return REPORT if self._writer(REPORT) in (None, self._command) else WORKLIST

    def _move_in(self, stage: Path, last: str | None) -> None:
        files = [path for path in stage.rglob("*") if path.is_file()]
        digests = {path.relative_to(stage).as_posix(): file_digest(path) for path in files}
        # The long work may have taken hours, so everything is checked again.
        self._manifest = Manifest(self.folder)
        for name, digest in digests.items():
            if file_digest(self.folder / name) != digest:
                self._require_ours(name)
        outdated = self._outdated()
        # An older folder's files vouch for each other, so they are listed before any of them goes.
        entries = [self._entry(name, name) for name in outdated]
        if moves := REPORT in digests and self._moves_worklist():
            entries.append(self._entry(REPORT, WORKLIST))
        entries += [Entry(self._command, name, digest) for name, digest in digests.items()]
        # The link table's digest would let a patient's ID be guessed back.
        self._manifest.add([entry for entry in entries if not entry.name.endswith(LINK_TABLE)])
        try:
            for name in sorted(outdated, key=lambda name: name != last):
                (self.folder / name).unlink(missing_ok=True)
            for subfolder in {Path(name).parent for name in outdated if "/" in name}:
                with suppress(OSError):  # It stays if it holds other files.
                    (self.folder / subfolder).rmdir()
            if moves:
                (self.folder / REPORT).replace(self.folder / WORKLIST)
            for name in sorted(digests, key=lambda name: name == last):
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (stage / name).replace(self.folder / name)
        except PermissionError as error:
            raise BagwiseError(
                f"Cannot replace {error.filename2 or error.filename}: {error.strerror}. Close any "
                "program that has it open, and run the command again."
            ) from error
        self._manifest.shorten()

    def _entry(self, name: str, new_name: str) -> Entry:
        return Entry(self._writer(name) or "", new_name, file_digest(self.folder / name))

    def _outdated(self) -> list[str]:
        """A changed file can neither be removed nor stay beside results that it does not fit."""
        if not self._outdates:
            return []
        listed = {name for name in self._manifest.names() if name.rpartition("/")[0] in _LISTED}
        outdated = []
        for name in sorted({*listed, *OLDER_NAMES, LINK_TABLE}):
            if (writer := self._writer(name)) in self._outdates:
                outdated.append(name)
            elif not writer and self._manifest.last_writer(name) in self._outdates:
                self._require_ours(name)
        return outdated

    def _moves_worklist(self) -> bool:
        moves = self._command not in _PREDICTING and self._writer(REPORT) in _PREDICTING
        if moves:
            self._require_ours(WORKLIST)
        return moves

    def _writer(self, name: str) -> str | None:
        """The command that wrote the file as it is now, if one did."""
        path = self.folder / name
        if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises without permission)
            return None
        if path.name == LINK_TABLE:
            return "predict" if is_link_table(path) else None
        if is_model_file(path):
            return "train"
        if self._manifest.last_writer(name):
            return self._manifest.writer(name, file_digest(path))
        return older_writer(self.folder, name)

    def _require_ours(self, name: str) -> None:
        path = self.folder / name
        if not os.path.lexists(path):
            return
        writer = self._writer(name)
        if writer == self._command or (writer and path.name in _SHARED_NAMES):
            return
        if path.is_file() and not path.stat().st_size:
            return
        if path.is_dir():
            raise BagwiseError(f"{path} is a folder, where a file is to be. Choose another place.")
        if writer:
            reason = f"is a result of `bagwise {writer}`"
        elif self._manifest.last_writer(name):
            reason = "has changed since bagwise wrote it"
        else:
            reason = "was not written by bagwise, or has changed since"
        raise BagwiseError(
            f"{path} {reason}, so it will not be overwritten or removed. "
            "Rename or move that file, or choose another place with -o."
        )


def _try_writing(folder: Path, name: str) -> None:
    """Found out now, not after an hour of training."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise BagwiseError(f"{nearest} is a file. Name a folder for the results.")
    with tempfile.TemporaryFile(dir=nearest), suppress(FileNotFoundError):
        partial_path(nearest / (name or "_")).stat()  # Fails if the name is too long.


def _refuse_inputs(outputs: Iterable[Path], inputs: Iterable[PathLike | None]) -> None:
    written = [path for path in outputs if path.exists()]
    for given in (Path(given) for given in inputs if given and Path(given).exists()):
        # Comparing names would not do where the file system ignores letter case.
        places = [given, *given.resolve().parents]
        if any(place.samefile(path) for place in places for path in written):
            raise BagwiseError(f"The results would overwrite {given}. Choose another place.")
