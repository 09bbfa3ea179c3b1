"""Whether `predict` and `train` stay flat as the cohort grows: `python -m benchmarks.long_runs`.

Each run has a process of its own. Its clocks start after the imports and a small warm-up, so
that start-up does not flatter the longer run.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from bagwise.synthetic import heads
from bagwise.synthetic.dicom import write_series

_SIZE, _SLICES = 256, 12


def train(data: Path, path: Path, size: int) -> None:
    from bagwise import make_model, read_scans

    model = make_model("att-gp", task="hemorrhage", encoder="paper", image_size=size, epochs=1)
    scans = read_scans(data)
    model.fit(scans, np.arange(len(scans)) % 2).save(path)


def predicted(model: Path, output: Path, data: Path) -> None:
    from bagwise.workflows.predict import predict

    assert not predict(model, data, output / data.name).run.refused


def measure(work: Callable[[Path], None], warm_up: Path, data: Path) -> tuple[float, float]:
    """Seconds of CPU time, and the process's peak memory in MB."""
    work(warm_up)
    started = time.process_time()
    work(data)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - started, peak / (1e6 if sys.platform == "darwin" else 1e3)


def write_copies(folder: Path, count: int, volumes: list[np.ndarray]) -> None:
    for number in range(count):
        # Identical pixels would count as one patient.
        hu = np.roll(volumes[number % len(volumes)], divmod(number // len(volumes), 10), (1, 2))
        name = f"study-{number:04d}"
        spacing = 240 / hu.shape[1]
        write_series(folder / name, hu, key=name, spacing=spacing, thickness=5, body_part="HEAD")


def main() -> None:
    random = np.random.default_rng(0)
    small = [
        heads.draw_head(random, bleeds=n % 2, size=_SIZE, slices=_SLICES)[0] for n in range(10)
    ]
    tall = np.tile(heads.draw_head(random, bleeds=1, size=512, slices=12)[0], (50, 1, 1))
    print("| att-gp | on | CPU ms per scan | peak MB |\n|---|---|---:|---:|")
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh,
    ):
        os.environ["BAGWISE_CACHE"] = f"{scratch}/cache"
        few = Path(scratch, "few")
        write_copies(few, 4, small)
        for count, volumes in [(100, small), (1000, small), (1, [tall])]:
            slices, size = volumes[0].shape[:2]
            model, data, output = (Path(scratch, f"{name}{count}") for name in ("m", "in", "out"))
            fresh.submit(train, few, model, size).result()
            write_copies(data, count, volumes)
            jobs = {"predict": (partial(predicted, model, output), few / "study-0000")}
            if count > 1:
                jobs["one epoch of train"] = (partial(train, path=model, size=size), few)
            for name, (work, warm_up) in jobs.items():
                seconds, peak = fresh.submit(measure, work, warm_up, data).result()
                cohort = f"{count:,} × {slices} slices of {size} px"
                print(f"| {name} | {cohort} | {1000 * seconds / count:.0f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
