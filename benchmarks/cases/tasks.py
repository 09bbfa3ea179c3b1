"""The tiles, patches and femur tasks, each with its default model, and `embed` on slides."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from bagwise import make_model, read_scans, read_slides
from bagwise.synthetic import femurs, heads, slides
from bagwise.synthetic.truth import write_labels
from bagwise.workflows.embed import embed
from benchmarks.case import Case, command


def cases(size: Literal["small", "large"], folder: Path) -> Iterator[Case]:
    count, side = {"small": (8, 512), "large": (24, 1536)}[size]
    tasks = {
        "tiles": (partial(slides.write_slides, size=side), read_slides, {}),
        "patches": (heads.write_studies, read_scans, {"epochs": 3}),
        "femur": (femurs.write_femurs, read_scans, {}),
    }
    for task, (write, read, settings) in tasks.items():
        data, sheet, path = (folder / f"{task}{ending}" for ending in ("", ".csv", ".bagwise"))
        truths = write(data, count, seed=7)
        write_labels(sheet, truths, "label")
        scans, model = read(data), make_model(task=task, **settings)
        options = [f"--set={name}={value}" for name, value in settings.items()]

        work = " ".join([f"train --task {task}", *options])
        fit = partial(model.fit, scans, [truth.label for truth in truths])
        yield Case(work, "python", fit, count, "scan")
        line = command("train", data, "--labels", sheet, "--task", task, *options, "-o", path)
        yield Case(f"{work}, from the cache", "command line", line, count, "scan")

        work = f"predict with a {task} model"
        yield Case(work, "python", partial(model.predict_proba, scans), count, "scan")
        line = command("predict", path, data, "-o", folder / f"{task}-scores")
        yield Case(work, "command line", line, count, "scan")

    work, data = "embed texture", folder / "tiles"
    yield Case(work, "python", partial(embed, "texture", data, folder / "first"), count, "slide")
    line = command("embed", "texture", data, "-o", folder / "second")
    yield Case(work, "command line", line, count, "slide")
