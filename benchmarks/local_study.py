"""What a hospital's own labels bring, on the five sets of public slice features.

python -m benchmarks.local_study [calibration | slice-labels]
"""

import sys

import numpy as np
import pandas as pd
from sklearn.metrics import brier_score_loss, recall_score, roc_auc_score
from sklearn.model_selection import train_test_split

from bagwise import make_model, read_bags
from benchmarks.feature_sets import print_header, print_row, public_bags, public_file

RUNS = range(5)


def halves(labels: np.ndarray, run: int) -> list[np.ndarray]:
    return train_test_split(
        np.arange(len(labels)), test_size=0.5, stratify=labels, random_state=run
    )


def calibration() -> None:
    """RSNA's default model, calibrated on half of CQ500 for 90% sensitivity; the other half."""
    scores = np.empty((len(RUNS), 2, 3))
    for run in RUNS:
        model = make_model("auto").fit(*public_bags(f"slice_features/rsna_{run}.csv"))
        bags, y = public_bags(f"slice_features/cq500_{run}.csv")
        local, test = halves(y, run)
        calibrated = model.recalibrated([bags[n] for n in local], y[local], target_sensitivity=0.9)
        for side, one in enumerate((model, calibrated)):
            new = one.explain_all([bags[n] for n in test])
            rates = recall_score(y[test], new.positive, average=None)[::-1]
            scores[run, side] = *rates, brier_score_loss(y[test], new.probability)
    print_header("", "sensitivity", "specificity", "Brier score")
    for name, runs in zip(("before", "after"), scores.transpose(1, 2, 0), strict=True):
        print_row(name, *(f"{v.mean():.3f} ({v.min():.3f} to {v.max():.3f})" for v in runs))


def slice_labels() -> None:
    """`att-mil` on half of RSNA's scans, with slice labels for a share of them; the other half."""
    table = pd.read_csv(public_file("slice_features/rsna_slice_labels.csv"))
    by_scan = {scan: rows.to_numpy() for scan, rows in table.groupby("scan").hemorrhage}
    print_header("scans with slice labels", "AUC", "slice AUC")
    for share in (0, 0.25, 1):
        aucs = []
        for run in RUNS:
            bags = read_bags(public_file(f"slice_features/rsna_{run}.csv"))
            y, marks = np.array(bags.labels, dtype=int), [by_scan[id_] for id_ in bags.ids]
            train, test = halves(y, run)
            given = [marks[n] if k < share * len(train) else None for k, n in enumerate(train)]
            model = make_model("att-mil")
            model.fit([bags[n] for n in train], y[train], slice_labels=given if share else None)
            new = model.explain_all([bags[n] for n in test])
            slices = np.hstack([[marks[n], one.scores] for n, one in zip(test, new, strict=True)])
            aucs.append([roc_auc_score(y[test], new.probability), roc_auc_score(*slices)])
        print_row(f"{share:.0%}", *(f"{auc:.3f}" for auc in np.mean(aucs, axis=0)))


if __name__ == "__main__":
    parts = {"calibration": calibration, "slice-labels": slice_labels}
    for part in sys.argv[1:] or parts:
        parts[part]()
