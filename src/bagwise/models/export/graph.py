"""Recording a model's own code, from a bag's instances to its calibrated answers, as ONNX."""

import copy
import io
import warnings
from contextlib import AbstractContextManager
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from bagwise.errors import BagwiseError
from bagwise.models.export.tracing import ExportableOperators, TracedArray
from bagwise.models.neural.base import NeuralClassifier
from bagwise.models.neural.inference import ensemble_output
from bagwise.nn.gp import SparseGP

INPUT = "instances"
OPSET = 17


class Answers(NamedTuple):
    """The file's outputs. The first three are those of a `Prediction`."""

    probability: Any
    probabilities: Any
    uncertainty: Any
    instance_logits: Any


class _Graph(nn.Module):
    def __init__(self, model: NeuralClassifier) -> None:
        super().__init__()
        self.model = model
        self.frozen = copy.deepcopy(getattr(model, "frozen_", None))
        self.networks = nn.ModuleList(copy.deepcopy(model.networks_))
        self.cpu().eval()
        for gp in [module for module in self.modules() if isinstance(module, SparseGP)]:
            gp.fix_posterior()

    def forward(self, instances: Tensor) -> Answers:
        with ExportableOperators():
            return self._answers(instances)

    def _answers(self, instances: Tensor) -> Answers:
        encoder, calibrator = self.model.label_encoder_, self.model.calibrator_
        networks: Any = list(self.networks)
        if self.frozen is not None:
            instances = self.frozen(instances).features
        transforms = dict.fromkeys(network.transform for network in networks)
        made = {
            f: instances if f is np.asarray else f(TracedArray(instances)).tensor
            for f in transforms
        }
        inputs = [made[network.transform] for network in networks]
        output = ensemble_output(
            networks, inputs, [instances.shape[0]], max_pooling=self.model.max_pooling_
        )
        logits: Any = TracedArray(output.logits.double())
        stds: Any = TracedArray(output.logit_stds[:, 0].double())
        chances = calibrator.probabilities(logits)
        uncertainty = encoder.uncertainty(chances, calibrator.uncertainty(chances[:, 0], stds))
        of_bag: list[Any] = [
            encoder.probability(chances),
            encoder.class_probabilities(chances),
            uncertainty,
        ]
        scored = TracedArray(output.instance_logits)[:, encoder.scored_output(logits[0])]
        return Answers._make([*(values.tensor[0].float() for values in of_bag), scored.tensor])


def _without_graph_dumps() -> AbstractContextManager[Any]:
    """On an error the exporter prints the whole graph from C++, and no option turns that off."""
    return mock.patch.object(torch._C, "_jit_onnx_log", create=True)


def traced_model(model: NeuralClassifier, example: np.ndarray) -> Any:
    """The `onnx.ModelProto` of what `model` does with `example`, for any number of instances."""
    import onnx

    file = io.BytesIO()
    try:
        # The tracer warns of whatever might depend on the example. Verification finds what does.
        with warnings.catch_warnings(action="ignore"), _without_graph_dumps(), torch.no_grad():
            torch.onnx.export(
                _Graph(model).eval(),
                (torch.from_numpy(example),),
                file,  # type: ignore[arg-type]
                input_names=[INPUT],
                output_names=list(Answers._fields),
                dynamic_axes={name: {0: "n"} for name in (INPUT, "instance_logits")},
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:
        cause = str(error).partition("\n")[0].partition("[Caused by")[0].strip()
        raise BagwiseError(
            f"{model.name} cannot be exported, because a part of it has no form in ONNX: {cause}"
        ) from error
    traced = onnx.load_from_string(file.getvalue())
    shapes: list[list[int | str]] = [[], [len(model.classes_)], [], ["n"]]
    for output, shape in zip(traced.graph.output, shapes, strict=True):
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape))
    return traced
