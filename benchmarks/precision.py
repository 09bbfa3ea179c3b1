"""How far bfloat16 moves a model's probabilities on real scans.

    python -m benchmarks.precision [starter] [att-gp]

`att-gp` has the paper's CNN, and first trains for three epochs on folds 0 to 2 of CT-ICH. Both
models are tried on the other two folds and on the DICOM scans.
"""

import sys

import numpy as np

import bagwise
from benchmarks.ct_ich import ct_ich


def trained_att_gp():
    _, cohort, scans = ct_ich()
    training = cohort[cohort.fold <= 2]
    model = bagwise.make_model("att-gp", task="hemorrhage", encoder="paper", epochs=3)
    return model.fit([scans[scan] for scan in training.scan], training.hemorrhage.to_numpy())


def main():
    folder, cohort, pictures = ct_ich()
    scans = [pictures[scan] for scan in cohort[cohort.fold > 2].scan]
    scans += [scan for scan in bagwise.read_scans(folder.parent / "dicom") if len(scan.sources) > 1]
    print("| model | scans | calls changed | median change | largest change |")
    print("|---|---|---|---|---|")
    for name in sys.argv[1:] or ["starter", "att-gp"]:
        model = trained_att_gp() if name == "att-gp" else bagwise.load_model(name)
        exact, rounded = (
            model.set_params(precision=precision).explain_all(scans)
            for precision in ("float32", "bfloat16")
        )
        calls = sum(a.verdict != b.verdict for a, b in zip(exact, rounded, strict=True))
        moves = abs(exact.probability - rounded.probability)
        print(f"| {name} | {len(scans)} | {calls} | {np.median(moves):.4f} | {moves.max():.4f} |")


if __name__ == "__main__":
    main()
