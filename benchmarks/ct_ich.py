"""Hemorrhage models on the five folds of CT-ICH.

    python -m benchmarks.ct_ich [VARIANT:SEED[:FOLD] ...]

Each fold's model is saved as it ends and is not trained again. The tables cover the folds that
were asked for, and the probabilities are saved beside the models. Slice labels, subtypes and
masks are read for scoring only.
"""

import os
import sys
import time
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import bagwise
from bagwise.stats import metrics

# The starter has seen these scans, so every variant starts from nothing.
VARIANTS = {
    "default": ("auto", {}),
    "no-simulation": ("auto", {"simulate": False}),
    "no-gp": ("auto", {"gp": False}),
    "att-gp": ("att-gp", {}),
    "gp-att": ("gp-att", {}),
    "att-mil": ("att-mil", {}),
}
RUNS = ["default:0", "att-gp:0"]
RESULTS = Path("benchmark-results/ct_ich")


@cache
def ct_ich():
    """The folder, the table of patients, and the scans."""
    folder = Path(os.environ["BAGWISE_DATA"]) / "ct_ich"
    cohort = pd.read_csv(folder / "cohort.csv", dtype={"scan": str})
    return folder, cohort, bagwise.read_scans(folder / "scans", image_window="40/120")


@cache
def fold_model(variant, seed, fold):
    path = RESULTS / f"{variant}-{seed}-{fold}.bagwise"
    if not path.exists():
        _, cohort, scans = ct_ich()
        name, settings = VARIANTS[variant]
        if name != "auto":
            # These are the very encoders that the model would train for itself.
            fold_model("default", seed, fold)
            settings = {"encoder_weights": str(RESULTS / f"default-{seed}-{fold}.bagwise")}
        model = bagwise.make_model(name, task="hemorrhage", random_state=seed, **settings)
        training, started = cohort[cohort.fold != fold], time.process_time()
        model.fit([scans[scan] for scan in training.scan], training.hemorrhage.to_numpy())
        assert len(model.training_digests_) == len(training), "It started from the starter."
        RESULTS.mkdir(parents=True, exist_ok=True)
        model.save(path)
        print(f"{path.stem}: {time.process_time() - started:.0f} s of CPU", file=sys.stderr)
    return bagwise.load_model(path)


def scored(model, patient):
    """One held-out scan's row."""
    folder, _, scans = ct_ich()
    scan = scans[patient.scan]
    prediction = model.explain(scan)
    row = {
        "probability": prediction.probability,
        "verdict": prediction.verdict,
        "scores": prediction.slice_scores,
        "has_heat": bool(prediction.heatmaps.any()),
    }
    if patient.hemorrhage and getattr(model, "simulate", True):
        segmentation = bagwise.segment(model, scan, prediction)
        if segmentation.bleeds:
            row["subtype_is_right"] = getattr(patient, segmentation.bleeds[0].subtype)
        names = [Path(source).stem for source in scan.sources]
        row["overlaps"] = [
            overlap(cv2.imread(str(path), 0) > 127, segmentation.labels[names.index(path.stem)] > 0)
            for path in sorted(folder.glob(f"masks/{patient.scan}/*.png"))
        ]
    return row


def overlap(y_true, y_pred):
    """The numerator and the denominator of Dice."""
    return 2 * int((y_true & y_pred).sum()), int(y_true.sum() + y_pred.sum())


def figures(table):
    slices = pd.read_csv(ct_ich()[0] / "slice_labels.csv", dtype={"scan": str}).sort_values("slice")
    slice_labels = [slices[slices.scan == name].hemorrhage.to_numpy() for name in table.scan]
    y_true, y_score = table.hemorrhage.to_numpy(), table.probability.to_numpy()
    of_slices = metrics.slice_metrics(slice_labels, list(table.scores))
    positives, negatives = table[y_true == 1], table[y_true == 0]
    subsets = {
        "folds 0-2": table.fold <= 2,
        "folds 3-4": table.fold >= 3,
        "patients up to 097": table.scan <= "097",
        "no fracture": table.fracture == 0,
    }
    return {
        "scan AUC": metrics.auc(y_true, y_score),
        "slice AUC": of_slices["slice_auc"],
        "top slice has blood": of_slices["top_slice_hit"],
        "Brier score": f"{np.mean((y_score - y_true) ** 2):.3f}",
        "bleeds called positive": share(positives.verdict == "positive"),
        "others not called positive": share(negatives.verdict != "positive"),
        "indeterminate": share(table.verdict == "indeterminate"),
        "scans not called positive that show heat": share(
            table.has_heat[table.verdict != "positive"]
        ),
        **{
            f"scan AUC, {name}": metrics.auc(y_true[rows], y_score[rows])
            for name, rows in subsets.items()
            if rows.any()
        },
        **(outline_figures(positives) if "subtype_is_right" in table else {}),
    }


def outline_figures(positives):
    """A bleed that was missed has no subtype and no outline, and counts as wrong."""
    by_scan = [np.array(pairs) for pairs in positives.overlaps if pairs]
    by_slice = np.concatenate(by_scan)
    return {
        "subtype is right, of all bleeds": share(positives.subtype_is_right == 1),
        "subtype is right, of those outlined": share(positives.subtype_is_right.dropna() == 1),
        "Dice, all outlined pixels": f"{np.divide(*by_slice.sum(axis=0)):.3f}",
        "Dice, mean of the slices": f"{np.mean(np.divide(*by_slice.T)):.3f}",
        "Dice, each scan": ", ".join(f"{np.divide(*pairs.sum(axis=0)):.2f}" for pairs in by_scan),
    }


def share(flags):
    return f"{flags.mean():.0%} ({flags.sum()} of {len(flags)})"


def main():
    cohort, columns = ct_ich()[1], {}
    for run in sys.argv[1:] or RUNS:
        variant, seed, *folds = run.split(":")
        patients = cohort[cohort.fold.isin(list(map(int, folds or range(5))))]
        rows = [scored(fold_model(variant, int(seed), p.fold), p) for p in patients.itertuples()]
        table = patients.reset_index().join(pd.DataFrame(rows))
        table[["scan", "probability"]].to_csv(RESULTS / f"{run.replace(':', '-')}.csv", index=False)
        columns[run] = figures(table)
    print("| |", " | ".join(columns), "|")
    print("|---" * (1 + len(columns)) + "|")
    for name in next(iter(columns.values())):
        print(f"| {name} |", " | ".join(str(c.get(name, "")) for c in columns.values()), "|")


if __name__ == "__main__":
    main()
