"""How fast a large export is indexed, and what damaged studies cost.

    python -m benchmarks.indexing [--studies 100 1000] [--no-predict]

Each time is that of `read_scans` in a new process, with its imports. The files are in the
operating system's cache. Their headers have about 140 elements, as a scanner's do.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bagwise.synthetic import heads
from benchmarks.case import command
from benchmarks.trees import write_tree

SLICES = 30
_TIMED = """
import json, sys, time
start = time.perf_counter()
import bagwise
scans = bagwise.read_scans(sys.argv[1])
print(json.dumps([time.perf_counter() - start, sum(len(scan.sources) for scan in scans)]))
"""


def index_seconds(tree: Path, files: int) -> float:
    done = subprocess.run([sys.executable, "-c", _TIMED, tree], capture_output=True, check=True)
    seconds, found = json.loads(done.stdout)
    if found != files:
        raise RuntimeError(f"{found} of {files} files were found.")
    return seconds


def predict_with_damage(tree: Path, folder: Path) -> str:
    """Cut one file short in every 20th study, and predict the whole tree."""
    studies = sorted(tree.iterdir())
    for number, study in enumerate(studies[::20]):
        path = sorted(study.iterdir())[number % SLICES]
        os.truncate(path, path.stat().st_size * (number % 10) // 10)
    heads.write_sheets(folder, heads.write_studies(folder / "train", 12, seed=0, size=64, slices=4))
    model, quick = (
        folder / "model.bagwise",
        ("--set=encoder=paper", "--set=epochs=1", "--set=image_size=64"),
    )
    sheet = folder / "labels.csv"
    command(
        "train", folder / "train", "--labels", sheet, "--model", "att-mil", *quick, "-o", model
    )()
    line = [sys.executable, "-m", "bagwise", "predict", model, tree, "-o", folder / "results"]
    done = subprocess.run([*line, "--no-pictures"], capture_output=True, text=True, check=False)
    with (folder / "results/predictions.csv").open(newline="") as file:
        predicted = {row["scan"] for row in csv.DictReader(file) if row["probability"]}
    damaged = {study.name for study in studies[::20]}
    named = sum(f"Refused {name}: " in done.stderr for name in damaged)
    return (
        f"With {len(damaged)} of {len(studies)} studies damaged: {named} named, "
        f"{len(predicted & damaged)} of them predicted, {len(predicted - damaged)} of the other "
        f"{len(studies) - len(damaged)} predicted, exit status {done.returncode}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, nargs="+", default=[100, 300, 1000])
    parser.add_argument("--predict", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    print("| studies | files | first (s) | files a second | ms a study | from the cache (s) |")
    print("|---:|---:|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["BAGWISE_CACHE"] = str(folder / "cache")
        for studies in arguments.studies:
            tree, files = folder / f"tree-{studies}", studies * SLICES
            write_tree(tree, "plain DICOM", studies=studies, slices=SLICES, size=64)
            first, again = index_seconds(tree, files), index_seconds(tree, files)
            print(
                f"| {studies:,} | {files:,} | {first:.2f} | {files / first:,.0f} "
                f"| {1000 * first / studies:.1f} | {again:.2f} |"
            )
        if arguments.predict:
            print(f"\n{predict_with_damage(tree, folder)}")


if __name__ == "__main__":
    main()
