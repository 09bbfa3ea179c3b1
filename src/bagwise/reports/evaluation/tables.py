"""The tables of an evaluation: its metrics in four formats, every scan, and the paired tests."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

from bagwise.io.header_fields import TITLES
from bagwise.io.tables.writing import write_csv
from bagwise.reports.evaluation.result import Evaluation, with_clinical_names
from bagwise.reports.tables import metric_title, write_tables
from bagwise.stats.assessment import Assessment
from bagwise.utils.files import write_atomically

PER_SCAN, TESTS = "per_scan.csv", "tests.csv"
FILES = ("metrics.json", "metrics.csv", "metrics.md", "metrics.tex", PER_SCAN)


def write_evaluation_tables(folder: Path, it: Evaluation) -> None:
    text = json.dumps(_as_json(it), indent=2, allow_nan=False)
    write_atomically(folder / "metrics.json", text + "\n")
    header = ["by", "group", "scans", "metric", "value", "low", "high", "title", "table"]
    write_csv(folder / "metrics.csv", header, _metric_rows(it))
    header, *rows = it.metric_table
    write_tables(folder / "metrics", header, rows)
    _write_scans(folder / PER_SCAN, it)
    if it.others:
        _write_tests(folder / TESTS, it)


def _metric_rows(it: Evaluation) -> Iterator[list[object]]:
    for table in it.tables.values():
        parts = {"": {"all": table.overall}, "label or class": table.outputs}
        for by, groups in [*parts.items(), *table.subgroups.items()]:
            for name, group in groups.items():
                for metric, estimate in group.metrics.items():
                    title = metric_title(
                        metric, specificity=it.specificity, prevalence=it.prevalence
                    )
                    title = it.nouns.worded(title)
                    yield [by, name, group.count, metric, *astuple(estimate), title, table.name]


def _write_scans(path: Path, it: Evaluation) -> None:
    """The scans of the first table. Each other table adds its own result."""
    shared = ["scan", "sheet_row", "label"]
    results = ["prediction", "outcome", "probability", "seen_in"]
    fields = [keyword for keyword in TITLES if any(keyword in row.header for row in it.scans)]
    header = [*shared, *results, *fields]
    rows = [
        [*(getattr(row, name) for name in (*shared, *results)), *map(row.header.get, fields)]
        for row in it.scans
    ]
    for name, other in it.others.items():
        header += [f"{column} ({name})" for column in results]
        by_id = {row.scan: row for row in other.scans}
        for row, cells in zip(it.scans, rows, strict=True):
            theirs = by_id.get(it.aliases[name].get(row.scan, row.scan))
            cells += [getattr(theirs, column, None) for column in results]
    write_csv(path, header, rows)


def _write_tests(path: Path, it: Evaluation) -> None:
    header = ["first", "second", "output", "method", "metric", "scans"]
    header += ["first_value", "second_value", "difference", "low", "high", "p", "p_holm"]
    rows = (
        [first, second, output, *test[:5], *astuple(test.difference), test.p, p_holm]
        for first, second, output, test, p_holm in it.comparisons
    )
    write_csv(path, header, rows)


def _as_json(it: Evaluation) -> dict[str, Any]:
    def figures(group: Assessment, classes: Sequence[str] = it.classes) -> dict[str, Any]:
        metrics = {name: e.as_json() for name, e in with_clinical_names(group.metrics).items()}
        return metrics | {"class_counts": dict(zip(classes, group.class_counts, strict=True))}

    curve = it.overall.decision_curve
    return figures(it.overall) | {
        "counts": it.counts,
        "flow": it.flow,
        "confusion": {
            label: dict(zip([*it.classes, "indeterminate"], row, strict=True))
            for label, row in zip(it.classes, it.confusion.tolist(), strict=True)
        },
        "decision": it.decision,
        "fixed_specificity": it.specificity,
        "prevalence": it.prevalence,
        "outputs": {
            name: figures(group, ("negative", "positive")) for name, group in it.outputs.items()
        },
        "subgroups": {
            column: {value: figures(group) for value, group in groups.items()}
            for column, groups in it.subgroups.items()
        },
        "notes": [*it.warnings, *it.notes],
        "decision_curve": curve and {name: v.tolist() for name, v in curve._asdict().items()},
        "others": {name: _as_json(other) for name, other in it.others.items()},
    }
