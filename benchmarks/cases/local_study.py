"""The commands of a study on one's own scans: outlines, `calibrate`, `review` and paired tests."""

import signal
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal
from urllib.request import urlopen

from bagwise.io.tables.writing import write_csv
from bagwise.synthetic import heads
from bagwise.workflows.calibrate import calibrate
from bagwise.workflows.evaluate import evaluate
from bagwise.workflows.predict import predict
from bagwise.workflows.review import review
from bagwise.workflows.train import train
from benchmarks.case import Case, command

_SLICES = 16


def cases(size: Literal["small", "large"], folder: Path) -> Iterator[Case]:
    count, data = {"small": 12, "large": 60}[size], folder / "export"
    truths = heads.write_studies(data, count, seed=5, size=256, slices=_SLICES)
    labels, by_slice = folder / "labels.csv", folder / "slice_labels.csv"
    write_csv(labels, ["scan", "label"], ([truth.id, truth.label] for truth in truths))
    rows = ([t.id, *pair] for t in truths for pair in enumerate(t.slice_labels.tolist()))
    write_csv(by_slice, ["scan", "slice", "label"], rows)

    def both(work, run, *arguments, suffix=""):
        """Each writes to a place of its own, so that neither finds finished work."""
        yield Case(work, "python", partial(run, output=folder / f"{work}{suffix}"), count, "scan")
        line = command(*arguments, "-o", folder / f"{work} again{suffix}")
        yield Case(work, "command line", line, count, "scan")

    run, line = partial(predict, "starter", data), ("predict", "starter", data)
    yield from both("predict", run, *line)
    yield from both("predict --segment", partial(run, segment=True), *line, "--segment")

    run = partial(calibrate, "starter", data, labels=labels)
    line = "calibrate", "starter", data, "--labels", labels
    yield from both("calibrate", run, *line, suffix=".bagwise")

    tables = [folder / name / "predictions.csv" for name in ("predict", "predict --segment")]
    run = partial(evaluate, tables, labels=labels, prevalence=0.1, by=["Manufacturer"])
    line = "evaluate", *tables, "--labels", labels, "--prevalence", 0.1, "--by", "Manufacturer"
    yield from both("evaluate two tables", run, *line)

    work = "review, up to its worklist"
    yield Case(work, "python", partial(_review, folder / "predict"), count, "scan")
    yield Case(work, "command line", partial(_review_command, folder / "predict"), count, "scan")

    settings = {"epochs": 1, "image_size": 128}
    options = {"labels": labels, "train_slice_labels": by_slice, "settings": settings}
    run = partial(train, data, model="att-mil", task="ct", **options)
    line = "train", data, "--labels", labels, "--train-slice-labels", by_slice, "--task", "ct"
    line += "--model", "att-mil", "--set", "epochs=1", "--set", "image_size=128"
    yield from both("train --train-slice-labels", run, *line, suffix=".bagwise")


def _fetch_worklist(url: str) -> None:
    for address in (url, f"{url}worklist?order=urgency"):
        with urlopen(address) as response:
            response.read()


def _review(results: Path) -> None:
    with review(results) as served:
        _fetch_worklist(served.url)


def _review_command(results: Path) -> None:
    line = [sys.executable, "-u", "-m", "bagwise", "review", results]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            _fetch_worklist(next(text for text in process.stdout if "http" in text).strip())
        finally:
            process.send_signal(signal.SIGTERM)
