"""The one way that work is spread over cores or a cluster."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeVar

import joblib

from bagwise.progress import track

T = TypeVar("T")
R = TypeVar("R")


def spread(
    work: Callable[[T], R],
    items: Sequence[T],
    description: str,
    *,
    prefer: Literal["threads", "processes"] = "threads",
) -> Iterator[R]:
    """Yield `work(item)` in the items' order, computed a few items ahead on all cores."""
    jobs = max(1, min(len(items), joblib.cpu_count()))
    run = joblib.Parallel(n_jobs=jobs, prefer=prefer, return_as="generator")
    return track(run(joblib.delayed(work)(item) for item in items), description, total=len(items))
