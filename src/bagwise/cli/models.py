from typing import Annotated

from typer import Argument

from bagwise.cli.output import say


def models(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="Explain this model and its settings.")
    ] = None,
) -> None:
    """List every model with its source and settings."""
    from bagwise.workflows.models import describe_model, list_models

    say(list_models() if name is None else describe_model(name))
