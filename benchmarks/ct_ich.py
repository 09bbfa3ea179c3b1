"""The default hemorrhage model on the five folds of CT-ICH, and its ablations.

    python -m benchmarks.ct_ich [VARIANT:SEED[:FOLD] ...]

Each fold's answers are saved as it ends and are not computed again. The tables cover whatever
runs are complete. Slice labels are read for scoring only.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bagwise
from bagwise.stats import metrics
from bagwise.utils.files import write_atomically

VARIANTS = {"default": {}, "no-simulation": {"simulate": False}, "no-gp": {"gp": False}}
RUNS = ["default:0", "default:1", "no-simulation:0", "no-gp:0"]
RESULTS = Path("benchmark-results/ct_ich")


def run_fold(data, cohort, variant, seed, fold):
    path = RESULTS / f"{variant}-{seed}-{fold}.json"
    if path.exists():
        return
    scans = bagwise.read_scans(data / "scans", image_window="40/120")
    training, test = cohort[cohort.fold != fold], cohort[cohort.fold == fold]
    model = bagwise.make_model("auto", task="hemorrhage", random_state=seed, **VARIANTS[variant])
    started = time.perf_counter()
    model.fit([scans[name] for name in training.scan], training.hemorrhage.to_numpy())
    seconds = time.perf_counter() - started
    answers = {
        name: {
            "probability": answer.probability,
            "uncertainty": answer.uncertainty,
            "doubt": answer.warning,
            "scores": answer.scores.tolist(),
            "seconds": seconds,
        }
        for name, answer in zip(
            test.scan, model.explain_all([scans[name] for name in test.scan]), strict=True
        )
    }
    write_atomically(path, json.dumps(answers))
    print(f"{variant}, seed {seed}, fold {fold}: trained in {seconds:.0f} s", file=sys.stderr)


def pooled(variant, seed, cohort):
    answers = {}
    for path in RESULTS.glob(f"{variant}-{seed}-*.json"):
        answers |= json.loads(path.read_text())
    return pd.DataFrame([answers[n] for n in cohort.scan]) if len(answers) == len(cohort) else None


def figures(answers, cohort, slice_labels):
    truth, probability = cohort.hemorrhage.to_numpy(), answers.probability.to_numpy()
    of_scans = metrics.scan_metrics(truth, probability)
    of_slices = metrics.slice_metrics(slice_labels, list(map(np.array, answers.scores)))
    wrong = (probability >= 0.5) != truth
    rankings = {"uncertainty": answers.uncertainty, "distance from 0.5": -abs(probability - 0.5)}
    subsets = {
        "folds 0-2": cohort.fold <= 2,
        "folds 3-4": cohort.fold >= 3,
        "patients up to 097": cohort.scan <= "097",
        "no fracture": cohort.fracture == 0,
    }
    return {
        "scan AUC": of_scans["auc"],
        "slice AUC": of_slices["slice_auc"],
        "top slice has blood": of_slices["top_slice_hit"],
        "Brier score": of_scans["brier"],
        "sensitivity": of_scans["recall"],
        "specificity": of_scans["specificity"],
        **{
            f"errors in the surest 70%, by {name}": metrics.certainty_metrics(wrong, ranking)[
                "certain_error_ratio"
            ]
            for name, ranking in rankings.items()
        },
        **{
            f"scan AUC, {name}": metrics.auc(truth[rows], probability[rows])
            for name, rows in subsets.items()
        },
    }


def main():
    data = Path(os.environ["BAGWISE_DATA"]) / "ct_ich"
    cohort = pd.read_csv(data / "cohort.csv", dtype={"scan": str})
    for run in sys.argv[1:] or RUNS:
        variant, seed, *folds = run.split(":")
        for fold in folds or range(5):
            run_fold(data, cohort, variant, int(seed), int(fold))
    slices = pd.read_csv(data / "slice_labels.csv", dtype={"scan": str}).sort_values("slice")
    slice_labels = [slices[slices.scan == name].hemorrhage.to_numpy() for name in cohort.scan]
    columns = {}
    for run in RUNS:
        if (answers := pooled(*run.split(":"), cohort)) is not None:
            columns[run] = figures(answers, cohort, slice_labels)
            print(f"{run}: {answers.doubt.notna().sum()} scans doubted", file=sys.stderr)
    seeds = [found for run, found in columns.items() if run.startswith("default")]
    print("| | mean of the default's seeds |", " | ".join(columns), "|")
    print("|---" * (2 + len(columns)) + "|")
    for name in seeds[0] if seeds else []:
        mean = np.mean([found[name].value for found in seeds])
        print(f"| {name} | {mean:.3f} |", " | ".join(str(c[name]) for c in columns.values()), "|")


if __name__ == "__main__":
    main()
