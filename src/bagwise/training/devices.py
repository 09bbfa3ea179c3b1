"""Where training runs: a CPU, a GPU, or the processes that torchrun or SLURM started."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Literal

import torch

from bagwise.errors import BagwiseError
from bagwise.training.processes import is_worker, launched_processes, under_torchrun
from bagwise.utils.parallel import cores

if TYPE_CHECKING:
    from lightning_fabric import Fabric

Device = Literal["auto", "cpu", "cuda"]

_GENERATOR_IN_USE = threading.RLock()


def resolve(device: Device) -> Literal["cpu", "cuda"]:
    if device == "cuda" and not torch.cuda.is_available():
        raise BagwiseError("device=cuda was asked for, but PyTorch finds no GPU. Use device=cpu.")
    return "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"


def answering_device(device: Device) -> Literal["cpu", "cuda"]:
    """A model that was trained with device=cuda still answers where there is no GPU."""
    return resolve("cpu" if device == "cpu" else "auto")


def has_cores_for_workers(device: Device) -> bool:
    """Not for a GPU, which a cluster may lend to one process only."""
    alone = launched_processes() == (1, 1) and not is_worker()
    return alone and resolve(device) == "cpu" and min(cores(), torch.get_num_threads()) > 1


def fabric_for(device: Device) -> "Fabric":
    return _fabric(resolve(device), *launched_processes())


@cache
def _fabric(accelerator: str, nodes: int, devices: int) -> "Fabric":
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment

    from bagwise.training.slurm import SrunStep

    logging.getLogger("lightning_fabric").setLevel(logging.ERROR)
    if nodes * devices == 1:
        return Fabric(accelerator=accelerator, devices=1, plugins=[LightningEnvironment()])
    if accelerator == "cuda" and (gpus := torch.cuda.device_count()) < devices:
        raise BagwiseError(
            f"A node's {devices} processes must each see {devices} GPUs, and this one sees {gpus}. "
            "Start fewer, give srun --gpus-per-node, or use --set device=cpu."
        )
    launcher = TorchElasticEnvironment() if under_torchrun() else SrunStep()
    fabric = Fabric(
        accelerator=accelerator,
        strategy="ddp",
        devices=devices,
        num_nodes=nodes,
        plugins=[launcher],
    )
    fabric.launch()
    return fabric


@contextmanager
def own_generator(device: Device = "cpu") -> Iterator[None]:
    """Borrow PyTorch's one global generator from other threads, and put its state back afterwards.

    Dropout and initial weights can come from no other.
    """
    gpus = [torch.cuda.current_device()] if resolve(device) == "cuda" else []
    with _GENERATOR_IN_USE, torch.random.fork_rng(gpus):
        yield


@contextmanager
def repeatable(device: Device) -> Iterator[None]:
    """For training whose result depends on its seeds alone."""
    with own_generator(device), torch.backends.cudnn.flags(enabled=True, deterministic=True):
        yield


def seed_torch(seed: int, device: torch.device) -> None:
    """As `torch.manual_seed`, which is too slow to call at every step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
