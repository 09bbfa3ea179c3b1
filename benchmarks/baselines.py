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
    "slices": ({"count": 192, "sizes": (20, 60), "features": 512}, 16),
    "slides": ({"count": 4, "sizes": (2_000, 10_000), "features": 1024}, 1),
}
EPOCHS, FOLDS, FEATURE_SETS = 3, 5, 2


def our_epoch(name: str, bags: list[np.ndarray], y: np.ndarray, batch_size: int) -> float:
    """The least CPU time from one epoch's end to the next, inside an ordinary `fit`."""
    size = {"width": theirs.WIDTH, "members": 1} | ({"gated": False} if name == "dtfd" else {})
    model = make_model(name, epochs=EPOCHS + 1, batch_size=batch_size, **size)
    ends = []
    model.set_params(validation_fraction=0, device="cpu")
    model.fit(bags, y, callback=lambda _: ends.append(time.process_time()))
    return float(np.diff(ends).min())


def their_epoch(loop: theirs.Loop, bags: list[np.ndarray], y: np.ndarray) -> float:
    """The same, but an epoch of several seconds is taken only once."""
    tensors, targets, times = [*map(torch.from_numpy, bags)], torch.tensor(y).float(), []
    while len(times) <= EPOCHS and sum(times) < 3:
        began = time.process_time()
        loop.epoch(tensors, targets)
        times.append(time.process_time() - began)
    return min(times)


def speed(names: list[str]) -> None:
    torch.set_num_threads(1)
    print_header("bags", "model", "bagwise, ms", "torchmil, ms", "ratio", "its best, ms", "ratio")
    for title, (shape, batch_size) in SIZES.items():
        bags, y = planted_bags(**shape)
        groupings = [theirs.padded, theirs.by_size] if batch_size > 1 else [theirs.padded]
        for name in names:
            ours, times = our_epoch(name, bags, y, batch_size), {False: [], True: []}
            for grouping, bfloat16 in product(groupings, times):
                model = theirs.torchmil_model(name, shape["features"])
                loop = theirs.Loop(model, grouping, batch_size, bfloat16)
                times[bfloat16].append(their_epoch(loop, bags, y))
            plain, best = min(times[False]), min(times[False] + times[True])
            cells = [(f"{1000 * each:.0f}", f"{each / ours:.1f}") for each in (plain, best)]
            print_row(title, name, f"{1000 * ours:.0f}", *cells[0], *cells[1])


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
