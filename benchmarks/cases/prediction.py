"""`predict` with its options, and the prediction and training reports."""

import importlib.util
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from bagwise import make_model, read_scans
from bagwise.data.labels import BinaryEncoder
from bagwise.io.features import write_bags
from bagwise.reports.prediction import write_prediction_report
from bagwise.reports.results import ModelInfo, ScanResult
from bagwise.reports.training import TrainingSummary, write_training_report
from bagwise.stats.assessment import score
from bagwise.synthetic import heads
from bagwise.workflows.predict import predict
from benchmarks.case import Case, command

Size = Literal["small", "large"]


def cases(size: Size, folder: Path) -> Iterator[Case]:
    yield from _scans({"small": 4, "large": 40}[size], folder)
    yield from _feature_bags({"small": 200, "large": 5000}[size], folder)
    yield from _worklist({"small": 100, "large": 3000}[size], folder / "scored")
    yield from _training_report({"small": 40, "large": 4000}[size], folder)


def _scans(count: int, folder: Path) -> Iterator[Case]:
    data, path = folder / "to-predict", folder / "predictor.bagwise"
    truths = heads.write_studies(data, count, seed=5, slices=24)
    model = make_model("att-gp", task="hemorrhage", encoder="paper", image_size=256, epochs=1)
    model.fit(read_scans(data)[:4], [truth.label for truth in truths[:4]]).save(path)

    work = "predict with att-gp at 256 px, tables and report"
    run = partial(predict, model, data)
    yield Case(work, "python", partial(run, folder / "scored"), count, "scan")
    line = command("predict", path, data, "-o", folder / "scored-again")
    yield Case(work, "command line", line, count, "scan")
    yield Case("predict, all finished before", "command line", line, count, "scan")
    bare = partial(run, folder / "bare", pictures=False)
    yield Case("predict --no-pictures", "python", bare, count, "scan")
    if importlib.util.find_spec("highdicom"):
        exporting = partial(run, folder / "exported", dicom=True)
        yield Case("predict --dicom", "python", exporting, count, "scan")


def _feature_bags(count: int, folder: Path) -> Iterator[Case]:
    bags = np.random.default_rng(0).normal(size=(count, 30, 32)).astype(np.float32)
    bags[1::2, 0, :2] += 2.5
    data, path = folder / "to-predict.csv", folder / "of-features.bagwise"
    write_bags(data, [f"bag-{number}" for number in range(count)], list(bags))
    make_model("top-logistic").fit(list(bags[:100]), np.arange(100) % 2).save(path)

    work = "predict feature bags with top-logistic, tables and report"
    yield Case(work, "python", partial(predict, path, data, folder / "bags"), count, "bag")
    line = command("predict", path, data, "-o", folder / "bags-again")
    yield Case(work, "command line", line, count, "bag")


def _worklist(count: int, scored: Path) -> Iterator[Case]:
    """The rows share the pictures that `_scans` left, as if each had its own."""
    views = [path.relative_to(scored).as_posix() for path in scored.glob("pictures/*.js")]
    items = [
        ScanResult(
            key="",
            status="ok",
            id=f"study-{number:05d}",
            verdict="positive" if probability >= 0.5 else "negative",
            prediction="positive" if probability >= 0.5 else "negative",
            probability=probability,
            uncertainty=2 * min(probability, 1 - probability),
            note="Series 2 was chosen over series 3 (bone kernel).",
            slices=24,
            top_slices=[11, 12, 10],
            files=[views[number % len(views)]],
        )
        for number, probability in enumerate(np.random.default_rng(0).random(count).tolist())
    ]
    page = scored / "worklist.html"
    write = partial(
        write_prediction_report,
        page,
        items,
        ModelInfo(
            name="att-gp",
            task="hemorrhage",
            label_encoder=BinaryEncoder((0, 1), 1),
            thresholds=[0.5],
        ),
        notes=[],
        folder=scored,
        scores_of=lambda _: np.zeros(24),
    )
    yield Case("write the prediction report", "python", write, count, "scan")
    if not (chromium := shutil.which("chromium")) or not importlib.util.find_spec("playwright"):
        return
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=chromium).new_page()

        def open_first_scan() -> None:
            tab.goto(page.absolute().as_uri())
            tab.wait_for_selector("#picture")

        yield Case(f"open a report of {count:,} scans in Chromium", "python", open_first_scan)


def _training_report(count: int, folder: Path) -> Iterator[Case]:
    truth = np.arange(count) % 2
    probability = (truth + 2 * np.random.default_rng(0).random(count)) / 3
    summary = TrainingSummary(
        model="att-gp",
        task="hemorrhage",
        settings={"epochs": 30},
        versions={"bagwise": "0"},
        classes={"positive": count // 2, "negative": count // 2},
        patients=count,
        history=[
            {"epoch": n, "loss": 1 / n, "validation_loss": 2 / n, "validation_auc": 1 - 0.5 / n}
            for n in range(1, 31)
        ],
        held_out=score(truth, probability),
    )
    write = partial(write_training_report, folder / "training.html", summary)
    yield Case("write the training report", "python", write)
