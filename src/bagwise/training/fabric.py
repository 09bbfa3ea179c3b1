"""Lightning Fabric, set up for this process alone or for those that torchrun or SLURM started."""

import logging
import os
from functools import cache

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from bagwise.errors import BagwiseError
from bagwise.training.devices import Device, resolve
from bagwise.training.processes import launched_processes, under_torchrun


def fabric_for(device: Device) -> Fabric:
    return _fabric(resolve(device), *launched_processes())


@cache
def _fabric(accelerator: str, nodes: int, devices: int) -> Fabric:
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


class SrunStep(SLURMEnvironment):
    """Fabric's own reads the job and not the step, refuses `-n`, and is passed over in `salloc`."""

    def __init__(self) -> None:
        self.auto_requeue = False

    @property
    def main_address(self) -> str:
        first = self.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"])
        return os.environ.setdefault("MASTER_ADDR", first)

    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        if "," in os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""):
            raise BagwiseError("Each node needs as many tasks. Give srun --ntasks-per-node.")
