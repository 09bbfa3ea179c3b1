from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bagwise.cli import options
from bagwise.cli.output import finish, progress, say, say_table
from bagwise.workflows.options import Columns, Reading


def calibrate(
    model: Annotated[
        str,
        Argument(metavar="MODEL", help="A model file, or `starter` for the one that is included."),
    ],
    data: options.Data,
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="A new file for the calibrated model.")
    ],
    labels: options.Labels = None,
    target_sensitivity: Annotated[
        float | None,
        Option(metavar="SHARE", help="Set the threshold to find this share of positives, as 0.95."),
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="T", help="Call a scan positive from this probability.")
    ] = None,
    prevalence: Annotated[
        float | None,
        Option(metavar="P", help="The share of positives among the scans to come, as 0.1."),
    ] = None,
    model_class: options.ModelClass = None,
    *,
    reading: Reading,
    columns: Columns,
) -> None:
    """Fit a model's probabilities and threshold to your own scans, without training."""
    from bagwise.utils.text import counted
    from bagwise.workflows.calibrate import calibrate as workflow

    with progress():
        done = workflow(
            model,
            data,
            output,
            labels=labels,
            target_sensitivity=target_sensitivity,
            threshold=threshold,
            prevalence=prevalence,
            model_class=model_class,
            reading=reading,
            columns=columns,
        )
    say(f"Calibrated {done.model.name} on {counted(done.scans, 'scan')}.")
    say(f"Labels: {', '.join(done.label_names) or 'none'}.\n")
    say_table(done.table)
    for note in done.notes:
        say(f"Note: {note}")
    say(f"Model:  {output}\nReport: {done.report}")
    finish(done.refused)
