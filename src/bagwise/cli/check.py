from pathlib import Path

from bagwise.cli import options
from bagwise.cli.output import finish, progress, say
from bagwise.errors import BagwiseError
from bagwise.workflows.options import Columns, Reading


def check(
    data: options.Data,
    labels: options.Labels = None,
    output: options.OutputFolder = Path("bagwise-check"),
    task: options.TaskName = None,
    scheduler: options.Scheduler = None,
    *,
    reading: Reading,
    columns: Columns,
) -> None:
    """See what an export holds, and how its sheet joins to it, before any training."""
    from bagwise.utils.text import counted
    from bagwise.workflows.check import REPORT, SCANS
    from bagwise.workflows.check import check as workflow

    with progress():
        found = workflow(
            data,
            output,
            labels=labels,
            task=task,
            reading=reading,
            columns=columns,
            scheduler=scheduler,
        )
    statuses = ", ".join(f"{count:,} {status}" for status, count in found.statuses.most_common())
    say(f"{counted(len(found.scans), found.noun)}: {statuses}.")
    if found.classes:
        balance = ", ".join(f"{count:,} with {label}" for label, count in found.classes.items())
        say(f"Labels ({', '.join(found.label_names)}): {balance}.")
    if found.repeated_patients:
        say(f"Patients with several {found.noun}s: {len(found.repeated_patients):,}.")
    if found.duplicates:
        say(f"Sets of duplicate {found.noun}s: {len(found.duplicates):,}.")
    for note in found.notes:
        say(note)
    say(f"Table:  {output / SCANS}\nReport: {output / REPORT}")
    if found.label_error and found.refused:
        say(found.label_error, error=True)
    finish(found.refused)
    if found.label_error:
        raise BagwiseError(found.label_error)
