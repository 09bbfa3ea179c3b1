"""Running an exported file in ONNX Runtime beside its model, on bags that it was not traced on."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import expit, logit

from bagwise.bags import Bags
from bagwise.errors import BagwiseError
from bagwise.models.export.graph import INPUT, Answers
from bagwise.models.neural.base import NeuralClassifier
from bagwise.nn.encoders import FeatureEncoder

TOLERANCE = 1e-4
_IMAGE_BAG_SIZES = (4, 1, 2, 3, 9)
_FEATURE_BAG_SIZES = (11, 1, 2, 3, 8, 37, 300, 2500)
# Probabilities near 0 agree whatever the file computes, so their log odds are compared too.
_LOG_ODDS_TOLERANCE = 0.01


def probe_bags(model: NeuralClassifier) -> list[np.ndarray]:
    """Made-up bags of several sizes. The first is for tracing."""
    rng, shape = np.random.default_rng(0), model.instance_shape_
    if len(shape) > 1:
        return [_images(size, shape, rng) for size in _IMAGE_BAG_SIZES]
    encoder = model.networks_[0].encoder
    mean, scale = np.zeros(shape), np.ones(shape)
    if isinstance(encoder, FeatureEncoder):
        mean, scale = encoder.mean.cpu().numpy(), encoder.scale.cpu().numpy()
    bags = (mean + rng.normal(size=(size, *shape)) / scale for size in _FEATURE_BAG_SIZES)
    return [bag.astype(np.float32) for bag in bags]


def _images(size: int, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """A noisy grey disc on black, with a bright spot. Its place and size differ from bag to bag."""
    places = np.stack(np.meshgrid(*(np.linspace(0, 1, n) for n in shape[-2:]), indexing="ij"), -1)
    centre = rng.uniform(0.4, 0.6, 2)
    disc = np.linalg.norm(places - centre, axis=-1) < rng.uniform(0.25, 0.45)
    images = np.empty((size, *shape), np.uint8)
    for image in images:
        spot = np.linalg.norm(places - centre - rng.uniform(-0.15, 0.15, 2), axis=-1) < 0.06
        grey = rng.normal(110, 10, shape) + rng.uniform(0, 80) * spot
        image[:] = (grey * disc).clip(0, 255)
    return images


def largest_difference(
    content: bytes, model: NeuralClassifier, bags: Sequence[np.ndarray]
) -> float:
    """Between the file's probabilities and the model's. Past `TOLERANCE` it is an error."""
    import onnxruntime

    # A GPU's convolutions and bfloat16 are rounded more coarsely than the tolerance.
    model = copy.deepcopy(model).set_params(device="cpu", precision="float32")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        answers = [Answers(*session.run(None, {INPUT: bag})) for bag in bags]
    except Exception as error:
        raise BagwiseError(
            f"{model.name} cannot be exported, because ONNX Runtime cannot run it on bags of "
            f"every size: {str(error).splitlines()[0]}"
        ) from error
    return max(_difference(*pair, model) for pair in zip(answers, bags, strict=True))


def _difference(theirs: Answers, bag: np.ndarray, model: NeuralClassifier) -> float:
    (output,) = model._infer(Bags.join([bag]))
    (ours,) = model._predictions([output], [""])
    chances = np.append(ours.probabilities, ours.probability)
    exported = np.append(theirs.probabilities, theirs.probability)
    difference = float(np.abs(chances - exported).max())
    unlikely = chances < 0.5
    agree = {
        "probabilities": difference <= TOLERANCE
        and _close(logit(chances[unlikely]), logit(exported[unlikely]), _LOG_ODDS_TOLERANCE),
        "uncertainties": _close(ours.uncertainty, theirs.uncertainty, 10 * TOLERANCE),
        "instance scores": _close(output.scores, expit(theirs.instance_logits), 10 * TOLERANCE),
    }
    if different := [name for name, same in agree.items() if not same]:
        raise BagwiseError(
            f"{model.name} cannot be exported, because the ONNX file gives other "
            f"{' and '.join(different)} than the model for a bag of {len(bag):,}. A step of the "
            "model may depend on the bag's size or values in a way that tracing cannot record."
        )
    return difference


def _close(ours: np.ndarray | float, theirs: np.ndarray, tolerance: float) -> bool:
    return np.shape(ours) == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=tolerance)
