from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bagwise.cli import options
from bagwise.cli.output import say, say_table
from bagwise.workflows.options import Columns


def evaluate(
    predictions: Annotated[
        list[Path],
        Argument(
            metavar="PREDICTIONS.csv",
            help="Any table with `scan` and `probability`. Several are compared by paired tests.",
        ),
    ],
    labels: Annotated[
        Path, Option(metavar="SHEET", help="A CSV or Excel sheet with a label for each scan.")
    ],
    output: options.OutputFolder,
    slice_labels: Annotated[
        Path | None, Option(metavar="SHEET", help="A label for each slice, for slice metrics.")
    ] = None,
    slices: Annotated[
        Path | None,
        Option(metavar="FILE", help="The slice scores. Default: slices.csv beside the table."),
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="Also score each value of a column of the sheet, or of a header field: maker, "
            "model, kernel, thickness, age or sex. Repeatable.",
        ),
    ] = None,
    specificity: Annotated[
        float, Option(metavar="SHARE", help="Report the sensitivity at this specificity.")
    ] = 0.9,
    prevalence: Annotated[
        float | None, Option(metavar="P", help="Also give PPV and NPV at this prevalence, as 0.1.")
    ] = None,
    *,
    columns: Columns,
) -> None:
    """Score predictions against labels, with intervals, subgroups and a report."""
    from bagwise.workflows.evaluate import evaluate

    result = evaluate(
        predictions,
        labels=labels,
        output=output,
        slice_labels=slice_labels,
        slices=slices,
        by=by or (),
        specificity=specificity,
        prevalence=prevalence,
        columns=columns,
    )
    worded = result.nouns.worded
    say(
        worded(
            "Scored {scored:,} scans; {refused:,} refused, {unlabelled:,} unlabelled, "
            "{indeterminate:,} indeterminate."
        ).format_map(result.counts)
    )
    say(f"Labels: {', '.join(result.label_names)}.")
    if result.indeterminate:
        say(worded("An indeterminate scan counts against both sensitivity and specificity."))
    say(f"{worded('Scans')} are classified by {result.decision}.\n")
    say_table(result.metric_table)
    if result.others:
        say_table(result.test_table)
    for note in result.notes:
        say(f"Note: {note}")
    for warning in result.warnings:
        say(f"Warning: {warning}", error=True)
    say(f"Report: {output / 'report.html'}")
