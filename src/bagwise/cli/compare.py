from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from bagwise.cli import options
from bagwise.cli.output import finish, progress, say, say_table
from bagwise.workflows.options import Columns, Reading

if TYPE_CHECKING:
    from bagwise.reports.comparison.report import Comparison

_SPLITS = "Splits and scoring"


def compare(
    data: options.Data,
    output: options.OutputFolder,
    labels: options.Labels = None,
    splits: options.Splits = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A model to compare, or MODULE:CLASS. Repeat it."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=V1,V2",
            help="A setting for the models that have it. Several values make a grid.",
        ),
    ] = None,
    config: options.Config = None,
    seed: options.Seed = None,
    task: options.TaskName = None,
    scheduler: options.Scheduler = None,
    folds: Annotated[
        str | None,
        Option(
            metavar="N|COLUMN",
            help="How many folds to draw, or the column that gives them. Default: 5.",
            rich_help_panel=_SPLITS,
        ),
    ] = None,
    repeats: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Run it all this often, each with a new seed.",
            rich_help_panel=_SPLITS,
        ),
    ] = None,
    test: Annotated[
        list[Path] | None,
        Option(
            metavar="DATA",
            help="Train on all of DATA and score on this instead. Repeatable.",
            rich_help_panel=_SPLITS,
        ),
    ] = None,
    test_labels: Annotated[
        list[Path] | None,
        Option(metavar="SHEET", help="The labels of each --test.", rich_help_panel=_SPLITS),
    ] = None,
    slice_labels: Annotated[
        Path | None,
        Option(metavar="SHEET", help="Slice labels, for scoring only.", rich_help_panel=_SPLITS),
    ] = None,
    metric: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="What Wilcoxon's test compares. Default: auc.",
            rich_help_panel=_SPLITS,
        ),
    ] = None,
    *,
    reading: Reading,
    columns: Columns,
) -> None:
    """Compare models or settings by cross-validation or on external test data."""
    from bagwise.workflows.compare import compare
    from bagwise.workflows.inputs.config import parse_settings

    with progress(resumes=True):
        comparison = compare(
            data,
            output=output,
            models=model or (),
            labels=labels,
            splits=splits,
            settings=parse_settings(settings or (), grid=True),
            config=config,
            folds=folds,
            repeats=repeats,
            seed=seed,
            tests=test or (),
            test_labels=test_labels or (),
            slice_labels=slice_labels,
            metric=metric,
            task=task,
            reading=reading,
            columns=columns,
            scheduler=scheduler,
        )
    _summarise(comparison)
    say(f"Report: {output / 'report.html'}")
    finish(comparison.refused)


def _summarise(comparison: "Comparison") -> None:
    from bagwise.reports.comparison.report import p_value, shown_tests
    from bagwise.reports.comparison.tables import summary_table

    kept = f" ({comparison.kept} kept from an earlier comparison)" if comparison.kept else ""
    say(f"Scored by {comparison.design}. Runs: {comparison.runs}{kept}.\n")
    for test_set in comparison.test_sets:
        if test_set.name:
            say(f"{test_set.name.capitalize()}:")
        say_table(summary_table([test_set], ("auc", "accuracy", "f1")))
        pairs = [
            [f"{t.first} against {t.second}", p_value(t.wilcoxon_holm), p_value(t.delong_holm)]
            for t in shown_tests(test_set)
        ]
        if pairs:
            say_table([["Corrected p-values", "Wilcoxon", "DeLong"], *pairs])
    for note in [*comparison.remarks, *comparison.caveats]:
        say(f"Note: {note}")
    for overlap in comparison.overlaps:
        say(f"Warning: {overlap}", error=True)
