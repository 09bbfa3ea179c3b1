from collections import Counter
from typing import Annotated

from typer import Argument, Option

from bagwise.cli import options
from bagwise.cli.output import finish, progress, say
from bagwise.workflows.options import Reading


def predict(
    model: Annotated[
        str,
        Argument(metavar="MODEL", help="A model file, or `starter` for the one that is included."),
    ],
    data: options.Data,
    output: options.OutputFolder,
    pictures: Annotated[bool, Option(help="Show the slices in the report.")] = True,
    dicom: Annotated[
        bool, Option("--dicom", help="Also write DICOM objects to send to the PACS.")
    ] = False,
    segment: options.Segment = False,
    scheduler: options.Scheduler = None,
    model_class: options.ModelClass = None,
    *,
    reading: Reading,
) -> None:
    """Give each scan a probability, an uncertainty and the slices to look at."""
    from bagwise.utils.text import counted
    from bagwise.workflows.destination import REPORT
    from bagwise.workflows.predict import GEOJSON
    from bagwise.workflows.predict import predict as workflow
    from bagwise.workflows.results.tables import PREDICTIONS

    with progress(resumes=True):
        done = workflow(
            model,
            data,
            output,
            reading=reading,
            pictures=pictures,
            dicom=dicom,
            segment=segment,
            scheduler=scheduler,
            model_class=model_class,
        )
    scans = done.run.scans.values()
    results = Counter(scan.result for scan in scans).most_common()
    noun = done.run.model.nouns.scan
    say(f"{counted(len(scans), noun)}: {', '.join(f'{n:,} {result}' for result, n in results)}.")
    if done.resumed:
        say(f"{counted(done.resumed, 'result')} came from an earlier run into this folder.")
    for note in done.notes:
        say(note)
    say(f"Table:  {output / PREDICTIONS}\nReport: {output / REPORT}")
    if any(output.glob(f"{GEOJSON}/*.geojson")):
        say(f"QuPath: {output / GEOJSON}")
    finish(done.run.refused)
