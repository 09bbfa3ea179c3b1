"""Where training runs: a CPU, a GPU, or the processes that torchrun or SLURM started."""

import logging
import multiprocessing
import os
import threading
from functools import cache
from typing import TYPE_CHECKING, Literal

import torch

from bagwise.errors import BagwiseError

if TYPE_CHECKING:
    from lightning_fabric import Fabric

Device = Literal["auto", "cpu", "cuda"]


def resolve(device: Device) -> Literal["cpu", "cuda"]:
    if device == "cuda" and not torch.cuda.is_available():
        raise BagwiseError("device=cuda was asked for, but PyTorch finds no GPU. Use device=cpu.")
    return "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"


def fabric_for(device: Device) -> "Fabric":
    return _fabric(resolve(device), *_launched_processes())


def _launched_processes() -> tuple[int, int]:
    """Nodes, and processes on each. Workers of joblib or Dask train alone, wherever they run."""
    environment = os.environ
    if multiprocessing.parent_process() or threading.current_thread() != threading.main_thread():
        return 1, 1
    if "LOCAL_WORLD_SIZE" in environment:
        local = int(environment["LOCAL_WORLD_SIZE"])
        return int(environment["WORLD_SIZE"]) // local, local
    # Only srun sets these. A batch script alone has SLURM_NTASKS, but just one process.
    nodes = int(environment.get("SLURM_STEP_NUM_NODES", 1))
    return nodes, int(environment.get("SLURM_STEP_NUM_TASKS", 1)) // nodes


@cache
def _fabric(accelerator: str, nodes: int, devices: int) -> "Fabric":
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments import LightningEnvironment

    logging.getLogger("lightning_fabric").setLevel(logging.ERROR)
    if nodes * devices == 1:
        return Fabric(accelerator=accelerator, devices=1, plugins=[LightningEnvironment()])
    fabric = Fabric(accelerator=accelerator, strategy="ddp", devices=devices, num_nodes=nodes)
    fabric.launch()
    return fabric


def seed_torch(seed: int, device: torch.device) -> None:
    """As `torch.manual_seed`, which is too slow to call at every step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
