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


def write_comparison_tables(folder: Path, contests: Sequence[ModelComparison], metric: str) -> None:
    _write_records(folder / "comparison.csv", list(_model_records(contests)))
    _write_records(folder / "runs.csv", list(_run_records(contests)))
    _write_tests(folder / "tests.csv", contests, metric)
    header, *rows = summary_table(contests)
    write_tables(folder / "comparison", header, rows, text_columns=1 + (len(contests) > 1))


def shown_metrics(
    contests: Sequence[ModelComparison], metrics: Sequence[str] = MAIN_METRICS
) -> list[str]:
    """`metrics`, and those of indeterminate scans and of slices where there are any."""
    undecided = _OF_INDETERMINATE if any_indeterminate(contests) else ()
    return [
        *metrics,
        *undecided,
        *(name for name in _OF_SLICES if name in contests[0].results[0].runs),
    ]


def any_indeterminate(contests: Sequence[ModelComparison]) -> bool:
    results = (result for contest in contests for result in contest.results)
    return any(result.mean("indeterminate_rate") > 0 for result in results)


def summary_table(
    contests: Sequence[ModelComparison], metrics: Sequence[str] = MAIN_METRICS
) -> list[list[str]]:
    """A header and a row a model, with each metric's mean ± standard deviation."""
    names = shown_metrics(contests, metrics)
    named = [[contest.name] if len(contests) > 1 else [] for contest in contests]
    titles = [metric_title(name, short=True) for name in names]
    header = ["Model", *(["Test"] if named[0] else []), *titles, "Pooled AUC (95% interval)"]
    rows = [
        [
            result.label,
            *name,
            *(_spread(result, metric) for metric in names),
            str(result.pooled_auc),
        ]
        for contest, name in zip(contests, named, strict=True)
        for result in contest.results
    ]
    return [header, *rows]


def _spread(result: ModelResult, metric: str) -> str:
    mean, deviation = number(result.mean(metric)), result.deviation(metric)
    return mean if math.isnan(deviation) else f"{mean} ± {number(deviation)}"


def _write_records(path: Path, records: Sequence[dict[str, object]]) -> None:
    write_csv(path, list(records[0]), (record.values() for record in records))


def _model_records(contests: Sequence[ModelComparison]) -> Iterator[dict[str, object]]:
    varied = {key: None for result in contests[0].results for key in result.candidate.varied}
    for contest in contests:
        for result in contest.results:
            record: dict[str, object] = {"model": result.label}
            record |= {"test": contest.name} if contest.name else {}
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


def _run_records(contests: Sequence[ModelComparison]) -> Iterator[dict[str, object]]:
    for contest in contests:
        for result in contest.results:
            for run, (split, outcome) in enumerate(
                zip(contest.splits, result.run_results, strict=True)
            ):
                yield {
                    "model": result.label,
                    "test": contest.name,
                    "repeat": split.repeat + 1,
                    "fold": split.fold,
                    **{metric: float(values[run]) for metric, values in result.runs.items()},
                    "seconds": round(outcome.seconds, 3),
                }


def _write_tests(path: Path, contests: Sequence[ModelComparison], metric: str) -> None:
    rows = []
    for contest in contests:
        for pair in contest.tests:
            lead, pooled = [pair.first, pair.second, contest.name], pair.pooled_difference
            ranks = [metric, pair.difference, None, None, pair.wilcoxon, pair.wilcoxon_holm]
            areas = [pooled.value, pooled.low, pooled.high, pair.delong, pair.delong_holm]
            rows += [[*lead, "wilcoxon", *ranks], [*lead, "delong", "pooled_auc", *areas]]
    header = ["first", "second", "test", "method", "metric", "difference", "low", "high"]
    write_csv(path, [*header, "p", "p_holm"], rows)
