"""Whether `predict` stays flat as the cohort grows: `python -m benchmarks.long_runs`.

Each run has a process of its own. Its clocks start after the imports and one warm-up scan, so
that start-up does not flatter the longer run.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from bagwise.synthetic import heads
from bagwise.synthetic.dicom import write_series

_SIZE, _SLICES = 256, 12


def train(data: Path, path: Path, size: int) -> None:
    from bagwise import make_model, read_scans

    model = make_model("att-gp", task="hemorrhage", image_size=size, epochs=1)
    model.fit(read_scans(data)[:4], [0, 1, 0, 1]).save(path)


def measure(model: Path, warm_up: Path, data: Path, output: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds, and the process's peak memory in MB."""
    from bagwise.workflows.predict import predict

    predict(model, warm_up, output / "warm-up")
    wall, cpu = time.perf_counter(), time.process_time()
    assert not predict(model, data, output).run.refused
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - wall, time.process_time() - cpu, megabytes


def write_copies(folder: Path, count: int, volumes: list[np.ndarray]) -> None:
    for number in range(count):
        hu, name = volumes[number % len(volumes)], f"study-{number:04d}"
        spacing = 240 / hu.shape[1]
        write_series(folder / name, hu, key=name, spacing=spacing, thickness=5, body_part="HEAD")


def main() -> None:
    random = np.random.default_rng(0)
    small = [
        heads.draw_head(random, bleeds=n % 2, size=_SIZE, slices=_SLICES)[0] for n in range(10)
    ]
    tall = np.tile(heads.draw_head(random, bleeds=1, size=512, slices=12)[0], (50, 1, 1))
    runs = [(100, small), (1000, small), (1, [tall])]
    print("| att-gp on | wall ms a scan | CPU ms a scan | peak MB |\n|---|---:|---:|---:|")
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh,
    ):
        few = Path(scratch, "few")
        write_copies(few, 4, small)
        for count, volumes in runs:
            slices, size = volumes[0].shape[:2]
            model, data, output = (
                Path(scratch, name) for name in (f"{size}", f"in{count}", f"out{count}")
            )
            if not model.exists():
                fresh.submit(train, few, model, size).result()
            write_copies(data, count, volumes)
            wall, cpu, peak = fresh.submit(
                measure, model, few / "study-0000", data, output
            ).result()
            print(
                f"| {count:,} × {slices} slices of {size} px | {1000 * wall / count:.0f} "
                f"| {1000 * cpu / count:.0f} | {peak:.0f} |"
            )


if __name__ == "__main__":
    main()
