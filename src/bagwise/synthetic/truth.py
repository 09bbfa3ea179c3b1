"""What is known about a synthetic scan, and the sheets that say it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from bagwise.io.tables.writing import write_csv
from bagwise.utils.files import PathLike


@dataclass(frozen=True, eq=False)
class Truth:
    """`mask` marks the finding, as `(slices, rows, columns)` like the scan's pixels."""

    id: str
    mask: np.ndarray = field(repr=False)

    @property
    def slice_labels(self) -> np.ndarray:
        return self.mask.any(axis=(1, 2)).astype(int)

    @property
    def label(self) -> int:
        return int(self.mask.any())


def draws(count: int, *, seed: int, first: int) -> Iterator[tuple[int, bool, np.random.Generator]]:
    """Each scan's number, whether it is positive, and its generator, whatever `count` and `first`.

    One of scans 2k and 2k + 1 is positive, so that even a tiny set has both classes.
    """
    for number in range(first, first + count):
        positive = np.random.default_rng([seed, number // 2, 0]).integers(2) == number % 2
        yield number, bool(positive), np.random.default_rng([seed, number, 1])


def write_labels(path: PathLike, truths: Sequence[Truth], column: str) -> None:
    write_csv(path, ["scan", column], [(truth.id, truth.label) for truth in truths])


def write_slice_labels(path: PathLike, truths: Sequence[Truth], column: str) -> None:
    rows = [
        (truth.id, number, label)
        for truth in truths
        for number, label in enumerate(truth.slice_labels.tolist())
    ]
    write_csv(path, ["scan", "slice", column], rows)
