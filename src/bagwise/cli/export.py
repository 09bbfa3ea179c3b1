from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bagwise.cli import options
from bagwise.cli.output import say


def export(
    model: Annotated[str, Argument(metavar="MODEL", help="A neural model's file, or `starter`.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.onnx", help="The new file.")],
    model_class: options.ModelClass = None,
) -> None:
    """Write a neural model, with its calibration, as one ONNX file for bags of any size."""
    from bagwise.workflows.export import export as workflow

    done = workflow(model, output, model_class=model_class)
    say(
        f"On made-up bags of {min(done.bag_sizes)} to {max(done.bag_sizes):,} instances, ONNX "
        f"Runtime gave the model's probabilities to within {done.largest_difference:.0e}."
    )
    say(
        "The file does not read, preprocess or check its input, and never answers `indeterminate`. "
        "Its metadata states the preprocessing, the labels and the threshold."
    )
    say(f"ONNX model: {output}")
