"""The patches task on the demo's synthetic heads: its AUC, and whether it finds the bleed.

    python -m benchmarks.patches [--seeds N] [--train N] [--test N]

Each seed makes other heads. The share of all patches that touch the bleed is the chance level.
"""

import argparse
import tempfile
import time

import numpy as np
from sklearn.metrics import roc_auc_score

from bagwise import make_model, read_scans
from bagwise.synthetic import heads
from bagwise.tasks.base import Instances
from benchmarks.feature_sets import print_header, print_row


def touching(patches: Instances, bleed: np.ndarray, side: float) -> np.ndarray:
    """Whether each patch, `side` millimetres wide, holds a voxel of the bleed."""
    slices, *pixels = np.nonzero(bleed)
    inside = (patches.spans[:, :1] <= slices) & (slices < patches.spans[:, 1:])
    for name, index in zip(("y_mm", "x_mm"), pixels, strict=True):
        place = ((index + 0.5) / bleed.shape[-1] - 0.5) * heads.FIELD_OF_VIEW
        inside &= np.abs(place - patches.coordinates[name][:, None]) < side / 2
    return inside.any(axis=1)


def measure(seed: int, train: int, test: int, folder: str) -> None:
    truths = heads.write_studies(folder, train + test, seed=seed)
    scans, y = read_scans(folder), [truth.label for truth in truths]
    began = time.process_time()
    model = make_model(task="patches", random_state=seed).fit(scans[:train], y[:train])
    seconds = time.process_time() - began
    probabilities, hits, chances = [], [], []
    for scan, truth in zip(scans[train:], truths[train:], strict=True):
        answer = model.explain(scan)
        probabilities.append(answer.probability)
        if truth.label:
            touches = touching(answer.instances, truth.mask, model.task_.patch_size)
            hits.append(touches[answer.scores.argmax()])
            chances.append(touches.mean())
    auc = roc_auc_score(y[train:], probabilities)
    found = f"{sum(hits)} of {len(hits)}"
    print_row(str(seed), f"{auc:.3f}", found, f"{np.mean(chances):.0%}", f"{seconds:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--train", type=int, default=60)
    parser.add_argument("--test", type=int, default=60)
    arguments = parser.parse_args()
    print_header("seed", "AUC", "top patch touches the bleed", "chance", "CPU s to train")
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as folder:
            measure(seed, arguments.train, arguments.test, folder)


if __name__ == "__main__":
    main()
