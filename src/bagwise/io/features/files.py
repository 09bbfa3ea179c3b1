"""One feature bag in a file of its own: `.npy`, `.h5`, `.pt` or `.csv`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.features.layout import TileLayout
from bagwise.io.memory import allocate
from bagwise.utils.hashing import array_digest, file_stamp

HDF5, TENSORS, TABLES = {".h5", ".hdf5"}, {".pt", ".pth"}, {".csv", ".tsv"}
_DATA_SETS = ("features", "coords", "labels")
ARRAYS = {".npy", *HDF5, *TENSORS}


@dataclass(frozen=True, kw_only=True, eq=False)
class BagFile:
    """A bag that stays on disk. Models take it in place of an array, and `np.asarray` reads it.

    Attributes:
        stamp: The file's size and date when it was listed.
        columns: A table's features, in the order to read them.
        coordinate_files: Other files that may hold the bag's coordinates.
        thumbnail: Where a picture of its slide may be.
    """

    path: Path
    shape: tuple[int, int]
    stamp: tuple[int, int] | None = field(repr=False)
    columns: tuple[str, ...] = field(default=(), repr=False)
    coordinate_files: tuple[Path, ...] = field(default=(), repr=False)
    thumbnail: Path | None = field(default=None, repr=False)

    ndim = 2
    dtype = np.dtype(np.float32)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return self.load()[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.load(), dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def fingerprint(self) -> list[object]:
        """Changes when the bag or its coordinates are written again, and costs no reading."""
        beside = [file_stamp(path) for path in self.coordinate_files]
        return [str(self.path), self.stamp, self.columns, beside]

    @cached_property
    def digest(self) -> str:
        return array_digest(self.load())

    def with_columns(self, order: Sequence[int]) -> Self:
        """Only the `columns` at these places, in this order."""
        columns = tuple(self.columns[place] for place in order)
        return replace(self, columns=columns, shape=(len(self), len(columns)))

    def load(self) -> np.ndarray:
        if file_stamp(self.path) != self.stamp:
            raise BagwiseError(f"{self.path} changed after it was listed. Run this again.")
        with open_arrays(self.path) as arrays:
            return self.features_in(arrays)

    def features_in(self, arrays: Mapping[str, Any]) -> np.ndarray:
        """`load`, from the file's `open_arrays`."""
        stored = arrays["features"]
        features = allocate(stored.shape, np.float32)
        if isinstance(stored, np.ndarray) or stored.dtype != np.float32:
            with np.errstate(over="ignore"):
                features[:] = stored[()]
        else:
            features = stored[()]  # HDF5 gives a new array, which needs no copy.
        if not np.isfinite(features).all():
            raise BagwiseError(
                f"{self.path} holds NaN or infinite values. Fill or drop them first."
            )
        if self.columns and self.columns != arrays["names"]:
            places = {name: place for place, name in enumerate(arrays["names"])}
            return features.take([places[name] for name in self.columns], axis=1)
        return features.reshape(self.shape)

    @property
    def layout(self) -> TileLayout | None:
        with open_arrays(self.path) as arrays:
            return self.layout_in(arrays)

    def layout_in(self, arrays: Mapping[str, Any]) -> TileLayout | None:
        """`layout`, from the file's `open_arrays`. Other files add what this one does not state."""
        corners, attributes = self._coordinates(self.path, arrays.get("coords"))
        for path in self.coordinate_files:
            if not attributes and path != self.path and path.is_file():
                with open_arrays(path, lone="coords") as other:
                    found, attributes = self._coordinates(path, other.get("coords"))
                corners = found if corners is None else corners
        if corners is None:
            return None
        return TileLayout.of(corners, self.path, attributes, self.thumbnail)

    def _coordinates(self, path: Path, stored: Any) -> tuple[np.ndarray | None, dict[str, Any]]:
        shape = _without_batch_axis(getattr(stored, "shape", None) or ())
        # One number per instance is a slice's position, and three are no place on a slide.
        if len(shape) != 2 or shape[1] != 2:
            return None, {}
        if shape[0] != len(self):
            raise BagwiseError(
                f"{path} has coordinates for {shape[0]:,} tiles, but {self.path.name} has features "
                f"for {len(self):,}. Make both again, from the same tiles."
            )
        return np.array(stored).reshape(shape), dict(getattr(stored, "attrs", {}))


@contextmanager
def open_arrays(path: Path, *, lone: str = "features") -> Iterator[Mapping[str, Any]]:
    """A file's arrays by name. Their values are read when they are used, where the format allows.

    Args:
        lone: The name for the array of a `.npy` file.
    """
    suffix = path.suffix.lower()
    try:
        if suffix in HDF5:
            import h5py

            with h5py.File(path, "r") as content:
                yield {name: content.get(name) if name in _DATA_SETS else None for name in content}
        elif suffix in TENSORS:
            from bagwise.io.features.tensors import read_tensors

            yield read_tensors(path)
        elif suffix in TABLES:
            from bagwise.io.features.bag_table import read_bag_table

            yield read_bag_table(path)
        else:
            # Mapping first checks the header's shape against the file's length. NumPy would
            # resolve a `Path`, which takes as long again.
            yield {lone: np.lib.format.open_memmap(str(path), mode="r")}
    except BagwiseError:
        raise
    except MemoryError:
        raise BagwiseError(f"Cannot read {path}: it does not fit in the free memory.") from None
    except (OSError, ValueError, EOFError) as error:
        raise BagwiseError(f"Cannot read {path} as an array ({error}). Save it again.") from error


def shape_of_bag(arrays: Mapping[str, Any], path: Path) -> tuple[int, int]:
    stored = arrays.get("features")
    if not hasattr(stored, "dtype"):
        advice = "Store the bag under that name."
        if list(arrays) == ["coords"]:
            advice = "It holds only the tiles' places. Name the folder of their features."
        raise BagwiseError(f"{path} has no data set named 'features'. {advice}")
    assert stored is not None
    shape = _without_batch_axis(stored.shape or ())
    if len(shape) != 2 or 0 in shape or stored.dtype.kind not in "biuf":
        raise BagwiseError(
            f"{path} holds {stored.dtype} values of shape {stored.shape}. "
            "A bag is an (instances, features) array of numbers, with at least one instance."
        )
    return shape[0], shape[1]


def _without_batch_axis(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[1:] if len(shape) == 3 and shape[0] == 1 else shape
