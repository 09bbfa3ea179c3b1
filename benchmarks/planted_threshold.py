"""Learning the count threshold ζ, on bags in which it is planted.

    python -m benchmarks.planted_threshold [--distance D] [--seeds N] [--intolerant] [MODEL ...]

Each cell has the learned ζ of every seed, and the mean accuracy on 200 new bags after training
on 100.
"""

import argparse

import numpy as np

from bagwise import make_model
from benchmarks.feature_sets import planted_bags, print_header, print_row

MODELS = ("mi-svm", "witness-svm", "top-k-svm", "mil-forest")
PLANTED = (3, 5, 10)


def cell(name: str, rule: int | str, planted: int, arguments: argparse.Namespace) -> str:
    learned, accuracies = [], []
    for seed in range(arguments.seeds):
        bags, labels = planted_bags(300, zeta=planted, distance=arguments.distance, seed=seed)
        model = make_model(name, zeta=rule, tolerant=not arguments.intolerant)
        learned.append(model.fit(bags[:100], labels[:100]).zeta_)
        accuracies.append(model.score(bags[100:], labels[100:]))
    thresholds = "" if rule == 1 else f"ζ = {', '.join(map(str, learned))}; "
    return f"{thresholds}{np.mean(accuracies):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--distance", type=float, default=5.0)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--intolerant", action="store_true", help="set tolerant=False")
    arguments = parser.parse_args()
    print_header("model", "zeta", *(f"planted {planted}" for planted in PLANTED))
    for name in arguments.models:
        for rule in (1, "estimate", "optimize"):
            print_row(name, rule, *(cell(name, rule, planted, arguments) for planted in PLANTED))


if __name__ == "__main__":
    main()
