"""The one way that work is spread over cores or a cluster."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Literal, TypeVar

import joblib
from threadpoolctl import threadpool_limits

from bagwise.errors import BagwiseError, import_extra
from bagwise.progress import track

T = TypeVar("T")
R = TypeVar("R")

CONNECTION_TIMEOUT = 10
_ITEMS_A_JOB = 16
_SECONDS_A_ROUND = 2.0
# Libraries with thread pools of their own. Looked up, never imported: most work needs neither.
_POOLS = {
    "torch": ("get_num_threads", "set_num_threads"),
    "cv2": ("getNumThreads", "setNumThreads"),
}

_share_of_cores: ContextVar[int | None] = ContextVar("share_of_cores", default=None)
_on_cluster: ContextVar[bool] = ContextVar("on_cluster", default=False)


def cores() -> int:
    """The cores that the caller may use: all of them, or its share of them inside `spread`."""
    return _share_of_cores.get() or joblib.cpu_count()


def spread(
    work: Callable[[T], R],
    items: Sequence[T],
    description: str,
    *,
    prefer: Literal["threads", "processes"] = "threads",
    ordered: bool = True,
) -> Iterator[R]:
    """Yield `work(item)` for each item, computed a bounded way ahead on all cores.

    The cores are shared out among the items at work, and PyTorch, BLAS, OpenCV and any inner
    `spread` keep to their item's share. So a lone item has them all.

    Args:
        ordered: False yields each result as soon as it is ready.
    """
    return track(_results(work, items, prefer, ordered), description, total=len(items))


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Send each `spread` inside the block to the Dask scheduler at `address`, if there is one.

    Work and items must be picklable, and the workers must see the data under the same paths.
    """
    if address is None:
        yield
        return
    distributed = import_extra("distributed", extra="dask")
    try:
        client = distributed.Client(address, timeout=CONNECTION_TIMEOUT)
    except (OSError, ValueError) as error:
        raise BagwiseError(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, "
            "and give the address that it prints."
        ) from error
    token = _on_cluster.set(True)
    try:
        with client, joblib.parallel_config(backend="dask"):
            yield
    except (distributed.KilledWorker, CancelledError) as error:
        raise _worker_died() from error
    finally:
        _on_cluster.reset(token)


def _results(work: Callable[[T], R], items: Sequence[T], prefer: str, ordered: bool) -> Iterator[R]:
    if _on_cluster.get():
        jobs, share = max(2, joblib.effective_n_jobs(-1)), 1
    else:
        jobs = min(len(items), cores())
        if jobs < 2:
            yield from map(work, items)
            return
        share = cores() // jobs
    order = "generator" if ordered else "generator_unordered"
    try:
        with _threads_at_most(share), joblib.Parallel(jobs, prefer=prefer, return_as=order) as run:
            for batch in _rounds(items, _ITEMS_A_JOB * jobs):
                # Given as arguments, arrays would be scattered by Dask, and die with their worker.
                yield from run(joblib.delayed(partial(_job, work, item, share))() for item in batch)
    except BrokenExecutor as error:
        raise _worker_died() from error


def _rounds(items: Sequence[T], smallest: int) -> Iterator[list[T]]:
    """The items, a few seconds' worth at a time: joblib alone would run ahead of a slow reader."""
    start, size = 0, smallest
    while start < len(items):
        began = time.monotonic()
        yield [items[number] for number in range(start, min(start + size, len(items)))]
        start += size
        quick = time.monotonic() - began < _SECONDS_A_ROUND / 2
        size = size * 2 if quick else max(smallest, size // 2)


def _job(work: Callable[[T], R], item: T, share: int) -> R:
    _cap_pools(share)
    token = _share_of_cores.set(share)
    try:
        return work(item)
    finally:
        _share_of_cores.reset(token)


@contextmanager
def _threads_at_most(count: int) -> Iterator[None]:
    before = _cap_pools(count)
    try:
        with threadpool_limits(count, user_api="blas"):
            yield
    finally:
        for resize, size in before:
            resize(size)


def _cap_pools(count: int) -> list[tuple[Callable[[int], None], int]]:
    """Shrink the pools that are larger than `count`, and give what would restore them."""
    before = []
    for name, (getter, setter) in _POOLS.items():
        resize = getattr(sys.modules.get(name), setter, None)
        if resize and (size := getattr(sys.modules[name], getter)()) > count:
            before.append((resize, size))
            resize(count)
    return before


def _worker_died() -> BagwiseError:
    return BagwiseError(
        "A worker process died, most often for lack of memory. Finished work is kept: "
        "run the same command again, with more memory or fewer workers."
    )
