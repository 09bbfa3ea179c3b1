"""A comparison's figures as CSV, Markdown and LaTeX."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from bagwise.experiments.comparison import ModelComparison, ModelResult
from bagwise.io.tables.writing import write_csv
from bagwise.reports.page import number
from bagwise.reports.tables import metric_title, write_tables

MAIN_METRICS = (
    *("auc", "accuracy", "f1", "precision", "npv"),
    *("recall", "specificity", "kappa", "brier"),
)
_OF_INDETERMINATE = ("indeterminate_rate", "decided_recall", "decided_specificity")
_OF_SLICES = ("slice_auc", "top_slice_hit")


def write_comparison_tables(
    folder: Path, test_sets: Sequence[ModelComparison], metric: str
) -> None:
    _write_records(folder / "comparison.csv", list(model_records(test_sets)))
    _write_records(folder / "runs.csv", list(_run_records(test_sets)))
    _write_tests(folder / "tests.csv", test_sets, metric)
    header, *rows = summary_table(test_sets)
    write_tables(folder / "comparison", header, rows, text_columns=1 + (len(test_sets) > 1))


def shown_metrics(
    test_sets: Sequence[ModelComparison], metrics: Sequence[str] = MAIN_METRICS
) -> list[str]:
    """`metrics`, and those of indeterminate scans and of slices where there are any."""
    undecided = _OF_INDETERMINATE if any_indeterminate(test_sets) else ()
    return [
        *metrics,
        *undecided,
        *(name for name in _OF_SLICES if name in test_sets[0].results[0].runs),
    ]


def any_indeterminate(test_sets: Sequence[ModelComparison]) -> bool:
    results = (result for test_set in test_sets for result in test_set.results)
    return any(result.mean("indeterminate_rate") > 0 for result in results)


def summary_table(
    test_sets: Sequence[ModelComparison], metrics: Sequence[str] = MAIN_METRICS
) -> list[list[str]]:
    """A header and a row a model, with each metric's mean ± standard deviation."""
    names = shown_metrics(test_sets, metrics)
    named = [[test_set.name] if len(test_sets) > 1 else [] for test_set in test_sets]
    titles = [metric_title(name, short=True) for name in names]
    header = ["Model", *(["Test"] if named[0] else []), *titles, "Pooled AUC (95% interval)"]
    rows = [
        [
            result.label,
            *name,
            *(_spread(result, metric) for metric in names),
            str(result.pooled_auc),
        ]
        for test_set, name in zip(test_sets, named, strict=True)
        for result in test_set.results
    ]
    return [header, *rows]


def _spread(result: ModelResult, metric: str) -> str:
    mean, deviation = number(result.mean(metric)), result.deviation(metric)
    return mean if math.isnan(deviation) else f"{mean} ± {number(deviation)}"


def _write_records(path: Path, records: Sequence[dict[str, object]]) -> None:
    write_csv(path, list(records[0]), (record.values() for record in records))


def model_records(test_sets: Sequence[ModelComparison]) -> Iterator[dict[str, object]]:
    varied = {key: None for result in test_sets[0].results for key in result.candidate.varied}
    for test_set in test_sets:
        for result in test_set.results:
            record: dict[str, object] = {"model": result.label}
            record |= {"test": test_set.name} if test_set.name else {}
            for metric in result.runs:
                record |= {metric: result.mean(metric), f"{metric}_sd": result.deviation(metric)}
            pooled = result.pooled_auc
            yield record | {
                "pooled_auc": pooled.value,
                "pooled_auc_low": pooled.low,
                "pooled_auc_high": pooled.high,
                "runs": len(result.run_results),
                "seconds": round(result.seconds, 3),
                **{key: result.candidate.all_settings.get(key) for key in varied},
            }


def _run_records(test_sets: Sequence[ModelComparison]) -> Iterator[dict[str, object]]:
    for test_set in test_sets:
        for result in test_set.results:
            for run, (split, run_result) in enumerate(
                zip(test_set.splits, result.run_results, strict=True)
            ):
                yield {
                    "model": result.label,
                    "test": test_set.name,
                    "repeat": split.repeat + 1,
                    "fold": split.fold,
                    **{metric: float(values[run]) for metric, values in result.runs.items()},
                    "seconds": round(run_result.seconds, 3),
                }


def _write_tests(path: Path, test_sets: Sequence[ModelComparison], metric: str) -> None:
    rows = []
    for test_set in test_sets:
        for pair in test_set.tests:
            lead, pooled = [pair.first, pair.second, test_set.name], pair.pooled_difference
            ranks = [metric, pair.difference, None, None, pair.wilcoxon, pair.wilcoxon_holm]
            areas = [pooled.value, pooled.low, pooled.high, pair.delong, pair.delong_holm]
            rows += [[*lead, "wilcoxon", *ranks], [*lead, "delong", "pooled_auc", *areas]]
    header = ["first", "second", "test", "method", "metric", "difference", "low", "high"]
    write_csv(path, [*header, "p", "p_holm"], rows)
