"""The starter on scans of other hospitals, on simulated bleeds, and as the start of training.

    python -m benchmarks.starter [slices] [scans] [volumes] [warm-start] [--model FILE]

The models that `warm-start` trains on RSNA's slices are measured and thrown away.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import bagwise
from bagwise.stats.metrics import auc
from bagwise.synthetic.heads import FIELD_OF_VIEW, THICKNESS, write_studies
from benchmarks.ct_ich import share

DATA = Path(os.environ.get("BAGWISE_DATA", "."))


def rsna_slices(folder):
    """The labels, and each slice as a scan of its own. Two blank slices are left out."""
    table = pd.read_csv(DATA / "rsna_slices" / "labels.csv")
    table["file"] = [DATA / "rsna_slices" / "slices" / f"{name}.png" for name in table.slice]
    table = table[[cv2.imread(str(file), 0).any() for file in table.file]].reset_index()
    for name, file in zip(table.slice, table.file, strict=True):
        (folder / name).mkdir()
        shutil.copy(file, folder / name / "1.png")
    scans = bagwise.read_scans(folder, image_window="40/80")
    return table, [scans[name] for name in table.slice]


def slices(model, folder):
    table, scans = rsna_slices(folder)
    predictions = model.explain_all(scans)
    y_true, y_score = table.hemorrhage.to_numpy(), predictions.probability
    print(f"Slice AUC on RSNA's {len(table)} slices: {auc(y_true, y_score)}")
    for subtype in ("intraparenchymal", "subdural", "subarachnoid"):
        rows = (y_true == 0) | (table[subtype] == 1)
        print(f"  {table[subtype].sum()} {subtype}: {auc(y_true[rows], y_score[rows])}")
    reaches = pd.Series(y_score >= model.threshold_)
    print(f"At the threshold, {model.threshold_:.2f}, it finds {share(reaches[y_true == 1])}")
    print(f"and passes {share(~reaches[y_true == 0])}.")


def scans(model, folder):
    for name in (
        "rsna_one_scan",
        "cq500_ct_1",
        "cq500_ct_295",
        "ge_tilted",
        "philips_phantom_study",
    ):
        (scan,) = bagwise.read_scans(DATA / "dicom" / name)
        prediction = model.explain(scan)
        print(name, prediction, *bagwise.segment(model, scan, prediction).bleeds[:3], sep="\n  ")


def volumes(model, folder):
    """The demo's heads, which other code draws than the bleeds that the model learned from."""
    truths = write_studies(folder, 80, seed=7, slices=16)
    studies, ratios = bagwise.read_scans(folder), []
    for truth in truths:
        ml = truth.mask.sum() * (FIELD_OF_VIEW / truth.mask.shape[-1]) ** 2 * THICKNESS / 1000
        if ml > 5:
            ratios.append(bagwise.segment(model, studies[truth.id]).volume_ml / ml)
    errors = pd.Series(np.abs(np.array(ratios) - 1))
    print(f"Volume within 30% on simulated bleeds over 5 mL: {share(errors <= 0.3)}")
    print(
        f"Ratios: least {min(ratios):.2f}, median {np.median(ratios):.2f}, most {max(ratios):.2f}"
    )


def warm_start(model, folder):
    """One small network and short epochs, to save time."""
    table, scans = rsna_slices(folder)
    y = table.hemorrhage.to_numpy()
    print(f"The starter as it is: {auc(y[1::2], model.explain_all(scans[1::2]).probability)}")
    for init in ("auto", "none"):
        started = time.process_time()
        trained = bagwise.make_model(
            "auto", task="hemorrhage", init=init, members=1, steps_per_scan=2
        )
        y_score = trained.fit(scans[::2], y[::2]).explain_all(scans[1::2]).probability
        print(
            f"init={init}: {auc(y[1::2], y_score)} in {time.process_time() - started:.0f} s of CPU"
        )


PARTS = {"slices": slices, "scans": scans, "volumes": volumes, "warm-start": warm_start}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--model", default="starter")
    options = parser.parse_args()
    for part in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](bagwise.load_model(options.model), Path(folder))


if __name__ == "__main__":
    main()
