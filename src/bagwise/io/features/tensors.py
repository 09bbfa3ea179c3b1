"""The tensors in a file of `torch.save`, read without PyTorch and without running its code.

Such a file describes its content as a pickle, which may name any function. Here the few names
that describe a tensor stand for inert records, and every other name is an error.
"""

import io
import math
import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from bagwise.errors import BagwiseError

_BFLOAT16 = "<u2"
_TYPES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "BFloat16Storage": _BFLOAT16,
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}
_OLD_FORMAT = 0x1950A86A20F9469CFC6C
_ZIP_HEADER = struct.Struct("<26xHH")
_DAMAGE = (
    *(pickle.UnpicklingError, zipfile.BadZipFile, struct.error, StopIteration),
    *(LookupError, TypeError, AttributeError, OverflowError),
)


class _Storage(NamedTuple):
    dtype: str
    key: str


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Description(pickle.Unpickler):
    """Reads a pickle of tensors, and notes each storage's type in `dtypes`."""

    def __init__(self, stream: IO[bytes], path: Path) -> None:
        super().__init__(stream)
        self.path, self.dtypes = path, dict[str, str]()

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "torch._utils", "_rebuild_tensor_v2" | "_rebuild_tensor":
                return lambda *parts: _Tensor(*parts[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch", _ if name in _TYPES:
                return _TYPES[name]
        raise BagwiseError(
            f"{self.path} holds {f'{module}.{name}'[:80]!r}, which is no plain tensor. Loading it "
            "could run code, so it is not read. Save only the tensor: torch.save(features, path)."
        )

    def persistent_load(self, pid: Any) -> _Storage:
        self.dtypes[pid[2]] = pid[1]
        return _Storage(pid[1], pid[2])


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """A dictionary's tensors by name, or a lone one as `features`. They are mapped from disk."""
    content = np.memmap(path, np.uint8, "r")
    try:
        unpack = _zipped if content[:2].tobytes() == b"PK" else _before_1_6
        saved, storages = unpack(path, content)
        named = saved if isinstance(saved, dict) else {"features": saved}
        return {name: _array(t, storages) for name, t in named.items() if isinstance(t, _Tensor)}
    except _DAMAGE as error:
        raise ValueError("it is damaged, or torch.save did not write it") from error


def _zipped(path: Path, content: np.ndarray) -> tuple[object, dict[str, np.ndarray]]:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
    stored = {}
    for entry in entries:
        if entry.compress_type != zipfile.ZIP_STORED:
            raise ValueError("it is compressed, which torch.save never does")
        start = entry.header_offset + _ZIP_HEADER.size
        start += sum(_ZIP_HEADER.unpack(content[entry.header_offset : start].tobytes()))
        stored[entry.filename.partition("/")[2]] = content[start : start + entry.file_size]
    if "byteorder" in stored and stored["byteorder"].tobytes() != b"little":
        raise ValueError("it comes from a big-endian machine")
    saved = _Description(io.BytesIO(stored["data.pkl"].tobytes()), path).load()
    return saved, {name.removeprefix("data/"): values for name, values in stored.items()}


def _before_1_6(path: Path, content: np.ndarray) -> tuple[object, dict[str, np.ndarray]]:
    """Five pickles in a row, and then each storage's length and values."""
    with path.open("rb") as stream:
        if _Description(stream, path).load() != _OLD_FORMAT:
            raise pickle.UnpicklingError
        readers = [_Description(stream, path) for _ in range(4)]
        _, _, saved, keys = (reader.load() for reader in readers)
        start, storages = stream.tell(), {}
    for key in keys:
        (length,) = struct.unpack("<q", content[start : start + 8].tobytes())
        stop = start + 8 + length * np.dtype(readers[2].dtypes[key]).itemsize
        storages[key], start = content[start + 8 : stop], stop
    return saved, storages


def _array(tensor: _Tensor, storages: Mapping[str, np.ndarray]) -> np.ndarray:
    if tensor.storage.dtype not in _TYPES.values():
        raise TypeError
    dtype, stored = np.dtype(tensor.storage.dtype), storages[tensor.storage.key]
    if math.prod(tensor.shape) * dtype.itemsize > len(stored):
        raise ValueError("it stores fewer values than its shape needs")
    strides = [stride * dtype.itemsize for stride in tensor.strides]
    array = np.ndarray(tensor.shape, dtype, stored.data, tensor.offset * dtype.itemsize, strides)
    if dtype == _BFLOAT16:
        return np.left_shift(array, 16, dtype=np.uint32).view(np.float32)
    return array
