"""Train on one cohort's slice features and test on the other's; the mean of five feature sets.

python -m benchmarks.slice_features [MODEL ...]
"""

import sys

import numpy as np
from sklearn.metrics import accuracy_score, roc_auc_score

from bagwise import make_model
from benchmarks.feature_sets import print_header, print_row, public_bags

MODELS = ("auto", "vgpmil", "dgpmil", "att-mil")
DIRECTIONS = (("rsna", "cq500"), ("cq500", "rsna"))
RUNS = range(5)


def transfer(name: str, source: str, target: str, run: int) -> tuple[float, float]:
    model = make_model(name).fit(*public_bags(f"slice_features/{source}_{run}.csv"))
    bags, labels = public_bags(f"slice_features/{target}_{run}.csv")
    probability = model.predict_proba(bags)[:, 1]
    return roc_auc_score(labels, probability), accuracy_score(labels, probability >= 0.5)


def main() -> None:
    print_header("model", "RSNA to CQ500: AUC", "accuracy", "CQ500 to RSNA: AUC", "accuracy")
    for name in sys.argv[1:] or MODELS:
        scores = np.array([[transfer(name, *way, run) for way in DIRECTIONS] for run in RUNS])
        print_row(name, *(f"{score:.3f}" for score in scores.mean(axis=0).ravel()))


if __name__ == "__main__":
    main()
