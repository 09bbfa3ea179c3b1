"""A results folder as `review` sees it. It is read again whenever another command changes it."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.tables.writing import unguard
from bagwise.reports.results import ScanResult
from bagwise.reports.views import read_view
from bagwise.utils.files import file_stamp
from bagwise.utils.text import some_of
from bagwise.workflows.options import Columns, Reading
from bagwise.workflows.results.data_path import read_data_path
from bagwise.workflows.results.folder import HISTORY, RUN, Results, read_results
from bagwise.workflows.results.tables import SLICES

COMPARED_COLUMNS = Columns(id="scan", labels=("label",))
_OUT_OF_FOLD = "out_of_fold.csv"


class SliceTable(NamedTuple):
    """One scan's rows of `slices.csv`."""

    sources: list[str]
    scores: list[float]


class ResultsFolder:
    """The folder of `predict` or `listen`, or one model's answers in the folder of `compare`.

    Attributes:
        comparison: The folder of `compare` that these results belong to, if they do.
    """

    def __init__(self, path: Path) -> None:
        self.path = path if (path / RUN).exists() else _only_model(path)
        homes = self.path.resolve().parents[2:4] if self.path.resolve().match("repeat-*") else ()
        self.comparison = next((home for home in homes if (home / _OUT_OF_FOLD).is_file()), None)
        self._stamp = self._current_stamp()
        if (results := read_results(self.path)) is None:
            raise BagwiseError(f"{self.path / RUN} is damaged, or is not bagwise's. Predict again.")
        self._results = results
        self._slices: tuple[object, pd.DataFrame, dict[Any, Any]] = (None, pd.DataFrame(), {})

    def _current_stamp(self) -> object:
        return file_stamp(self.path / RUN), file_stamp(self.path / HISTORY)

    @property
    def results(self) -> Results:
        """The same object until the folder changes, and while a new run is being moved in."""
        stamp = self._current_stamp()
        if stamp != self._stamp and (results := read_results(self.path)):
            self._stamp, self._results = stamp, results
        return self._results

    @property
    def compared_labels(self) -> Path | None:
        """A sheet of the labels with which `compare` scored these results."""
        return self.comparison and self.comparison / _OUT_OF_FOLD

    def data_path(self) -> tuple[Path, Reading] | None:
        return read_data_path(self.path)

    def slices(self, scan: ScanResult) -> SliceTable | None:
        """None for a refused scan, or if the table is gone or was changed."""
        if (stamp := file_stamp(self.path / SLICES)) != self._slices[0]:
            try:
                table = pd.read_csv(
                    self.path / SLICES,
                    usecols=["scan", "source", "score"],
                    dtype={"scan": "category", "source": "category"},
                    keep_default_na=False,
                    on_bad_lines="skip",
                )
            except (OSError, ValueError):
                return None
            groups = table.groupby("scan", observed=True).indices
            self._slices = stamp, table, {unguard(str(id_)): rows for id_, rows in groups.items()}
        _, table, rows_of = self._slices
        if not scan.slices or len(rows_of.get(scan.id, ())) != scan.slices:
            return None
        rows = table.iloc[rows_of[scan.id]]
        scores = pd.to_numeric(rows.score, errors="coerce").fillna(0).round(3)
        return SliceTable([unguard(str(source)) for source in rows.source], scores.tolist())

    def view(self, scan: ScanResult) -> dict[str, Any] | None:
        """The stored pictures, as `reports.views` describes them, unless they are gone."""
        if not scan.view or (self.path / scan.view).parent != self.path / "pictures":
            return None
        try:
            return dict(json.loads(read_view(self.path / scan.view)))
        except (OSError, ValueError):
            return None


def _only_model(path: Path) -> Path:
    """A folder of `compare` stands for its one model's first repeat."""
    folders = sorted(run.parent for run in path.glob(f"predictions/**/repeat-1/{RUN}"))
    if len(folders) > 1:
        raise BagwiseError(
            f"{path} holds several sets of results. Name one: {some_of(list(map(str, folders)))}."
        )
    if not folders:
        raise BagwiseError(
            f"{path} holds no results. Name the folder that `bagwise predict`, `listen` or "
            "`compare` wrote with -o."
        )
    return folders[0]
