"""bagwise beside the published TensorFlow recipe of E2E-Att-GP, on copies of one real scan.

    python -m benchmarks.published BASELINE_PYTHON published_recipe.py

The recipe times its network alone, on tensors in memory and after a warm-up. bagwise is timed from
DICOM files to its tables and report; its command line includes starting Python as well.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pydicom

COPIES, TRAINING_COPIES = 100, 8

_PREDICT = """
import sys, time
from bagwise.workflows.predict import predict
model, folder = sys.argv[1:]
predict(model, f"{folder}/one", f"{folder}/warm-up")
started = time.perf_counter()
predict(model, f"{folder}/copies", f"{folder}/out-{time.time()}")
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
    """A process's output, wall time and peak memory in GB."""
    started = time.perf_counter()
    with subprocess.Popen([*map(str, line)], stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{line} failed")
    return output, time.perf_counter() - started, usage.ru_maxrss / 1e6


def write_copies(scan, folder, count):
    study = str(pydicom.dcmread(next(scan.iterdir())).StudyInstanceUID).encode()
    for file in scan.iterdir():
        content = file.read_bytes()
        for number in range(count):
            copy = folder / f"scan-{number:03d}" / file.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content.replace(study, study[:-3] + b"%03d" % number, 1))


def main():
    python, recipe = sys.argv[1:]
    scan = Path(os.environ["BAGWISE_DATA"]) / "dicom" / "rsna_one_scan"
    baselines = {"predict": [], "train": []}
    print("| work | s a scan | peak GB | against oneDNN on | against oneDNN off |")
    print("|---|---|---|---|---|")

    def row(work, job, seconds, memory):
        ratios = [f"{baseline / seconds:.1f}x" for baseline in baselines.get(job, [])] or ["", ""]
        print(f"| {work} | {seconds:.3f} | {memory:.2f} | {' | '.join(ratios)} |", flush=True)

    # TensorFlow turns oneDNN on by itself only on some processors, and it matters greatly.
    for job, times in baselines.items():
        for state, flag in {"on": "1", "off": "0"}.items():
            os.environ["TF_ENABLE_ONEDNN_OPTS"] = flag
            output, _, memory = measured(python, recipe, job, "--scans", 3)
            times.append(json.loads(output)["seconds_per_scan"])
            row(f"published recipe, {job}, oneDNN {state}", None, times[-1], memory)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["BAGWISE_CACHE"] = f"{folder}/cache"
        write_copies(scan, folder / "copies", COPIES)
        write_copies(scan, folder / "one", 1)
        os.sync()
        train = [sys.executable, "-c", _TRAIN, folder, TRAINING_COPIES]
        memory = measured(*train, 4)[2]
        _, one_epoch, four_epochs = map(float, measured(*train, 1, 1, 4)[0].split())
        row("att-gp, train", "train", (four_epochs - one_epoch) / 3 / TRAINING_COPIES, memory)
        command = [sys.executable, "-m", "bagwise", "predict"]
        for title, model in {"att-gp": folder / "att-gp.bagwise", "starter": "starter"}.items():
            os.environ["BAGWISE_CACHE"] = f"{folder}/cache-{title}-python"
            output, _, memory = measured(sys.executable, "-c", _PREDICT, model, folder)
            row(f"{title}, predict, Python", "predict", float(output) / COPIES, memory)
            os.environ["BAGWISE_CACHE"] = f"{folder}/cache-{title}-command"
            _, seconds, memory = measured(*command, model, folder / "copies", "-o", folder / title)
            row(f"{title}, predict, command line", "predict", seconds / COPIES, memory)
        _, seconds, _ = measured(*command, "starter", scan, "-o", folder / "cold")
        print(f"\nOne scan with the starter model from a cold start: {seconds:.1f} s")
        print(f"bagwise --help: {measured(sys.executable, '-m', 'bagwise', '--help')[1]:.2f} s")


if __name__ == "__main__":
    main()
