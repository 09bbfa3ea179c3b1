"""A model's own answer, calibrated and put in the user's labels."""

from bagwise.data.labels import LabelEncoder
from bagwise.models.calibration import Calibrator
from bagwise.models.prediction import ModelOutput, Prediction
from bagwise.tasks.base import Instances


def explanation_of(
    inference: ModelOutput,
    outputs: LabelEncoder,
    decision: Calibrator,
    instances: Instances | None,
    doubt: str | None,
    *,
    seen: bool,
) -> Prediction:
    chances = decision.probabilities(inference.logits)[None]
    probabilities = outputs.class_probabilities(chances)[0]
    prediction = outputs.decide(chances, decision.thresholds)[0]
    probability = float(chances[0, 0])
    positive = probability >= float(decision.thresholds[0])
    uncertainty = decision.uncertainty(probability, inference.spread)
    if outputs.kind == "multiclass":
        positive = bool(prediction != outputs.negative)
        uncertainty = float((1 - probabilities.max()) / (1 - 1 / len(probabilities)))
        if outputs.negative is None:
            probability = float(probabilities.max())
    doubt = doubt or inference.unfamiliar
    return Prediction(
        probability=probability,
        probabilities=probabilities,
        uncertainty=1.0 if doubt and not positive else uncertainty,
        prediction=prediction,
        positive=positive,
        warning=doubt,
        seen_in_training=seen,
        scores=inference.scores,
        attention=inference.attention,
        heatmaps=inference.heatmaps,
        embedding=inference.embedding,
        instances=instances,
    )
