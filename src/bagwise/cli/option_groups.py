"""The options on how to read data and sheets, which a command takes as `Reading` and `Columns`."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bagwise.workflows.options import Columns, Reading

_of_data = partial(Option, rich_help_panel="Reading the data")
_of_sheet = partial(Option, rich_help_panel="Reading the sheet")


def _reading(
    *,
    image_window: Annotated[
        str | None,
        _of_data(
            metavar="LEVEL/WIDTH", help="The CT window that 8-bit pictures show, such as 40/120."
        ),
    ] = None,
    series: Annotated[
        list[str] | None,
        _of_data(
            metavar="[SCAN=]SERIES",
            help="Use this series (number, UID or description) for one scan, or for all.",
        ),
    ] = None,
    masks: Annotated[
        Path | None, _of_data(metavar="DIR", help="A mask for each scan, for tasks that use one.")
    ] = None,
) -> Reading:
    choices = (choice.rpartition("=") for choice in series or [])
    overrides = {scan or "*": wanted for scan, _, wanted in choices}
    return Reading(image_window=image_window, series=overrides, masks=masks)


def _columns(
    *,
    id_column: Annotated[
        str | None, _of_sheet(metavar="COLUMN", help="The column that names the scans.")
    ] = None,
    label_column: Annotated[
        list[str] | None,
        _of_sheet(metavar="COLUMN", help="The label column. Repeat it for several labels at once."),
    ] = None,
    group_column: Annotated[
        str | None, _of_sheet(metavar="COLUMN", help="The column that names the patients.")
    ] = None,
    positive: Annotated[
        str | None, _of_sheet(metavar="LABEL", help="The label that means positive.")
    ] = None,
    classes: Annotated[
        str | None, _of_sheet(metavar="A,B,C", help="The labels, when there are more than two.")
    ] = None,
    per_patient: Annotated[
        bool,
        _of_sheet(
            "--per-patient", help="Give a patient's label to each of that patient's studies."
        ),
    ] = False,
) -> Columns:
    return Columns(
        id=id_column,
        labels=tuple(label_column or ()),
        group=group_column,
        positive=positive,
        classes=tuple(name.strip() for name in classes.split(",")) if classes else (),
        per_patient=per_patient,
    )


_GROUPS: dict[str, Callable[..., object]] = {"reading": _reading, "columns": _columns}


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each group's options in place of the one parameter that stands for them."""
    declared = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(_GROUPS[name]).parameters for name in declared if name in _GROUPS
    }

    @wraps(command)
    def run(**given: Any) -> None:
        for name, options in groups.items():
            given[name] = _GROUPS[name](**{option: given.pop(option) for option in options})
        command(**given)

    shown = [p for name in declared for p in groups.get(name, {name: declared[name]}).values()]
    run.__dict__["__signature__"] = inspect.Signature(shown)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run
