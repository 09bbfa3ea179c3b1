"""`export`, and `listen` from its start to the last result of studies sent on loopback."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from bagwise import make_model
from bagwise.workflows.export import export
from benchmarks.case import Case, command
from tests.support.listener import listening, write_heads
from tests.support.network import send

_QUIET_SECONDS = 0.2


def cases(size: Literal["small", "large"], folder: Path) -> Iterator[Case]:
    name, model = "the starter", "starter"
    if size == "small":
        name, model = "att-gp on features", folder / "att-gp.bagwise"
        bags = np.random.default_rng(0).normal(size=(20, 10, 8)).astype(np.float32)
        make_model("att-gp", epochs=1).fit(list(bags), np.arange(20) % 2).save(model)
    yield Case(f"export {name}", "python", partial(export, model, folder / "first.onnx"))
    line = command("export", model, "-o", folder / "second.onnx")
    yield Case(f"export {name}", "command line", line)

    count = {"small": 2, "large": 20}[size]
    studies = write_heads(folder / "export", count, size=256, slices=16)
    yield Case("listen", "python", partial(_listen, folder / "live", studies), count, "scan")
    run = partial(_listen_command, folder / "live again", studies)
    yield Case("listen", "command line", run, count, "scan")


def _listen(results: Path, studies: list) -> None:
    with listening(results, "starter", quiet_seconds=_QUIET_SECONDS, pictures=True) as listener:
        for images in studies:
            listener.send(images)
        listener.settled(len(studies))


def _listen_command(results: Path, studies: list) -> None:
    line = [sys.executable, "-u", "-m", "bagwise", "listen", "starter", "-o", results]
    line += ["--port", "0", "--quiet-seconds", str(_QUIET_SECONDS)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            greeting = next(text for text in process.stdout if "Listening as" in text)
            port = int(greeting.rpartition(":")[2].partition(".")[0])
            for images in studies:
                send(port, images)
            for _ in studies:
                next(text for text in process.stdout if ": result 1 for" in text)
        finally:
            process.terminate()
