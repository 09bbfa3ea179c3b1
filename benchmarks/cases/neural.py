"""Start-up, and the neural models on scans."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from bagwise import load_model, make_model, read_scans
from bagwise.synthetic import heads
from benchmarks.case import Case, command

SETTINGS = {
    "att-mil": {"encoder": "paper", "epochs": 1, "image_size": 256},
    "att-gp": {"encoder": "paper", "epochs": 1, "image_size": 256},
    "gp-att": {"encoder": "paper", "epochs": 1, "image_size": 256},
    "bleed-net": {"epochs": 1, "members": 1},
}


def cases(size: Literal["small", "large"], folder: Path) -> Iterator[Case]:
    count, data = {"small": 8, "large": 48}[size], folder / "export"
    truths = heads.write_studies(data, count, seed=9, slices=20)
    heads.write_sheets(folder, truths)
    scans, y = read_scans(data), [truth.label for truth in truths]

    yield Case("bagwise --help", "command line", command("--help"))
    for name, settings in SETTINGS.items():
        model, work = make_model(name, task="hemorrhage", **settings), f"one epoch of {name}"
        yield Case(work, "python", partial(model.fit, scans, y), count, "scan")
        flags = [f"--set={key}={value}" for key, value in settings.items()]
        sheet, path = folder / "labels.csv", folder / f"{name}.bagwise"
        line = command("train", data, "--labels", sheet, "--model", name, *flags, "-o", path)
        yield Case(work, "command line", line, count, "scan")
        predict = partial(model.predict_proba, scans)
        yield Case(f"predict with {name}", "python", predict, count, "scan")
        line = command("predict", path, data, "-o", folder / name)
        yield Case(f"predict with {name}", "command line", line, count, "scan")
    predict = partial(load_model("starter").predict_proba, scans)
    yield Case("predict with the starter", "python", predict, count, "scan")
    line = command("predict", "starter", data, "-o", folder / "scored")
    yield Case("predict with the starter", "command line", line, count, "scan")
