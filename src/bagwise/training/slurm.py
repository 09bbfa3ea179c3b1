"""The processes of one `srun`, for Fabric."""

import os

from lightning_fabric.plugins.environments import SLURMEnvironment

from bagwise.errors import BagwiseError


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
