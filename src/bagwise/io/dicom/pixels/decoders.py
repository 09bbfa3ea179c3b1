"""Decoding in helper processes, so that a decoder which aborts or hangs costs only one scan.

A helper is started when none is idle, and serves until this process ends. It runs
`decoder_process.py` as a script, and so imports neither bagwise nor the user's main module.
"""

import atexit
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

import numpy as np

_SCRIPT = Path(__file__).with_name("decoder_process.py")


class DecodingError(Exception):
    """The decoder rejected the frame, or did not survive it."""


class _Helper:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(_SCRIPT)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._requests = cast(IO[bytes], self.process.stdin)
        self._replies = cast(IO[bytes], self.process.stdout)
        if sys.platform == "linux":
            import fcntl

            # A frame would otherwise cross in eight parts, each with a wait for the other side.
            for pipe in (self._requests, self._replies):
                with suppress(OSError):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)

    def ask(self, request: list[object], data: bytes) -> np.ndarray | None:
        self._requests.write(json.dumps([len(data), *request]).encode() + b"\n")
        self._requests.write(data)
        self._requests.flush()
        dtype, size = json.loads(self._replies.readline())
        return np.frombuffer(self._replies.read(size), dtype) if size else None

    def stop(self) -> None:
        self.process.kill()
        with suppress(OSError, ValueError):
            self.process.communicate()


_idle: list[_Helper] = []


def decode(codec: str, data: bytes, rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    """One frame's values, as a flat array of the type that its stream holds."""
    helper = _borrow()
    try:
        values = helper.ask([codec, rows, columns, dtype.str], data)
    except (OSError, ValueError) as error:
        helper.stop()
        raise DecodingError from error
    _idle.append(helper)
    if values is None:
        raise DecodingError
    return values


def _borrow() -> _Helper:
    with suppress(IndexError):
        while (helper := _idle.pop()).process.poll() is not None:
            helper.stop()
        return helper
    return _Helper()


@atexit.register
def _stop_helpers() -> None:
    while _idle:
        _idle.pop().stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
