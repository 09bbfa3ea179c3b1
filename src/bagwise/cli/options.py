"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bagwise.workflows.options import Columns, Reading

_SHEET, _DATA = "Reading the sheet", "Reading the data"

Data = Annotated[
    Path,
    Argument(metavar="DATA", help="A scan, a tree or zip of scans, or feature bags."),
]
OutputFolder = Annotated[
    Path, Option("--output", "-o", metavar="DIR", help="The folder for the results.")
]
Labels = Annotated[
    Path | None, Option(metavar="SHEET", help="A CSV or Excel sheet with a label for each scan.")
]
TaskName = Annotated[
    str | None,
    Option(
        "--task",
        metavar="NAME",
        help="How images become instances: hemorrhage, ct, patches, tiles or femur.",
    ),
]
Config = Annotated[
    Path | None, Option(metavar="FILE.toml", help="Settings from a file; --set overrides them.")
]
Seed = Annotated[int | None, Option(min=0, help="The seed of everything random. Default: 0.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Spread the work over this Dask cluster.")
]

ImageWindow = Annotated[
    str | None,
    Option(
        metavar="LEVEL/WIDTH",
        help="The CT window that 8-bit pictures show, such as 40/120.",
        rich_help_panel=_DATA,
    ),
]
Series = Annotated[
    list[str] | None,
    Option(
        metavar="[SCAN=]SERIES",
        help="Use this series (number, UID or description) for one scan, or for all.",
        rich_help_panel=_DATA,
    ),
]
Masks = Annotated[
    Path | None,
    Option(metavar="DIR", help="Marrow masks for the femur task.", rich_help_panel=_DATA),
]

IdColumn = Annotated[
    str | None, Option(help="The column that names the scans.", rich_help_panel=_SHEET)
]
LabelColumns = Annotated[
    list[str] | None,
    Option(
        "--label-column",
        help="The label column. Repeat it for several labels at once.",
        rich_help_panel=_SHEET,
    ),
]
GroupColumn = Annotated[
    str | None, Option(help="The column that names the patients.", rich_help_panel=_SHEET)
]
PositiveLabel = Annotated[
    str | None,
    Option("--positive", help="The label that means positive.", rich_help_panel=_SHEET),
]
Classes = Annotated[
    str | None,
    Option(
        metavar="A,B,C", help="The labels, when there are more than two.", rich_help_panel=_SHEET
    ),
]
PerPatient = Annotated[
    bool,
    Option(
        "--per-patient",
        help="Give a patient's label to each of that patient's studies.",
        rich_help_panel=_SHEET,
    ),
]


def reading(image_window: str | None, series: list[str] | None, masks: Path | None) -> Reading:
    choices = (choice.rpartition("=") for choice in series or [])
    overrides = {scan or "*": wanted for scan, _, wanted in choices}
    return Reading(image_window=image_window, series=overrides, masks=masks)


def columns(
    id_column: str | None,
    labels: list[str] | None,
    group: str | None,
    positive: str | None,
    classes: str | None,
    per_patient: bool,
) -> Columns:
    return Columns(
        id=id_column,
        labels=tuple(labels or ()),
        group=group,
        positive=positive,
        classes=tuple(name.strip() for name in classes.split(",")) if classes else (),
        per_patient=per_patient,
    )
