"""Hering's experiment on synthetic femurs: three models, each with ζ = 1, estimated and optimised.

python -m benchmarks.femur [--scans N] [--seed N] [--folds N]
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

from bagwise.synthetic import femurs
from bagwise.workflows.compare import compare
from benchmarks.feature_sets import print_header, print_row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=60)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--folds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        truths = femurs.write_femurs(folder / "thighs", arguments.scans, seed=arguments.seed)
        femurs.write_sheet(folder / "thighs.csv", truths)
        compare(
            folder / "thighs",
            labels=folder / "thighs.csv",
            task="femur",
            models=["mi-svm", "witness-svm", "mil-forest"],
            settings={"zeta": [1, "estimate", "optimize"]},
            folds=arguments.folds,
            output=folder / "comparison",
        )
        table = pd.read_csv(folder / "comparison" / "comparison.csv")
    print_header("model", "mean AUC ± SD of the folds")
    for row in table.itertuples():
        print_row(row.model, f"{row.auc:.3f} ± {row.auc_sd:.3f}")


if __name__ == "__main__":
    main()
