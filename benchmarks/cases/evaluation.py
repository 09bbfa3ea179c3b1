"""`evaluate` and `compare`, each with its report."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.special import expit

from bagwise.io.features import write_bags
from bagwise.io.tables.writing import write_csv
from bagwise.stats.metrics import scan_metrics
from bagwise.workflows.compare import compare
from bagwise.workflows.evaluate import evaluate
from benchmarks.case import Case, command

_SLICES = 30


def cases(size: Literal["small", "large"], folder: Path) -> Iterator[Case]:
    yield from _evaluation({"small": 200, "large": 20_000}[size], folder)
    yield from _comparison({"small": 100, "large": 1000}[size], folder)


def _evaluation(count: int, folder: Path) -> Iterator[Case]:
    random = np.random.default_rng(0)
    ids = [f"scan-{number}" for number in range(count)]
    marks = (random.random((count, _SLICES)) < 0.02) * 1
    scores = expit(random.normal(size=marks.shape) + 3 * marks - 2).round(5)
    truth, probability = marks.max(axis=1), scores.max(axis=1)
    table, labels, by_slice = (folder / f"{name}.csv" for name in ("answers", "truth", "by_slice"))
    write_csv(table, ["scan", "probability"], zip(ids, probability.tolist(), strict=True))
    sexes = random.choice(["F", "M"], count).tolist()
    write_csv(labels, ["scan", "label", "sex"], zip(ids, truth.tolist(), sexes, strict=True))
    for path, name, values in [
        (folder / "slices.csv", "score", scores),
        (by_slice, "label", marks),
    ]:
        rows = ((ids[scan], number, value) for (scan, number), value in np.ndenumerate(values))
        write_csv(path, ["scan", "slice", name], rows)

    run = partial(scan_metrics, truth, probability)
    yield Case("metrics with bootstrap intervals", "python", run, count, "scan")
    work, out = "evaluate, with slices and subgroups", folder / "evaluation"
    run = partial(evaluate, table, labels=labels, slice_labels=by_slice, by=["sex"], output=out)
    yield Case(work, "python", run, count, "scan")
    options = ("--labels", labels, "--slice-labels", by_slice, "--by", "sex", "-o", out)
    yield Case(work, "command line", command("evaluate", table, *options), count, "scan")


def _comparison(count: int, folder: Path) -> Iterator[Case]:
    bags = np.random.default_rng(0).normal(size=(count, _SLICES, 8)).astype(np.float32)
    bags[1::2, 0, :2] += 2.5
    data, labels = folder / "compared.csv", [str(number % 2) for number in range(count)]
    write_bags(data, [f"bag-{n}" for n in range(count)], list(bags), columns={"label": labels})

    work = "compare vgpmil and top-logistic, 5 folds"
    run = partial(compare, data, models=["vgpmil", "top-logistic"], output=folder / "compared")
    yield Case(work, "python", run, 10)
    options = ("--model", "vgpmil", "--model", "top-logistic", "-o", folder / "compared-again")
    yield Case(work, "command line", command("compare", data, *options), 10)
    yield Case(f"{work}, all kept", "command line", command("compare", data, *options), 10)
