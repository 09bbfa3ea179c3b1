"""`bagwise export`: a neural model as one ONNX file."""

from pathlib import Path

from bagwise.errors import BagwiseError
from bagwise.models.export import Exported, to_onnx
from bagwise.models.model_file import load_model
from bagwise.models.registry import ModelName
from bagwise.utils.files import PathLike, write_atomically
from bagwise.workflows.destination import Destination


def export(model: PathLike, output: PathLike, *, model_class: ModelName | None = None) -> Exported:
    """Write a model file, or `"starter"`, as ONNX. Nothing is written unless the two agree."""
    path = Path(output)
    if path.suffix.lower() != ".onnx":
        raise BagwiseError(f"{path} does not end in .onnx. Name a file such as model.onnx.")
    destination = Destination(path.parent, "export", [path.name], inputs=[model])
    exported = to_onnx(load_model(model, model_class))
    with destination.staged() as stage:
        write_atomically(stage / path.name, exported.content)
    return exported
