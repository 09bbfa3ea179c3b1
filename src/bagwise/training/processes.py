"""The processes that torchrun or SLURM started for one training run."""

import multiprocessing
import os
import threading


def is_worker() -> bool:
    """Whether joblib, Dask or the like started this process or thread."""
    in_thread = threading.current_thread() != threading.main_thread()
    return in_thread or multiprocessing.parent_process() is not None


def under_torchrun() -> bool:
    return "LOCAL_WORLD_SIZE" in os.environ


def launched_processes() -> tuple[int, int]:
    """Nodes, and processes on each. Workers train alone, wherever they run."""
    environment = os.environ
    if is_worker():
        return 1, 1
    if under_torchrun():
        local = int(environment["LOCAL_WORLD_SIZE"])
        return int(environment["WORLD_SIZE"]) // local, local
    # A shell from `srun --pty` is the one task that runs, however many were asked for.
    if "SLURM_PTY_PORT" in environment and os.isatty(0):
        return 1, 1
    # Only srun sets these. A batch script alone has SLURM_NTASKS, but just one process.
    nodes = int(environment.get("SLURM_STEP_NUM_NODES", 1))
    return nodes, int(environment.get("SLURM_STEP_NUM_TASKS", 1)) // nodes


def is_first_process() -> bool:
    """Whether this is the one process that writes."""
    rank = os.environ.get("RANK") or os.environ.get("SLURM_PROCID", "0")
    return launched_processes() == (1, 1) or int(rank) == 0
