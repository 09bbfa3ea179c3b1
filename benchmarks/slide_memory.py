"""Peak memory of the commands on slide-sized feature bags, and on ten times as many.

    python -m benchmarks.slide_memory [--features 1024] [--commands check train predict compare]

Each bag is an HDF5 file of 10,000 x 1,024 float32 features with coordinates: 41 MB. The first set
is random throughout. In the tenfold set only each bag's first 100 tiles are, and the rest of the
file is a hole that reads as zeros, which saves 40 GB of disk. Every bag still differs from every
other, and is read and computed on in full. `att-mil` trains for one epoch. Memory is the
command's peak resident size; for `compare`, that of its largest process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

TILES, WRITTEN_IF_SPARSE = 10_000, 100
COMMANDS = {
    "check": "check bags --labels labels.csv -o checked",
    "train": "train bags --labels labels.csv --model att-mil --set epochs=1 -o model.bagwise",
    "predict": "predict model.bagwise bags -o results",
    "compare": "compare bags --labels labels.csv --model att-mil --set epochs=1 --folds 2 -o c",
}


def write_bags(folder: Path, count: int, features: int, *, sparse: bool) -> None:
    rng = np.random.default_rng(0)
    corners = 256 * np.column_stack(np.divmod(np.arange(TILES), 100))
    (folder / "bags/h5_files").mkdir(parents=True)
    for number in range(count):
        values = rng.random((WRITTEN_IF_SPARSE if sparse else TILES, features), np.float32)
        values[:50, :100] += number % 2
        with h5py.File(folder / f"bags/h5_files/slide_{number}.h5", "w") as file:
            file.create_dataset("features", (TILES, features), np.float32)[: len(values)] = values
            file["coords"] = corners
    rows = (f"case_{number},slide_{number},{number % 2}" for number in range(count))
    (folder / "labels.csv").write_text("\n".join(["case_id,slide_id,label", *rows]))


def measure(command: str, folder: Path) -> tuple[float, float]:
    """The peak resident gigabytes, and the processor's seconds."""
    process = subprocess.Popen(
        [sys.executable, "-m", "bagwise", *command.split()],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"BAGWISE_CACHE": str(folder / "cache")},
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"bagwise {command} failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_maxrss * unit / 1e9, usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bags", type=int, default=100)
    parser.add_argument("--features", type=int, default=1024)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=["train", "predict"])
    options = parser.parse_args()
    for times in options.times:
        count = times * options.bags
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            write_bags(folder, count, options.features, sparse=times > 1)
            print(
                f"{count:,} bags, {count * TILES * options.features * 4 / 1e9:.1f} GB", flush=True
            )
            for name in options.commands:
                peak, seconds = measure(COMMANDS[name], folder)
                print(f"  {name}: {peak:.2f} GB, {seconds:.0f} s of processor time", flush=True)
            for path in sorted(folder.glob("results/*")):
                files = list(path.iterdir()) if path.is_dir() else [path]
                print(f"  {path.name}: {sum(f.stat().st_size for f in files) / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
