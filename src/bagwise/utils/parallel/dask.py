"""A Dask cluster as a joblib backend.

joblib's own never hears of a task that failed outside its function, as when it kills its
workers, and then waits for ever. This one passes every outcome on.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import dask.config
import joblib
from distributed import Client, Future, KilledWorker
from distributed.utils import silence_logging_cmgr

from bagwise.errors import BagwiseError

SECONDS_TO_CONNECT = 10
SECONDS_WITHOUT_WORKERS = 30


class DaskBackend(joblib.ParallelBackendBase):
    supports_retrieve_callback = True

    def __init__(self, client: Client) -> None:
        super().__init__(nesting_level=0)
        self.client = client
        self.pending: set[Future] = set()

    def effective_n_jobs(self, n_jobs: int = -1) -> int:
        """At least 2: with 1, joblib would do the work here."""
        return max(2, sum(self.client.nthreads().values()))

    def submit(self, func: Callable[[], object], callback: Any = None) -> Future:
        future = self.client.submit(func, pure=False)
        self.pending.add(future)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future) -> object:
        try:
            return out.result()
        finally:
            self.pending.discard(out)

    def cancel_when_deserted(self, stop: threading.Event) -> None:
        """Dask waits for new workers without end, which would look like a hang."""
        deserted = 0
        with suppress(OSError, RuntimeError, CancelledError):
            while not stop.wait(1):
                deserted = 0 if self.client.nthreads() else deserted + 1
                if deserted >= SECONDS_WITHOUT_WORKERS:
                    self.client.cancel(list(self.pending))


@contextmanager
def connected(address: str) -> Iterator[DaskBackend]:
    try:
        client = Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BagwiseError(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, "
            "and give the address that it prints."
        ) from error
    backend, stop = DaskBackend(client), threading.Event()
    threading.Thread(target=backend.cancel_when_deserted, args=[stop], daemon=True).start()
    again = "Finished work is kept: mend that, and run the same command again."
    try:
        # Each task carries its model, so that none depends on a worker that may die.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            yield backend
    except KilledWorker as error:
        raise BagwiseError(
            f"Dask workers kept dying at one task, most often for lack of memory. {again}"
        ) from error
    except (CancelledError, OSError) as error:
        if client.status == "running" and isinstance(error, OSError):
            raise
        raise BagwiseError(
            f"The Dask cluster at {address} has no workers, or has stopped. {again}"
        ) from error
    finally:
        stop.set()
        # A client that has lost its scheduler logs a traceback as it closes.
        with silence_logging_cmgr(logging.CRITICAL):
            client.close()
