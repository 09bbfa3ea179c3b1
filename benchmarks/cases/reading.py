"""Reading each format, the first time and with its headers cached, and `check`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from bagwise import read_scans
from bagwise.utils.parallel import parallel_map
from bagwise.workflows.check import check
from benchmarks.case import Case, command
from benchmarks.trees import FORMATS, write_tree

_SLICES = 30


def _decode_all(tree: Path) -> int:
    return sum(parallel_map(lambda scan: len(scan.pixels()), read_scans(tree), "Reading"))


def cases(size: Literal["small", "large"], folder: Path) -> Iterator[Case]:
    studies = 4 if size == "small" else 20
    for number, kind in enumerate(FORMATS):
        tree = folder / f"reading-{number}"
        write_tree(tree, kind, studies=studies, slices=_SLICES, size=512)
        for when in ("first", "headers cached"):
            yield Case(
                f"read {kind}, {when}", "python", partial(_decode_all, tree), studies, "scan"
            )

    studies = 20 if size == "small" else 200
    tree, sheet = folder / "check", folder / "check.csv"
    write_tree(tree, FORMATS[0], studies=studies, slices=_SLICES, size=256)
    rows = (f"study-{study:04},{study % 2}" for study in range(studies))
    sheet.write_text("\n".join(["scan,hemorrhage", *rows]))
    results = folder / "checked"
    run = command("check", tree, "--labels", sheet, "-o", results)
    yield Case("check, first", "command line", run, studies, "scan")
    yield Case("check, headers cached", "command line", run, studies, "scan")
    run = partial(check, tree, results, labels=sheet)
    yield Case("check, headers cached", "python", run, studies, "scan")
