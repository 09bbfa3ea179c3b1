"""The `bagwise` command. Each subcommand imports its workflow when it runs, to start fast."""

import atexit
import gc
import io
import os
import sys
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from bagwise.cli import (
    calibrate,
    check,
    compare,
    demo,
    embed,
    evaluate,
    export,
    listen,
    models,
    predict,
    review,
    train,
)
from bagwise.cli.option_groups import with_option_groups
from bagwise.cli.output import say
from bagwise.errors import BagwiseError
from bagwise.version import __version__


def _without_python_types(parameters: list[Any]) -> list[Any]:
    """Typer would show `<bool>` beside a flag, and `<list[Path]>` beside an argument."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
        elif isinstance(parameter, TyperArgument):
            vars(parameter)["display_type_rich"] = lambda ctx: None
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_python_types(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_python_types(super().get_params(ctx))


app = typer.Typer(
    cls=_Group,
    help="Learn from labels on whole scans, and find the slices that matter. Research use only.",
    no_args_is_help=True,
    add_completion=False,
    # Tracebacks with local variables could show patients' data.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    check.check,
    train.train,
    predict.predict,
    review.review,
    evaluate.evaluate,
    calibrate.calibrate,
    compare.compare,
    embed.embed,
    listen.listen,
    export.export,
    models.models,
):
    app.command(cls=_Command)(with_option_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"bagwise {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    pass


def main() -> None:
    # Collecting among the objects that importing PyTorch makes, and again at exit, takes a second.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
    # Waiting threads otherwise spin for long, which is ruinous when other programs need the cores.
    os.environ.setdefault("GOMP_SPINCOUNT", "20000")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="bagwise")
    except BagwiseError as error:
        say(f"Error: {error}", error=True)
        sys.exit(2)
