"""`listen.log`: what came and what was done. No message holds a patient's name or number."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

LOG = "listen.log"

_LOGGERS = ("bagwise.io.network", "bagwise.workflows.listening")


class _Lines(logging.Handler):
    def __init__(self, path: Path, echo: Callable[[str], object] | None) -> None:
        super().__init__()
        self._path, self._echo = path, echo

    def emit(self, record: logging.LogRecord) -> None:
        moment = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="seconds")
        level = f"{record.levelname} " if record.levelno > logging.INFO else ""
        line = f"{moment} {level}{record.getMessage()}".replace("\n", " ")
        # Neither a full disk nor a closed terminal may stop the work. The file is opened for each
        # line, so that it can be rotated by renaming it.
        with suppress(OSError), self._path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{line}\n")
        if self._echo:
            with suppress(OSError):
                self._echo(line)


@contextmanager
def logging_to(folder: Path, echo: Callable[[str], object] | None) -> Iterator[None]:
    """Add the block's messages to the folder's log, and pass each line to `echo`."""
    handler, loggers = _Lines(folder / LOG, echo), list(map(logging.getLogger, _LOGGERS))
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
