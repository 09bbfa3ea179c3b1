"""Accuracy on MUSK1, MUSK2, Elephant, Fox and Tiger, by stratified 10-fold cross-validation.

python -m benchmarks.classic_sets [--repeats N] [--seed N] [--tuned] [--set KEY=VALUE] [MODEL ...]
"""

import argparse

import numpy as np
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold, StratifiedKFold

from bagwise import make_model
from bagwise.workflows.inputs.config import parse_settings
from benchmarks.feature_sets import print_header, print_row, public_bags

SETS = ("musk1", "musk2", "elephant", "fox", "tiger")
MODELS = ("auto", "mi-svm", "witness-svm", "att-mil")


def tuned_settings(name: str, bags: list[np.ndarray], labels: np.ndarray) -> dict[str, float]:
    """An SVM's C and γ, by the AUC of 3-fold cross-validation on the training bags."""
    width = np.count_nonzero(np.ptp(np.concatenate(bags), axis=0))
    search = GridSearchCV(
        make_model(name, calibrate=False),
        {"C": [1, 10], "gamma": [0.25 / width, 1 / width]},
        scoring="roc_auc",
        cv=StratifiedKFold(3, shuffle=True, random_state=0),
        refit=False,
    )
    return search.fit(bags, labels).best_params_


def accuracy(
    name: str, data_set: str, folds: RepeatedStratifiedKFold, tuned: bool, settings: dict
) -> float:
    bags, labels = public_bags(f"benchmarks/{data_set}.csv")
    right = []
    for kept, held in folds.split(bags, labels):
        training = [bags[bag] for bag in kept], labels[kept]
        model = make_model(name, **settings, **(tuned_settings(name, *training) if tuned else {}))
        right.extend(model.fit(*training).predict([bags[bag] for bag in held]) == labels[held])
    return 100 * float(np.mean(right))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="of the folds")
    parser.add_argument("--tuned", action="store_true", help="choose C and gamma of SVMs")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    settings = parse_settings(arguments.set)
    folds = RepeatedStratifiedKFold(
        n_splits=10, n_repeats=arguments.repeats, random_state=arguments.seed
    )
    print_header("model", *SETS, "mean")
    for name in arguments.models:
        scores = [accuracy(name, s, folds, arguments.tuned, settings) for s in SETS]
        print_row(name, *(f"{score:.1f}" for score in [*scores, np.mean(scores)]))


if __name__ == "__main__":
    main()
