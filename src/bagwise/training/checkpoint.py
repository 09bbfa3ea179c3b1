"""Training state kept in the cache, so that the same fit goes on after an interruption."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from bagwise.data.dataset import TrainingSet
from bagwise.errors import BagwiseError
from bagwise.utils.files import cache_folder, remove_abandoned
from bagwise.utils.state import State, read_state, write_state
from bagwise.version import __version__

_ABANDONED_AFTER_SECONDS = 30 * 24 * 3600
_TRAINING_TO_SAVING = 20
_HELD: "ContextVar[list[Checkpoint] | None]" = ContextVar("held", default=None)


@contextmanager
def checkpoints_held() -> Iterator[None]:
    """Keep finished trainings until the block has ended well, as when the model is on disk."""
    held: list[Checkpoint] = []
    token = _HELD.set(held)
    try:
        yield
    finally:
        _HELD.reset(token)
    for checkpoint in held:
        checkpoint.remove()


class Checkpoint:
    """One file, named by the data, the labels and the `recipe`: change any, and it is not found."""

    def __init__(self, recipe: object, data: TrainingSet) -> None:
        key = hashlib.sha256(json.dumps([__version__, recipe], sort_keys=True).encode())
        for array in (data.digests, data.targets, data.groups):
            key.update(array.tobytes())
        self.path = cache_folder("checkpoints") / f"{key.hexdigest()[:32]}.safetensors"
        self._next_save = 0.0

    def load(self) -> State | None:
        remove_abandoned(self.path.parent)
        try:
            return read_state(self.path)
        except BagwiseError:
            return None

    def save(self, state: Callable[[], State]) -> None:
        """Save, unless epochs are so short that saving would take over 5% of the time."""
        started = time.monotonic()
        if started >= self._next_save:
            write_state(self.path, state())
            self._next_save = started + _TRAINING_TO_SAVING * (time.monotonic() - started)

    def finish(self, state: State) -> None:
        if (held := _HELD.get()) is None:
            self.remove()
        else:
            write_state(self.path, state)
            held.append(self)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        for path in self.path.parent.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    path.unlink()
