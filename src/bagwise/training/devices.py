"""Where training runs: a CPU, a GPU, or the processes that torchrun or SLURM started."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from bagwise.errors import BagwiseError
from bagwise.training.processes import is_worker, launched_processes
from bagwise.utils.parallel import cores

Device = Literal["auto", "cpu", "cuda"]

_GENERATOR_IN_USE = threading.RLock()


def resolve(device: Device) -> Literal["cpu", "cuda"]:
    if device == "cuda" and not torch.cuda.is_available():
        raise BagwiseError("device=cuda was asked for, but PyTorch finds no GPU. Use device=cpu.")
    return "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"


def inference_device(device: Device) -> Literal["cpu", "cuda"]:
    """A model that was trained with device=cuda still predicts where there is no GPU."""
    return resolve("cpu" if device == "cpu" else "auto")


def has_cores_for_workers(device: Device) -> bool:
    """Not for a GPU, which a cluster may lend to one process only."""
    alone = launched_processes() == (1, 1) and not is_worker()
    return alone and resolve(device) == "cpu" and min(cores(), torch.get_num_threads()) > 1


@contextmanager
def private_rng(device: Device = "cpu") -> Iterator[None]:
    """Borrow PyTorch's one global generator from other threads, and put its state back afterwards.

    Dropout and initial weights can come from no other.
    """
    gpus = [torch.cuda.current_device()] if resolve(device) == "cuda" else []
    with _GENERATOR_IN_USE, torch.random.fork_rng(gpus):
        yield


@contextmanager
def repeatable(device: Device) -> Iterator[None]:
    """For training whose result depends on its seeds alone."""
    with private_rng(device), torch.backends.cudnn.flags(enabled=True, deterministic=True):
        yield


def seed_torch(seed: int, device: torch.device) -> None:
    """As `torch.manual_seed`, which is too slow to call at every step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
