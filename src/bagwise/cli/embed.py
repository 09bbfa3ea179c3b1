from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bagwise.cli import options
from bagwise.cli.output import finish, progress, say
from bagwise.workflows.options import Columns, Reading


def embed(
    model: Annotated[str, Argument(metavar="MODEL", help="A neural model's file, or `starter`.")],
    data: options.Data,
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="FEATURES",
            help="A .csv or .parquet file, or a new folder for .npy files.",
        ),
    ],
    labels: options.Labels = None,
    *,
    reading: Reading,
    columns: Columns,
) -> None:
    """Write a model's features of each slice as feature bags, for any model to learn from."""
    from bagwise.tasks.registry import task_nouns
    from bagwise.utils.text import counted
    from bagwise.workflows.embed import embed as workflow

    with progress():
        done = workflow(
            model,
            data,
            output,
            labels=labels,
            reading=reading,
            columns=columns,
        )
    instances = counted(done.instances, task_nouns(done.task).instance)
    say(f"Bags: {done.bags:,}, with {instances} of {done.features:,} features.")
    for note in done.notes:
        say(note)
    say(f"Features: {output}")
    finish(done.refused)
