"""The one way that work is spread over cores or a cluster."""

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal, TypeVar

import joblib

from bagwise.errors import BagwiseError, import_extra
from bagwise.utils.parallel.threads import awaited, cores, prefetch, run_within, threads_at_most
from bagwise.utils.progress import track

if TYPE_CHECKING:
    from bagwise.utils.parallel.dask import DaskBackend

__all__ = ["cluster", "cores", "parallel_map", "prefetch"]

T = TypeVar("T")
R = TypeVar("R")

_ITEMS_PER_JOB = 16
_QUICK_ROUND_SECONDS = 1.0

_cluster: "ContextVar[DaskBackend | None]" = ContextVar("cluster", default=None)


def parallel_map(
    work: Callable[[T], R],
    items: Sequence[T],
    description: str,
    *,
    prefer: Literal["threads", "processes"] = "threads",
    ordered: bool = True,
) -> Iterator[R]:
    """Yield `work(item)` for each item, computed a bounded way ahead on all cores.

    The cores are shared out among the items at work, and PyTorch, BLAS, OpenCV and any inner
    `parallel_map` keep to their item's share. So a lone item has them all.

    Args:
        ordered: False yields each result as soon as it is ready.
    """
    return track(_results(work, items, prefer, ordered), description, total=len(items))


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Send each `parallel_map` inside the block to the Dask scheduler at `address`, if any.

    Work and items must be picklable, and the workers must see the data under the same paths.
    """
    if address is None:
        yield
        return
    import_extra("distributed", extra="dask")
    from bagwise.utils.parallel.dask import connected

    with connected(address) as backend:
        token = _cluster.set(backend)
        try:
            yield
        finally:
            _cluster.reset(token)


def _results(work: Callable[[T], R], items: Sequence[T], prefer: str, ordered: bool) -> Iterator[R]:
    backend, jobs = _cluster.get(), min(len(items), cores())
    if not backend and jobs < 2:
        yield from map(work, items)
        return
    share = 1 if backend else cores() // jobs
    in_threads = not backend and prefer == "threads"
    options = {}
    if not backend and not in_threads:
        # Workers are reused only while these stay the same, and new ones get the present sys.path.
        options = {"initializer": _end_with, "initargs": (os.getpid(), *sys.path)}
        # loky replaces a worker that has grown, as by importing PyTorch, and loses no work by it.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    guard = awaited(work, jobs) if in_threads else nullcontext(work)
    run = joblib.Parallel(
        jobs or 1,
        backend=backend or ("threading" if in_threads else "loky"),
        pre_dispatch="all",
        return_as="generator" if ordered else "generator_unordered",
        **options,
    )
    try:
        with threads_at_most(share), guard as job, run:
            for batch in _rounds(items, backend.effective_n_jobs if backend else lambda: jobs):
                tasks = (joblib.delayed(run_within)(share, job, item) for item in batch)
                with _closed_quietly(run(tasks)) as results:
                    # `yield from` would close them itself, and aloud.
                    for result in results:  # noqa: UP028
                        yield result
    except BrokenExecutor as error:
        raise BagwiseError(
            "A worker process died, most often for lack of memory. Finished work is kept: run "
            "the same command again, with more memory or fewer cores (LOKY_MAX_CPU_COUNT)."
        ) from error


def _end_with(parent: int, *_: str) -> None:
    """A worker process would outlive a parent that is killed. Ctrl-C is the parent's to handle."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # On Windows a virtual environment's launcher stands between the two.
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _closed_quietly(results: Generator[R, None, None]) -> Iterator[Iterator[R]]:
    """joblib warns when its reader stops early, as it does on any error of its own."""
    try:
        yield results
    finally:
        with warnings.catch_warnings(action="ignore"):
            results.close()


def _rounds(items: Sequence[T], jobs: Callable[[], int]) -> Iterator[list[T]]:
    """The items, a second's worth or more at a time: joblib alone runs ahead of a slow reader."""
    start, each = 0, _ITEMS_PER_JOB
    while start < len(items):
        began, stop = time.monotonic(), min(start + each * jobs(), len(items))
        yield [items[number] for number in range(start, stop)]
        quick = time.monotonic() - began < _QUICK_ROUND_SECONDS
        start, each = stop, 2 * each if quick else max(_ITEMS_PER_JOB, each // 2)
