import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from bagwise.cli import options
from bagwise.cli.output import progress, say
from bagwise.workflows.options import Columns, Reading


def review(
    results: Annotated[
        Path, Argument(metavar="RESULTS", help="A folder that predict, listen or compare wrote.")
    ],
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", show_default=False, help="Default: a free one.")
    ] = 0,
    blind: Annotated[
        bool, Option("--blind", help="Withhold the model's answers and the labels.")
    ] = False,
    labels: options.Labels = None,
    order: Annotated[
        str,
        Option(metavar="NAME", help="What comes first: urgency, label-errors or informative."),
    ] = "urgency",
    readings: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Where to save readings. Default: RESULTS/readings.csv."),
    ] = None,
    data: Annotated[
        Path | None,
        Option("--data", metavar="DATA", help="The scans, if they have moved since the results."),
    ] = None,
    browser: Annotated[bool, Option(help="Open the page, when run from a terminal.")] = True,
    *,
    reading: Reading,
    columns: Columns,
) -> None:
    """Read the scans at full resolution in a local page, and record your readings."""
    from bagwise.workflows.review import review as workflow

    with ExitStack() as stack:
        with progress():
            serving = workflow(
                results,
                port=port,
                data=data,
                labels=labels,
                order=order,
                blind=blind,
                readings=readings,
                reading=reading,
                columns=columns,
            )
            page = stack.enter_context(serving)
        for note in page.notes:
            say(note)
        say(f"Readings:         {page.readings}\nSlice marks:      {page.slice_readings}")
        if page.corrected_labels:
            say(f"Corrected labels: {page.corrected_labels}")
        say(f"Open this address, and keep it to yourself. Ctrl-C ends the review.\n{page.url}")
        with suppress(KeyboardInterrupt):
            if browser and sys.stdout.isatty():
                typer.launch(page.launch_url)
            while True:
                time.sleep(3600)
