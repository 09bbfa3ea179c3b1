"""A Dask cluster on loopback, whose workers are real processes that nothing restarts."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]


@contextmanager
def loopback_cluster(*, workers, allowed_failures=3):
    """Yield the scheduler's address and the workers' processes."""
    from distributed import Client, LocalCluster

    with LocalCluster(
        n_workers=0,
        processes=True,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"allowed_failures": allowed_failures, "dashboard": False},
        silence_logs=50,
    ) as scheduler:
        address = scheduler.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--nthreads=1"]
        command += ["--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        processes = [
            subprocess.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.DEVNULL)
            for _ in range(workers)
        ]
        try:
            with Client(address, set_as_default=False) as client:
                client.wait_for_workers(workers, timeout=120)
            yield address, processes
        finally:
            for process in processes:
                process.kill()
                process.wait()
