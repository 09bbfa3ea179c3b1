"""Training state kept in the cache, so that the same fit goes on after an interruption."""

import time
from collections.abc import Callable
from contextlib import suppress

from bagwise.utils.files import cache_folder, remove_abandoned
from bagwise.utils.state import State, read_cached, write_cached

_ABANDONED_AFTER_SECONDS = 30 * 24 * 3600
_TRAINING_TO_SAVING = 20


class Checkpoint:
    """One file, named by a `key` that changes with the data, the labels and the settings."""

    def __init__(self, key: str) -> None:
        self.path = cache_folder("checkpoints") / f"{key}.safetensors"
        self._next_save = 0.0
        self._unsaved: Callable[[], State] | None = None

    def load(self) -> State | None:
        """None if there is no checkpoint or it is damaged: training then starts afresh."""
        remove_abandoned(self.path.parent)
        return read_cached(self.path)

    def save(self, state: Callable[[], State]) -> None:
        """Save, unless epochs are so short that saving would take over 5% of the time."""
        started, self._unsaved = time.monotonic(), state
        if started >= self._next_save:
            self.flush()
            self._next_save = started + _TRAINING_TO_SAVING * (time.monotonic() - started)

    def flush(self) -> None:
        """Write the state that `save` last passed over, if it did."""
        if self._unsaved:
            write_cached(self.path, self._unsaved())
            self._unsaved = None

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        for path in self.path.parent.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    path.unlink()
