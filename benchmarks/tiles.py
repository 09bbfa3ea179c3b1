"""The tiles task: accuracy on the UCSB breast images, and memory on a very large image.

python -m benchmarks.tiles accuracy [FOLDER]     # default: $BAGWISE_DATA/ucsb_breast
python -m benchmarks.tiles memory [--side PIXELS]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from sklearn.metrics import roc_auc_score

from bagwise import make_model, read_slides
from bagwise.experiments import cross_validate
from bagwise.synthetic import slides
from bagwise.workflows.inputs.training_data import read_training_data
from benchmarks.feature_sets import print_header, print_row

FOLDS, REPEATS = 4, 3
LARGE_FILES = ("tiled.tif", "one-strip.tif", "image.png", "image.jpg")


def accuracy(folder: Path) -> None:
    images, cohort, _ = read_training_data(folder / "images", folder / "labels.csv", task="tiles")
    labelled, y = [images[bag] for bag in cohort.bags], np.array(cohort.y)
    splits = {
        "by image": None,
        "by file-name prefix": ["_".join(name.split("_")[:2]) for name in cohort.ids],
    }
    print_header(
        "folds", "mean AUC ± SD of the folds", "pooled AUC of each repeat", "seconds a fold"
    )
    for title, groups in splits.items():
        of_folds, pooled, began = [], [], time.monotonic()
        for seed in range(REPEATS):
            model = make_model(task="tiles", random_state=seed)
            found = cross_validate(model, labelled, y, folds=FOLDS, groups=groups, seed=seed)
            scores = found.answers.probability
            held = [found.folds == fold for fold in np.unique(found.folds)]
            of_folds += [roc_auc_score(y[fold], scores[fold]) for fold in held]
            pooled.append(f"{roc_auc_score(y, scores):.3f}")
        seconds = (time.monotonic() - began) / len(of_folds)
        spread = f"{np.mean(of_folds):.3f} ± {np.std(of_folds, ddof=1):.3f}"
        print_row(title, spread, ", ".join(pooled), f"{seconds:.0f}")


def write_large(path: Path, side: int) -> None:
    """An image that is tissue from edge to edge, so that no tile is left out."""
    piece = slides.draw_slide(np.random.default_rng(0), has_tumor=True, size=1000)[0][
        250:750, 250:750
    ]
    image = np.pad(piece, [(0, side - 500), (0, side - 500), (0, 0)], mode="wrap")
    if path.name == "tiled.tif":
        tifffile.imwrite(path, image, tile=(512, 512), compression="jpeg")
    elif path.suffix == ".tif":
        tifffile.imwrite(path, image)
    else:
        Image.fromarray(image).save(path, compress_level=1)


def memory(side: int, folder: Path) -> None:
    truths = slides.write_slides(folder / "slides", 12, seed=0)
    model = make_model(task="tiles", epochs=1)
    model.fit(read_slides(folder / "slides"), [t.label for t in truths]).save(folder / "m.bagwise")
    print_header("file", "tiles", "peak memory of `bagwise predict`, GB")
    for name in LARGE_FILES:
        # A child's peak starts from its parent's, so this process never holds the image.
        with ProcessPoolExecutor(1) as writer:
            writer.submit(write_large, folder / name, side).result()
        output = folder / f"scores of {name}"
        line = ["-m", "bagwise", "predict", folder / "m.bagwise", folder / name, "-o", output]
        child = subprocess.Popen([sys.executable, *line], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise SystemExit(f"predict failed on {name}")
        tiles = len((output / "slices.csv").read_text().splitlines()) - 1
        print_row(name, f"{tiles:,}", f"{usage.ru_maxrss * 1024 / 1e9:.2f}")
        (folder / name).unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["accuracy", "memory"])
    default = Path(os.environ.get("BAGWISE_DATA", "."), "ucsb_breast")
    parser.add_argument("folder", nargs="?", type=Path, default=default)
    parser.add_argument("--side", type=int, default=20_000)
    arguments = parser.parse_args()
    if arguments.measure == "accuracy":
        accuracy(arguments.folder)
    else:
        with tempfile.TemporaryDirectory() as folder:
            memory(arguments.side, Path(folder))


if __name__ == "__main__":
    main()
