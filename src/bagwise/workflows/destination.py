"""Making sure that results replace nothing but earlier results of their own kind."""

from collections.abc import Iterable
from pathlib import Path

from bagwise.errors import BagwiseError
from bagwise.utils.files import PathLike, atomic_path
from bagwise.workflows.results import REPORT, RUN, WORKLIST

_WORKLIST_TITLE = b"<title>Predictions"


def refuse_to_overwrite(
    folder: PathLike, names: Iterable[str], inputs: Iterable[PathLike | None]
) -> None:
    """`names` are the files and folders that will be written in `folder`."""
    if Path(folder).is_file():
        raise BagwiseError(f"{folder} is a file. Name a folder for the results.")
    written = [path for name in names if (path := Path(folder, name)).exists()]
    for given in (Path(given) for given in inputs if given and Path(given).exists()):
        # Comparing names would not do where the file system ignores letter case.
        places = [given, *given.resolve().parents]
        if any(place.samefile(path) for place in places for path in written):
            raise BagwiseError(f"The results would overwrite {given}. Choose another place.")


def keep_worklist(folder: Path) -> list[str]:
    """Move the report of `predict` aside if it lies in `folder`, and say so."""
    report = folder / REPORT
    if not ((folder / RUN).is_file() and report.is_file()):
        return []
    with report.open("rb") as file:
        if _WORKLIST_TITLE not in file.read(2048):
            return []
    with atomic_path(folder / WORKLIST) as partial:
        partial.write_bytes(report.read_bytes())
    return [f"The prediction report in this folder is now {WORKLIST}."]
