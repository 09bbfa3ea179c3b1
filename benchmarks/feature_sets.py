"""Feature bags for the benchmarks: the public sets under BAGWISE_DATA, and planted ones."""

import os
import sys
from pathlib import Path

import numpy as np

from bagwise import read_bags


def public_file(name: str) -> Path:
    if not (folder := os.environ.get("BAGWISE_DATA")):
        sys.exit("Set BAGWISE_DATA to the folder that holds the public data sets.")
    return Path(folder) / name


def public_bags(name: str) -> tuple[list[np.ndarray], np.ndarray]:
    bags = read_bags(public_file(name))
    return list(bags), np.array(bags.labels, dtype=int)


def planted_bags(
    count: int,
    *,
    zeta: int = 1,
    sizes: tuple[int, int] = (30, 45),
    features: int = 5,
    distance: float = 5.0,
    seed: int = 0,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Standard normal instances, of which 0 to ζ − 1 in a negative bag and ζ to 2ζ − 1 in a
    positive one are moved by `distance` along the diagonal."""
    rng = np.random.default_rng(seed)
    labels, bags = np.arange(count) % 2, []
    for label in labels:
        bag = rng.standard_normal((rng.integers(*sizes, endpoint=True), features), np.float32)
        bag[: label * zeta + rng.integers(zeta)] += distance / np.sqrt(features)
        bags.append(rng.permutation(bag))
    return bags, labels


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|" + "---|" * len(cells))
