"""The baselines against torchmil's: the time of an epoch, and accuracy.

python -m benchmarks.baselines speed [MODEL ...]
python -m benchmarks.baselines accuracy [--only bagwise|torchmil] [--set KEY=VALUE] [MODEL ...]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from bagwise import make_model
from bagwise.workflows.inputs.config import parse_settings
from benchmarks import torchmil_models as theirs
from benchmarks.classic_sets import SETS
from benchmarks.feature_sets import planted_bags, print_header, print_row, public_bags
from benchmarks.slice_features import DIRECTIONS

MODELS = ("att-mil", "transformer", "transmil", "clam", "dsmil", "dtfd")
# The bags, and how many make a step.
SIZES = {
    "slices": ({"count": 96, "sizes": (20, 60), "features": 512}, 16),
    "slides": ({"count": 2, "sizes": (4_000, 8_000), "features": 1024}, 1),
}
TURNS, EPOCHS, SECONDS_PER_TURN = 2, 7, 0.7
FOLDS, FEATURE_SETS = 5, 2


def epoch_times(name: str, bags: list, y: np.ndarray, batch_size: int) -> tuple[float, ...]:
    """The least CPU time of an epoch: ours, torchmil's in float32, and torchmil's at its best.

    The two take turns, each with several epochs in a row. Ours are those of an ordinary `fit`.
    """
    tensors, targets = [*map(torch.from_numpy, bags)], torch.tensor(y).float()
    groupings = [theirs.padded, theirs.by_size] if batch_size > 1 else [theirs.padded]
    times: dict[theirs.Loop, list[float]] = {
        theirs.Loop(theirs.torchmil_model(name, bags[0].shape[1]), way, batch_size, mixed): []
        for way, mixed in product(groupings, (False, True))
    }
    size = {"width": theirs.WIDTH, "members": 1} | ({"gated": False} if name == "dtfd" else {})
    model = make_model(name, epochs=EPOCHS, batch_size=batch_size, device="cpu", **size)
    model.set_params(validation_fraction=0)
    ends: list[float] = []
    for _ in range(TURNS):
        model.fit(bags, y, callback=lambda _: ends.append(time.process_time()))
        for loop, taken in times.items():
            turn: list[float] = []
            while len(turn) < EPOCHS and sum(turn) < SECONDS_PER_TURN:
                began = time.process_time()
                loop.epoch(tensors, targets)
                turn.append(time.process_time() - began)
            taken += turn
    plain = min(min(taken) for loop, taken in times.items() if not loop.bfloat16)
    return np.diff(np.reshape(ends, (TURNS, EPOCHS))).min(), plain, min(map(min, times.values()))


def floor(bags: list, batch_size: int) -> float:
    """The least CPU time of the hidden layer's two products in bfloat16, which all models need."""
    steps = [np.concatenate(bags[n : n + batch_size]) for n in range(0, len(bags), batch_size)]
    inputs = [torch.from_numpy(step).bfloat16() for step in steps]
    weight, times = torch.randn(theirs.WIDTH, bags[0].shape[1]).bfloat16(), []
    for _ in range(EPOCHS):
        began = time.process_time()
        for x in inputs:
            (x @ weight.T).T @ x
        times.append(time.process_time() - began)
    return min(times)


def speed(names: list[str]) -> None:
    torch.set_num_threads(1)
    print_header("bags", "model", "bagwise, ms", "torchmil, ms", "ratio", "its best, ms", "ratio")
    for title, (shape, batch_size) in SIZES.items():
        bags, y = planted_bags(**shape)
        for name in names:
            ours, *others = epoch_times(name, bags, y, batch_size)
            cells = [
                cell for each in others for cell in (f"{1000 * each:.1f}", f"{each / ours:.1f}")
            ]
            print_row(title, name, f"{1000 * ours:.1f}", *cells)
        print_row(title, "the hidden layer's products", f"{1000 * floor(bags, batch_size):.1f}")


def our_probabilities(name: str, bags: list, y: np.ndarray, new: list, **settings) -> np.ndarray:
    return make_model(name, **settings).fit(bags, y).predict_proba(new)[:, 1]


def cross_validated_accuracy(predict: Callable, data_set: str) -> float:
    bags, y = public_bags(f"benchmarks/{data_set}.csv")
    probabilities = np.zeros(len(y))
    for kept, held in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(bags, y):
        probabilities[held] = predict([bags[n] for n in kept], y[kept], [bags[n] for n in held])
    return 100 * np.mean((probabilities >= 0.5) == y)


def transfer_auc(predict: Callable, source: str, target: str, feature_set: int) -> float:
    bags, y = public_bags(f"slice_features/{target}_{feature_set}.csv")
    training = public_bags(f"slice_features/{source}_{feature_set}.csv")
    return roc_auc_score(y, predict(*training, bags))


def accuracy(names: list[str], only: str | None, settings: dict) -> None:
    libraries = {
        "bagwise": partial(our_probabilities, **settings),
        "torchmil": theirs.torchmil_probabilities,
    }
    print_header("model", "library", *SETS, "mean", "RSNA to CQ500", "CQ500 to RSNA")
    for name, library in product(names, [only] if only else libraries):
        predict = partial(libraries[library], name)
        classic = [cross_validated_accuracy(predict, data_set) for data_set in SETS]
        aucs = [[transfer_auc(predict, *way, n) for way in DIRECTIONS] for n in range(FEATURE_SETS)]
        cells = [f"{value:.1f}" for value in [*classic, np.mean(classic)]]
        print_row(name, library, *cells, *(f"{value:.3f}" for value in np.mean(aucs, axis=0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "accuracy"])
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--only", choices=["bagwise", "torchmil"])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_intermixed_args()
    if arguments.part == "speed":
        speed(arguments.models)
    else:
        accuracy(arguments.models, arguments.only, parse_settings(arguments.set))


if __name__ == "__main__":
    main()
