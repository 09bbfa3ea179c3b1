"""A fitted neural model as one ONNX file, checked against the model."""

from typing import NamedTuple

from bagwise.errors import BagwiseError, import_extra
from bagwise.models.base import BagClassifier
from bagwise.models.export.graph import traced_model
from bagwise.models.export.metadata import metadata
from bagwise.models.export.verification import largest_difference, probe_bags
from bagwise.models.neural.base import NeuralClassifier
from bagwise.version import __version__


class Exported(NamedTuple):
    """The file's bytes, and how far its probabilities were from the model's on the probe bags."""

    content: bytes
    bag_sizes: list[int]
    largest_difference: float


def to_onnx(model: BagClassifier) -> Exported:
    """The networks, their ensemble and the calibration, for one bag of any size.

    A model whose file would give other answers than the model itself raises a `BagwiseError`.
    """
    model._require_fitted()
    if not isinstance(model, NeuralClassifier):
        raise BagwiseError(
            f"{model.name} cannot be exported, because its probability does not come from a "
            "neural network. Train a neural model, such as att-mil or att-gp, and export that."
        )
    onnx = import_extra("onnx", extra="onnx")
    import_extra("onnxruntime", extra="onnx")
    example, *probes = probe_bags(model)
    file = traced_model(model, example)
    file.producer_name, file.producer_version = "bagwise", __version__
    onnx.helper.set_model_props(file, metadata(model))
    content = file.SerializeToString()
    difference = largest_difference(content, model, probes)
    return Exported(content, [len(bag) for bag in probes], difference)
