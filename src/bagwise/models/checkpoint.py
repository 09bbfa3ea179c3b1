"""Training state kept in the cache, so that the same fit goes on after an interruption."""

import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress

from bagwise.errors import BagwiseError
from bagwise.files import cache_folder
from bagwise.models.results import TrainingSet
from bagwise.models.storage import State, read_state, write_state
from bagwise.version import __version__

_ABANDONED_AFTER_SECONDS = 30 * 24 * 3600


class Checkpoint:
    """One file, named by the data, the labels and the `recipe`: change any, and it is not found."""

    def __init__(self, recipe: object, data: TrainingSet) -> None:
        key = hashlib.sha256(json.dumps([__version__, recipe], sort_keys=True).encode())
        for array in (data.digests, data.targets, data.groups):
            key.update(array.tobytes())
        self.path = cache_folder("checkpoints") / f"{key.hexdigest()[:32]}.safetensors"
        self._next_save = 0.0

    def load(self) -> State | None:
        try:
            return read_state(self.path)
        except BagwiseError:
            return None

    def save(self, state: Callable[[], State]) -> None:
        """Save, unless epochs are so short that saving would take over 5% of the time."""
        started = time.monotonic()
        if started >= self._next_save:
            write_state(self.path, state())
            self._next_save = started + 20 * (time.monotonic() - started)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        for path in self.path.parent.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    path.unlink()
