"""What lets PyTorch's tracer follow a model's code as it is written, its NumPy parts included."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def _logsigmoid(x: Tensor) -> Tensor:
    return x.clamp(max=0) - (1 + (-x.abs()).exp()).log()


def _sigmoid(x: Tensor) -> Tensor:
    return _logsigmoid(x).exp()


def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim %= x.ndim
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def _movedim(x: Tensor, source: int, destination: int) -> Tensor:
    order = [dim for dim in range(x.ndim) if dim != source % x.ndim]
    order.insert(destination % x.ndim, source % x.ndim)
    return x.permute(order)


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    # ONNX Runtime's sigmoid is an approximation, whose tails are too coarse to take logs of.
    functional.logsigmoid: _logsigmoid,
    Tensor.sigmoid: _sigmoid,
    torch.sigmoid: _sigmoid,
    # The exporter lacks these, or loses the number of dimensions in them.
    Tensor.mT.__get__: lambda x: x.transpose(-2, -1),  # type: ignore[attr-defined]
    Tensor.unflatten: _unflatten,
    Tensor.movedim: _movedim,
    torch.movedim: _movedim,
    torch.ge: lambda x, y, out=None: x >= y if out is None else (x >= y).to(out),
}


class ExportableOperators(TorchFunctionMode):
    """Within it, operators that export badly are replaced by equal ones that export well."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REPLACEMENTS.get(func, func)(*args, **kwargs or {})


_TORCH_NAMES = {
    "expit": "sigmoid",
    "power": "pow",
    "equal": "eq",
    "concatenate": "cat",
    "moveaxis": "movedim",
    "max": "amax",
    "min": "amin",
    "transpose": "permute",
}


class TracedArray(NDArrayOperatorsMixin):
    """A tensor that NumPy code takes for an array. Each call goes to PyTorch's of that name."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        return _call(ufunc.__name__, *map(self._operand, inputs))

    def __array_function__(self, func: Any, types: Any, args: Any, options: Any) -> Any:
        return _call(func.__name__, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim"):
            return getattr(self.tensor, name)
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **options: _call(name, self, *args, **options)

    def __getitem__(self, index: Any) -> "TracedArray":
        return TracedArray(self.tensor[_unwrapped(index)])

    def _operand(self, value: Any) -> Any:
        """A Python number takes the array's precision, as it does in NumPy."""
        if isinstance(value, float) and self.tensor.is_floating_point():
            return torch.tensor(value, dtype=self.tensor.dtype)
        return torch.tensor(value) if isinstance(value, int | float) else value


def _call(name: str, *args: Any, **options: Any) -> TracedArray:
    renamed = {"axis": "dim", "keepdims": "keepdim"}
    options = {renamed.get(key, key): _unwrapped(value) for key, value in options.items()}
    return TracedArray(getattr(torch, _TORCH_NAMES.get(name, name))(*_unwrapped(args), **options))


def _unwrapped(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    if isinstance(value, np.ndarray | np.generic):
        return torch.tensor(value)
    return value.tensor if isinstance(value, TracedArray) else value
