"""Recognising the files of bagwise 0.2.0, which kept no manifest, by their content.

Not every change shows in the content. So a table also counts as changed if it was saved well after
the report or the `run.json` that was written with it.
"""

import csv
import io
import json
import re
from collections.abc import Callable
from pathlib import Path

import safetensors

from bagwise.io.tables.writing import unguard

_SECONDS_FOR_ONE_COMMAND = 120
_PAGE = re.compile(
    r"<!doctype html>\n.*?<title>(\w+) · bagwise</title>.*\n  Made by bagwise 0\.2\.0\. .*</html>",
    re.S,
)
_WRITER_OF_PAGE = {
    "Predictions": "predict",
    "Evaluation": "evaluate",
    "Comparison": "compare",
    "Check": "check",
    "Training": "train",
}
_EXTRAS = "(,(attention|[xyz]_mm|femur|l|t|phi|row|column|x|y|size))*"
_MARKDOWN = r"\| {} \|.*\|\n(\|.*\|\n)+"
_LATEX = (
    r"% Needs .*\n\\begin.*\n\\toprule\n{} & .*\n\\midrule\n(.* \\\\\n)+\\bottomrule\n\\end.*\n"
)


def older_writer(folder: Path, name: str) -> str | None:
    """The command of 0.2.0 that wrote this file, if it still looks as it was written."""
    path = folder / name
    try:
        if name.endswith(".html"):
            page = _PAGE.fullmatch(path.read_bytes().decode())
            return _WRITER_OF_PAGE[page[1]] if page else None
        if re.fullmatch(r"pictures/[0-9a-f]{24}\.js", name):
            return "predict" if path.read_bytes().startswith(b"showView(") else None
        if re.fullmatch(r"dicom/.*_[0-9a-f]{24}_(summary|key-images|report)\.dcm", name):
            return "predict" if b"(research use only)" in path.read_bytes() else None
        if re.fullmatch(r"(training|test)/scans/study-\d+/\d+\.dcm", name):
            return "demo" if b"bagwise synthetic" in path.read_bytes()[:4096] else None
        if re.fullmatch(r"(training|test)/(slice_)?labels\.csv", name):
            is_sheet = _table("scan,(slice,)?hemorrhage")(path)
            return "demo" if is_sheet and _is_as_old(path, folder) else None
        writer, looks_right = _FILES[name]
        return writer if looks_right(path) and _is_as_old(path, folder) else None
    except (OSError, ValueError, LookupError, TypeError, csv.Error, safetensors.SafetensorError):
        return None


def _is_as_old(path: Path, folder: Path) -> bool:
    written = [folder / "report.html", folder / "run.json"]
    newest = max(file.stat().st_mtime for file in written if file.exists())
    return path.stat().st_mtime <= newest + _SECONDS_FOR_ONE_COMMAND


def _rows(path: Path) -> list[list[str]]:
    """Raises unless writing the rows would give the file again, which a saved sheet seldom does."""
    text, again = path.read_bytes().decode(), io.StringIO()
    rows = list(csv.reader(io.StringIO(text, newline="")))
    csv.writer(again).writerows(rows)
    if again.getvalue() != text or len(set(map(len, rows))) != 1:
        raise ValueError(path)
    return rows


def _table(header: str) -> Callable[[Path], bool]:
    return lambda path: bool(re.fullmatch(header, ",".join(_rows(path)[0])))


def _text(pattern: str) -> Callable[[Path], bool]:
    return lambda path: bool(re.fullmatch(pattern, path.read_bytes().decode()))


def _is_run(path: Path) -> bool:
    return bool(json.loads(path.read_bytes())["format"] == "bagwise predict 1")


def _is_predictions(path: Path) -> bool:
    expected = [
        [
            *(scan[key] for key in ("id", "status", "probability", "uncertainty", "prediction")),
            " ".join(map(str, scan["top_slices"])),
            scan["note"],
        ]
        for scan in json.loads(path.with_name("run.json").read_bytes())["scans"]
    ]
    header, *rows = _rows(path)
    return all(name.startswith("probability_") for name in header[7:]) and [
        list(map(unguard, row[:7])) for row in rows
    ] == [["" if cell is None or cell != cell else str(cell) for cell in row] for row in expected]


def _is_embeddings(path: Path) -> bool:
    with safetensors.safe_open(path, framework="numpy") as file:
        return set(file.keys()) == {"rows", "embeddings"} and _is_run(path.with_name("run.json"))


def _is_metrics(path: Path) -> bool:
    text = path.read_bytes().decode()
    stored = json.loads(text)
    last = ["class_counts", "counts", "decision", "fixed_specificity", "outputs", "subgroups"]
    return list(stored)[-7:] == [*last, "notes"] and text == json.dumps(stored, indent=2) + "\n"


_FILES: dict[str, tuple[str, Callable[[Path], bool]]] = {
    "run.json": ("predict", _is_run),
    "predictions.csv": ("predict", _is_predictions),
    "slices.csv": ("predict", _table(f"scan,slice,source,score{_EXTRAS}")),
    "instances.csv": ("predict", _table(f"scan,instance,first_slice,last_slice,score{_EXTRAS}")),
    "embeddings.safetensors": ("predict", _is_embeddings),
    "scans.csv": ("check", _table("scan,status,slices,series,label,note,thickness,tilt")),
    "metrics.json": ("evaluate", _is_metrics),
    "metrics.csv": ("evaluate", _table("by,group,scans,metric,value,low,high")),
    "metrics.md": ("evaluate", _text(_MARKDOWN.format("Metric"))),
    "metrics.tex": ("evaluate", _text(_LATEX.format("Metric"))),
    "comparison.csv": ("compare", _table(r"model,.*,pooled_auc_high,runs,seconds(,\w+)*")),
    "comparison.md": ("compare", _text(_MARKDOWN.format("Model"))),
    "comparison.tex": ("compare", _text(_LATEX.format("Model"))),
    "runs.csv": ("compare", _table("model,test,repeat,fold,.*,seconds")),
    "tests.csv": ("compare", _table("first,second,test,method,metric,.*,p,p_holm")),
    "out_of_fold.csv": ("compare", _table("model,test,repeat,fold,scan,label,.*,prediction")),
}
OLDER_NAMES = (*_FILES, "report.html", "worklist.html")
