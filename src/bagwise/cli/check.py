from pathlib import Path

from bagwise.cli import options
from bagwise.cli.output import finish, progress, say
from bagwise.errors import BagwiseError
from bagwise.workflows.options import Columns, Reading


def check(
    data: options.Data,
    labels: options.Labels = None,
    splits: options.Splits = None,
    output: options.OutputFolder = Path("bagwise-check"),
    task: options.TaskName = None,
    scheduler: options.Scheduler = None,
    *,
    reading: Reading,
    columns: Columns,
) -> None:
    """See what an export holds, and how its sheet joins to it, before any training."""
    from bagwise.utils.text import some_of
    from bagwise.workflows.check import REPORT, SCANS
    from bagwise.workflows.check import check as workflow

    with progress():
        summary = workflow(
            data,
            output,
            labels=labels,
            splits=splits,
            task=task,
            reading=reading,
            columns=columns,
            scheduler=scheduler,
        )
    say(f"{summary.headline}.")
    if doubtful := [scan.id for scan in summary.scans if scan.shown_status == "doubtful"]:
        say(f"Doubtful, so never predicted negative: {some_of(doubtful)}. The table says why.")
    if summary.classes:
        balance = ", ".join(f"{count:,} with {label}" for label, count in summary.classes.items())
        say(f"Labels ({', '.join(summary.label_names)}): {balance}.")
    if summary.repeated_patients:
        say(f"Patients with several {summary.noun}s: {len(summary.repeated_patients):,}.")
    if summary.duplicates:
        say(f"Sets of duplicate {summary.noun}s: {len(summary.duplicates):,}.")
    for note in summary.notes:
        say(note)
    say(f"Table:  {output / SCANS}\nReport: {output / REPORT}")
    if summary.label_error and summary.refused:
        say(summary.label_error, error=True)
    finish(summary.refused)
    if summary.label_error:
        raise BagwiseError(summary.label_error)
