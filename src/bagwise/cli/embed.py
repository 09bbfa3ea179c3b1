from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bagwise.cli import options
from bagwise.cli.output import finish, progress, say
from bagwise.workflows.options import Columns, Reading


def embed(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="A neural model's file, or `starter`. For slides, also timm/NAME or texture.",
        ),
    ],
    data: options.Data,
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="FEATURES",
            help="A .csv or .parquet file, or a new folder with a file for each bag.",
        ),
    ],
    labels: options.Labels = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting of the tiles or encoder. Repeatable."),
    ] = None,
    model_class: options.ModelClass = None,
    *,
    reading: Reading,
    columns: Columns,
) -> None:
    """Write a model's features of each slice or tile as feature bags, for any model to take."""
    from bagwise.tasks.registry import task_nouns
    from bagwise.utils.text import counted
    from bagwise.workflows.embed import embed as workflow
    from bagwise.workflows.inputs.config import parse_settings

    with progress():
        done = workflow(
            model,
            data,
            output,
            labels=labels,
            settings=parse_settings(assignments or []),
            reading=reading,
            columns=columns,
            model_class=model_class,
        )
    instances = counted(done.instances, task_nouns(done.task).instance)
    bags = "Slides" if done.task == "tiles" else "Bags"
    say(f"{bags}: {done.bags:,}, with {instances} of {done.features:,} features.")
    for note in done.notes:
        say(note)
    say(f"Features: {output}")
    finish(done.refused)
