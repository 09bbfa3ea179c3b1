"""Keeping the thread pools of libraries within one item's share of the cores."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import joblib
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

# Looked up and never imported, since most work needs neither.
_POOLS = {
    "torch": ("get_num_threads", "set_num_threads"),
    "cv2": ("getNumThreads", "setNumThreads"),
}

_share: ContextVar[int | None] = ContextVar("share", default=None)


def cores() -> int:
    """The cores that the caller may use: all of them, or its share inside `parallel_map`."""
    return _share.get() or joblib.cpu_count()


def run_within(share: int, work: Callable[[T], R], item: T) -> R:
    """`work(item)`, in a worker thread or process that has `share` cores."""
    _shrink_pools(share)
    token = _share.set(share)
    try:
        return work(item)
    finally:
        _share.reset(token)


def prefetch(
    work: Callable[[T], R], items: Iterable[T], threads: int, *, lead: int = 2
) -> Iterator[R]:
    """Yield `work(item)` in order, from threads that keep `lead` items each ahead of the reader.

    For items of a few milliseconds, which `parallel_map` would take longer to hand out.
    """
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > lead * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def awaited(work: Callable[[T], R], threads: int) -> Iterator[Callable[[T], R]]:
    """`work` for a pool of threads, none of which is still in it when the block has ended.

    After an error or Ctrl-C joblib leaves its threads running, and a process that exits while
    one of them is inside PyTorch crashes.
    """
    slots, over = threading.Semaphore(threads), threading.Event()

    def guarded(item: T) -> R:
        with slots:
            if over.is_set():
                raise CancelledError
            return work(item)

    try:
        yield guarded
    finally:
        over.set()
        for _ in range(threads):
            slots.acquire()
        slots.release(threads)


@contextmanager
def threads_at_most(count: int) -> Iterator[None]:
    """Limit this process's pools. joblib and Dask limit the BLAS of their own processes."""
    blas = ThreadpoolController().select(user_api="blas")
    larger = [pool["num_threads"] for pool in blas.info() if pool["num_threads"] > count]
    before = _shrink_pools(count)
    try:
        with blas.select(num_threads=larger).limit(limits=count):
            yield
    finally:
        for resize, size in before:
            resize(size)


def _shrink_pools(count: int) -> list[tuple[Callable[[int], None], int]]:
    """Shrink the pools that are larger than `count`, and give what would restore them."""
    before = []
    for name, (getter, setter) in _POOLS.items():
        size, resize = (getattr(sys.modules.get(name), f, None) for f in (getter, setter))
        if size and resize and size() > count:
            before.append((resize, size()))
            resize(count)
    return before
