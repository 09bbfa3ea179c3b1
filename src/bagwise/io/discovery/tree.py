"""The files below a path. A zip counts as a folder and is read in place, never unpacked."""

import io
import os
import stat
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io import limits
from bagwise.io.discovery.archives import zip_refusal
from bagwise.io.identifiers import digest_of
from bagwise.utils.files import PathLike

Parts = tuple[str, ...]
_UTF8_FLAG = 0x800
_OFFICE_ZIP_ENTRIES = {"[Content_Types].xml", "mimetype", "META-INF/MANIFEST.MF"}


class File(NamedTuple):
    """A file on disk, or the entry `member` of the zip at `path`.

    Attributes:
        parts: Its folders and its name, starting with the name of the tree's root.
        modified: When `path` was last written, in nanoseconds.
        changed: When `path` was last replaced, also by a file with an older date.
        above: The folders above the tree's root, from the top of the disk.
    """

    path: str
    member: str | None
    parts: Parts
    size: int
    modified: int
    changed: int
    above: Parts = ()

    @property
    def key(self) -> str:
        """A digest that changes whenever the file does."""
        return digest_of(f"{self.path} {self.member} {self.size} {self.modified} {self.changed}")

    def open(self) -> BinaryIO:
        if self.member is None:
            return open(self.path, "rb", buffering=16384)  # noqa: PTH123 (Path is slow)
        entry = _archive(self.path, self.changed, os.getpid()).open(self.member)
        return cast(BinaryIO, io.BufferedReader(cast(io.RawIOBase, entry), 16384))

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def beside(self, *names: str) -> "File | None":
        """The file at this path from this one's folder, if there is one."""
        parts = (*self.parts[:-1], *names)
        if self.member is not None:
            return _members_by_parts(self._replace(member=None, size=0, parts=self._zip_parts)).get(
                parts
            )
        path = Path(self.path).parent.joinpath(*names)
        return _on_disk(str(path), parts, path.stat(), self.above) if path.is_file() else None

    @property
    def _zip_parts(self) -> Parts:
        return self.parts[: len(Path(self.path).parts) - len(self.above)]

    def require_unchanged(self) -> None:
        if os.stat(self.path).st_mtime_ns != self.modified:  # noqa: PTH116
            raise RefusedScanError("Its files changed after they were listed. Run this again.")


@dataclass
class Tree:
    """The files in a stable order, and the folders and zips that could not be opened.

    Attributes:
        path: The root, from the top of the disk.
    """

    path: Parts
    files: list[File] = field(default_factory=list)
    closed: dict[Parts, str] = field(default_factory=dict)

    @cached_property
    def above(self) -> Parts:
        return self.path[:-1]


def fingerprint(files: Iterable[File], *options: object) -> str:
    return digest_of(" ".join([*(file.key for file in files), repr(options)]))


def walk(path: PathLike) -> Tree:
    """List a file, folder or zip. Hidden files are left out, and a link is followed once."""
    root = os.path.abspath(path)  # noqa: PTH100 (a link keeps its own name)
    tree = Tree(Path(root).parts)
    try:
        status = Path(root).stat()
    except OSError as error:
        raise BagwiseError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    top = tree.path[-1:]
    pending: list[tuple[str, Parts, os.stat_result]] = [(root, top, status)]
    links, visited = pending[:0], set()
    while pending or links:
        # Links come last, so that a folder is known by its own name where it has one.
        place, parts, status = pending.pop() if pending else links.pop()
        if not stat.S_ISDIR(status.st_mode):
            _add(tree, place, parts, status)
        elif (identity := os.path.realpath(place)) not in visited:
            visited.add(identity)
            for entry, entry_status in _entries(tree, place, parts):
                is_link = entry.is_symlink()
                if not (is_link and Path(identity).is_relative_to(os.path.realpath(entry.path))):
                    (links if is_link else pending).append(
                        (entry.path, (*parts, entry.name), entry_status)
                    )
    if top in tree.closed:
        raise BagwiseError(f"Cannot read {path}. {tree.closed[top]}")
    tree.files.sort(key=lambda file: file.parts)
    return tree


def _entries(
    tree: Tree, folder: str, parts: Parts
) -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name, reverse=True)
    except OSError as error:
        tree.closed[parts] = f"The folder cannot be opened ({error.strerror}). Check its rights."
        return
    for entry in entries:
        if not _is_hidden(entry.name):
            try:
                yield entry, entry.stat()
            except OSError:
                # A dangling link is listed as an empty file, which names it as damaged.
                tree.files.append(File(entry.path, None, (*parts, entry.name), 0, 0, 0, tree.above))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "$RECYCLE.BIN", "lost+found")


def _on_disk(path: str, parts: Parts, status: os.stat_result, above: Parts) -> File:
    return File(path, None, parts, status.st_size, status.st_mtime_ns, status.st_ctime_ns, above)


def _add(tree: Tree, path: str, parts: Parts, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        return
    file = _on_disk(path, parts, status, tree.above)
    if not (parts[-1].lower().endswith(".zip") or (len(parts) == 1 and _starts_as_zip(file))):
        tree.files.append(file)
        return
    try:
        tree.files += _members(file)
    except BagwiseError as error:
        tree.closed[parts] = str(error)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        tree.closed[parts] = "The zip is damaged or cannot be opened. Copy or export it again."


def _starts_as_zip(file: File) -> bool:
    try:
        with file.open() as stream:
            return stream.read(4) == b"PK\x03\x04"
    except OSError:
        return False


def _members(archive: File) -> list[File]:
    entries = _archive(archive.path, archive.changed, os.getpid()).infolist()
    if any(entry.filename in _OFFICE_ZIP_ENTRIES for entry in entries):
        return [archive]
    sizes = [entry.file_size for entry in entries]
    if sum(sizes) > limits.ZIP_BYTES or max(sizes, default=0) > limits.ZIP_ENTRY_BYTES:
        raise BagwiseError(
            f"The zip unpacks to {sum(sizes) / 1e9:,.0f} GB, and the limit is "
            f"{limits.ZIP_BYTES / 1e9:,.0f} GB in all and {limits.ZIP_ENTRY_BYTES / 1e9:.0f} GB "
            "an entry. Unpack it yourself, if you trust it."
        )
    if refusal := zip_refusal(entries):
        raise BagwiseError(refusal)
    members = []
    for entry in entries:
        names = _entry_name(entry).replace("\\", "/").split("/")
        inside = [name for name in names if name not in ("", ".", "..")]
        if names[-1] and inside and not any(map(_is_hidden, inside)):
            parts = (*archive.parts, *inside)
            members.append(
                archive._replace(member=entry.filename, parts=parts, size=entry.file_size)
            )
    return members


def _entry_name(entry: zipfile.ZipInfo) -> str:
    """macOS and Linux write names in UTF-8 without saying so."""
    if not entry.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename


@lru_cache(maxsize=8)
def _members_by_parts(archive: File) -> dict[Parts, File]:
    return {member.parts: member for member in _members(archive)}


@lru_cache(maxsize=8)
def _archive(path: str, changed: int, process: int) -> zipfile.ZipFile:
    """An open zip, since reading its list of entries costs far more than reading one entry."""
    return zipfile.ZipFile(path)
