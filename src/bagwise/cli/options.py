"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[
    Path,
    Argument(metavar="DATA", help="A scan, a tree or zip of scans, or feature bags."),
]
OutputFolder = Annotated[
    Path, Option("--output", "-o", metavar="DIR", help="The folder for the results.")
]
ModelClass = Annotated[
    str | None,
    Option(
        "--model",
        metavar="MODULE:CLASS",
        help="The class of a model of your own. A model file never imports it by itself.",
    ),
]
Labels = Annotated[
    Path | None, Option(metavar="SHEET", help="A CSV or Excel sheet with a label for each scan.")
]
Splits = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="The train, val and test scans, as in CLAM's splits_0.csv. `compare` also takes a "
        "folder of such files.",
    ),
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
Seed = Annotated[
    int | None, Option(min=0, metavar="N", help="The seed of everything random. Default: 0.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Spread the work over this Dask cluster.")
]
Segment = Annotated[
    bool, Option("--segment", help="Also outline each bleed, with its side, volume and subtype.")
]
