"""Running a network on chunks of a bag, each on a core of its own, forward and backward.

Cores that share one small convolution spend much of their time waiting for one another.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")
R = TypeVar("R")

_FEWEST_CHUNKS = 8


def worth_sharing(chunks: int) -> bool:
    """Fewer chunks are quicker in turn, each on all the cores."""
    return chunks >= max(_FEWEST_CHUNKS, torch.get_num_threads() / 2)


def on_cores(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map` over as many threads as PyTorch may use, with the caller's gradient mode."""
    threads, with_gradients = torch.get_num_threads(), torch.is_grad_enabled()
    if threads < 2:
        return map(work, items)

    def run(item: T) -> R:
        with torch.set_grad_enabled(with_gradients):
            return work(item)

    return _pool(threads, os.getpid()).map(run, items)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Kept, because each new thread would get a heap of its own, and a fork has no threads."""
    pool, all_started = ThreadPoolExecutor(threads), Barrier(threads)

    def keep_to_one_core(_: int) -> None:
        torch.get_num_threads()  # A thread's first call resets its limit.
        torch.set_num_threads(1)
        all_started.wait()

    list(pool.map(keep_to_one_core, range(threads)))
    # The last call is also the default of every later thread.
    torch.set_num_threads(threads)
    return pool


def joined_on_cores(parts: Sequence[Tensor], module: nn.Module) -> Tensor:
    """`torch.cat` of a module's outputs, whose backward passes then run `on_cores`."""
    if not parts[0].requires_grad:
        return torch.cat(list(parts))
    return _Joined.apply(parts, *(p for p in module.parameters() if p.requires_grad))


class _Joined(torch.autograd.Function):
    """The parts come in a sequence, which hides their graphs from the outer backward pass."""

    @staticmethod
    def forward(ctx: Any, parts: Sequence[Tensor], *parameters: Tensor) -> Tensor:
        ctx.parts, ctx.parameters = parts, parameters
        return torch.cat(list(parts))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        def of_part(pair: tuple[Tensor, Tensor]) -> Sequence[Tensor]:
            return torch.autograd.grad(pair[0], ctx.parameters, pair[1], materialize_grads=True)

        pairs = zip(ctx.parts, gradients[0].split([len(part) for part in ctx.parts]), strict=True)
        totals = [torch.zeros_like(parameter) for parameter in ctx.parameters]
        # Summed in order, so that it does not matter which thread ends first.
        for part in on_cores(of_part, list(pairs)):
            for total, gradient in zip(totals, part, strict=True):
                total += gradient
        return None, *totals
