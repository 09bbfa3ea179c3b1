"""bagwise beside the published TensorFlow recipe of E2E-Att-GP, on copies of one real scan.

    python -m benchmarks.published BASELINE_PYTHON published_recipe.py [--scans N] [--parts ...]

Both sides start from DICOM files, after a warm-up. The recipe stops at its probability, and bagwise
goes on to its tables and report. The command line's time includes starting Python as well.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pydicom

PARTS = ("starter", "att-gp", "train")
TRAINING_COPIES = 8

_PREDICT = """
import sys, time, bagwise
from bagwise.workflows.predict import predict
model, folder, precision = sys.argv[1:]
def loaded():
    fitted = bagwise.load_model(model)
    return fitted.set_params(precision=precision) if precision else fitted
predict(loaded(), f"{folder}/one", f"{folder}/warm-up-{time.time()}")
started = time.perf_counter()
predict(loaded(), f"{folder}/copies", f"{folder}/out-{time.time()}")
print(time.perf_counter() - started)
"""
_TRAIN = """
import sys, time, bagwise
folder, count = sys.argv[1], int(sys.argv[2])
scans = bagwise.read_scans(f"{folder}/copies")[:count]
for epochs in map(int, sys.argv[3:]):
    settings = {"encoder": "paper", "epochs": epochs, "validation_fraction": 0}
    model = bagwise.make_model("att-gp", task="hemorrhage", **settings)
    started = time.perf_counter()
    model.fit(scans, [0, 1] * (count // 2))
    print(time.perf_counter() - started)
model.save(f"{folder}/att-gp.bagwise")
"""


def measured(*line):
    """A process's output, wall time and peak memory in GB. It starts without a cache."""
    with tempfile.TemporaryDirectory() as cache:
        settings = {"stdout": subprocess.PIPE, "env": os.environ | {"BAGWISE_CACHE": cache}}
        started = time.perf_counter()
        with subprocess.Popen([*map(str, line)], text=True, **settings) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        raise RuntimeError(f"{line} failed")
    return output, seconds, usage.ru_maxrss / 1e6


def write_copies(scan, folder, count):
    study = str(pydicom.dcmread(next(scan.iterdir())).StudyInstanceUID).encode()
    for file in scan.iterdir():
        content = file.read_bytes()
        for number in range(count):
            copy = folder / f"scan-{number:03d}" / file.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content.replace(study, study[:-3] + b"%03d" % number, 1))


def row(work, seconds, memory, baseline=None):
    ratio = f"{baseline / seconds:.1f}x" if baseline else ""
    print(f"| {work} | {seconds:.3f} | {memory:.2f} | {ratio} |", flush=True)


def time_recipe(options, job, scans):
    line = options.python, options.recipe, job, "--scans", scans, "--dicom", options.scan
    output, _, memory = measured(*line)
    seconds = json.loads(output)["seconds_per_scan"]
    row(f"published recipe, {job}", seconds, memory)
    return seconds


def time_training(folder, baseline):
    """A fit's first epoch also fills the cache, so three further epochs are what is timed."""
    output, _, memory = measured(sys.executable, "-c", _TRAIN, folder, TRAINING_COPIES, 1, 1, 4)
    _, one_epoch, four_epochs = map(float, output.split())
    row("`att-gp`, train", (four_epochs - one_epoch) / 3 / TRAINING_COPIES, memory, baseline)


def time_prediction(title, model, folder, options, baseline):
    for precision in ["", *options.precisions]:
        output, _, memory = measured(sys.executable, "-c", _PREDICT, model, folder, precision)
        work = ", ".join(filter(None, [title, "predict", "Python", precision]))
        row(work, float(output) / options.scans, memory, baseline)
    command = sys.executable, "-m", "bagwise", "predict", model
    _, seconds, memory = measured(*command, folder / "copies", "-o", tempfile.mkdtemp(dir=folder))
    row(f"{title}, predict, command line", seconds / options.scans, memory, baseline)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="an interpreter that has TensorFlow and GPflux")
    parser.add_argument("recipe", help="published_recipe.py")
    parser.add_argument("--scans", type=int, default=100, help=f"at least {TRAINING_COPIES}")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--precisions",
        nargs="+",
        choices=["float32", "bfloat16"],
        default=[],
        help="to time too",
    )
    parser.add_argument("--starter", default="starter", help="a model file to time in its place")
    options = parser.parse_args()
    options.scan = Path(os.environ["BAGWISE_DATA"]) / "dicom" / "rsna_one_scan"

    print("| work | seconds per scan | peak memory, GB | speed against the recipe |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_copies(options.scan, folder / "copies", options.scans)
        write_copies(options.scan, folder / "one", 1)
        os.sync()
        if "train" in options.parts:
            time_training(folder, time_recipe(options, "train", scans=5))
        elif "att-gp" in options.parts:
            measured(sys.executable, "-c", _TRAIN, folder, 2, 1)
        if {"att-gp", "starter"} & set(options.parts):
            baseline = time_recipe(options, "predict", scans=15)
        if "att-gp" in options.parts:
            time_prediction("`att-gp`", folder / "att-gp.bagwise", folder, options, baseline)
        if "starter" in options.parts:
            time_prediction("starter", options.starter, folder, options, baseline)
            command = sys.executable, "-m", "bagwise"
            cold = measured(*command, "predict", options.starter, options.scan, "-o", folder / "1")
            print(f"\nOne scan with the starter from a cold start: {cold[1]:.1f} s")
            print(f"bagwise --help: {measured(*command, '--help')[1]:.2f} s")


if __name__ == "__main__":
    main()
