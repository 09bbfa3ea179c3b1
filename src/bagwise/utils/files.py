"""Writing files so that a reader never sees half of one, and where private state is kept."""

import glob
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from bagwise.errors import BagwiseError

PathLike = str | os.PathLike[str]

_ABANDONED_AFTER_SECONDS = 600


@contextmanager
def writing_to(path: PathLike) -> Iterator[None]:
    """Report the block's `OSError` as a failure to write `path`."""
    try:
        yield
    except OSError as error:
        raise BagwiseError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Free some space or choose another location, and run the command again."
        ) from error


def partial_path(path: Path) -> Path:
    """A new hidden name beside `path`, for what is still being written."""
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


@contextmanager
def atomic_path(path: PathLike, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces `path` once the block has ended well.

    Args:
        durable: Wait for the disk first, so that a power cut leaves the old file or the new one.
            What can be made again unasked, such as a cache, need not wait.
    """
    target = Path(path)
    partial = partial_path(target)
    with writing_to(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            if durable:
                with partial.open("r+b") as file:
                    os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def write_atomically(
    path: PathLike, content: str | bytes, *, durable: bool = True, private: bool = False
) -> None:
    """A `private` file can be read by its owner alone, from the moment that it exists."""
    with atomic_path(path, durable=durable) as partial:
        if private:
            partial.touch(mode=0o600, exist_ok=False)
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def append_lines(path: Path, lines: bytes) -> None:
    """Add whole lines to a file, and wait for the disk. If that fails, the file is as it was."""
    with writing_to(path), path.open("a+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        rest = lines if file.read(1) in (b"", b"\n") else b"\n" + lines
        try:
            while rest:
                rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(size)
            raise


def file_stamp(path: Path) -> tuple[int, ...] | None:
    """Changes when the file is written or replaced. None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def remove_abandoned(
    folder: Path, prefix: str = "", *, seconds: float = _ABANDONED_AFTER_SECONDS
) -> None:
    """Remove what killed writers left under such names. A recent one may still have its writer."""
    for path in folder.glob(f".{glob.escape(prefix)}*{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime >= seconds:
                (shutil.rmtree if path.is_dir() else os.unlink)(path)


def cache_folder(name: str) -> Path:
    """A folder of the cache (`BAGWISE_CACHE`, else the platform's) that only this user can open."""
    root = Path(os.environ.get("BAGWISE_CACHE") or platformdirs.user_cache_dir("bagwise"))
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / name).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise BagwiseError(
            f"Cannot use {root} as the cache: {error.strerror}. "
            "Set BAGWISE_CACHE to a folder that you can write to."
        ) from error
    return root / name
