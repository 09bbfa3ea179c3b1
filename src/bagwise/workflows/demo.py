"""`bagwise demo`: the main job from start to end, on synthetic head CT studies."""

from dataclasses import dataclass
from pathlib import Path

from bagwise.errors import BagwiseError
from bagwise.reports.evaluation import FILES
from bagwise.synthetic.heads import write_sheets, write_studies
from bagwise.utils.files import PathLike, write_atomically
from bagwise.utils.progress import track
from bagwise.workflows.destination import Destination
from bagwise.workflows.evaluate import Evaluation, evaluate
from bagwise.workflows.predict import predict
from bagwise.workflows.results.folder import results_destination
from bagwise.workflows.results.tables import PREDICTIONS
from bagwise.workflows.train import model_destination, train

MODEL = "bleed-net"
# Far shorter than the default training, which real heads need and these do not.
SETTINGS = {"init": "none", "members": 2, "epochs": 5, "steps_per_scan": 4}
TRAINING_STUDIES, TEST_STUDIES = 48, 40

_NOTICE = "SYNTHETIC.txt"


@dataclass(frozen=True)
class Demo:
    model: Path
    report: Path
    evaluation: Evaluation


def demo(output: PathLike) -> Demo:
    """Write training and test studies into `output`, train, predict and score."""
    folder = Path(output)
    in_use = folder.is_file() or (folder.is_dir() and any(folder.iterdir()))
    if in_use and not (folder / _NOTICE).is_file():
        raise BagwiseError(f"{folder} already holds other files. Name a new folder with -o.")
    model, training, test = folder / "model.bagwise", folder / "training", folder / "test"
    # What a later step would refuse is refused now.
    model_destination(model)
    results_destination(folder)
    Destination(folder / "evaluation", "evaluate", FILES)
    if not in_use:
        notice = "`bagwise demo` drew these studies. They show no patient.\n"
        write_atomically(folder / _NOTICE, notice)
    parts = {"training": (0, TRAINING_STUDIES), "test": (TRAINING_STUDIES, TEST_STUDIES)}
    with Destination(folder, "demo", [], subfolders=parts).staged() as stage:
        for part, (first, count) in track(parts.items(), "Drawing studies"):
            truths = write_studies(stage / part / "scans", count, seed=0, first=first)
            write_sheets(stage / part, truths)

    train(training / "scans", model, labels=training / "labels.csv", model=MODEL, settings=SETTINGS)
    predict(model, test / "scans", folder)
    evaluation = evaluate(
        folder / PREDICTIONS,
        labels=test / "labels.csv",
        slice_labels=test / "slice_labels.csv",
        output=folder / "evaluation",
    )
    return Demo(model, folder / "report.html", evaluation)
