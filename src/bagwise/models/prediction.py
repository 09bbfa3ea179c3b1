"""What a model says about a bag: its raw output, and the calibrated `Prediction`."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bagwise.data.labels import LabelEncoder, Verdict
from bagwise.io.features.bags import SliceMap
from bagwise.io.features.layout import TileLayout
from bagwise.models.calibration import Calibrator
from bagwise.tasks.base import Instances, middle_slices
from bagwise.tasks.slice_scores import scores_by_slice
from bagwise.utils.state import State

if TYPE_CHECKING:
    import pandas as pd

TOP_SLICES = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelOutput:
    """What an estimator's `_infer` gives for one bag, before calibration.

    Attributes:
        logits: `(outputs,)`. Any score that rises with the evidence will do if it is calibrated.
        logit_std: The standard deviation of `logits[0]` under the model's posterior.
        scores, attention, heatmaps, embedding, warning, out_of_scope: As in `Prediction`.
    """

    logits: np.ndarray
    scores: np.ndarray
    logit_std: float = 0.0
    attention: np.ndarray | None = None
    heatmaps: np.ndarray | None = None
    embedding: np.ndarray | None = None
    warning: str | None = None
    out_of_scope: bool = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Prediction:
    """All that a model says about one scan or feature bag. `model.explain(bag)` gives it.

    Attributes:
        probability: Of the positive class, or of any label. With more than two classes and no
            negative one, of the predicted class.
        probabilities: `(classes,)`, the bag's row of `predict_proba`.
        logits: `(outputs,)`, before calibration.
        uncertainty: In [0, 1]: twice the chance that the likelier class is wrong, raised by the
            model's own variance. It is 1 for an indeterminate scan.
        prediction: The bag's entry of `predict`: a label, or a row of 0 and 1 for several.
        positive: Whether that prediction is a finding that can be trusted.
        warning: Why a negative result cannot be trusted, such as missing slices or a scan unlike
            the training data. It is in whole sentences.
        out_of_scope: The scan does not show the task's anatomy, so it is never positive.
        digest: A one-way name for the bag's content.
        seen_in_training: Whether the model was trained on this very content.
        seen_in_calibration: Whether `calibrate` fitted the model to it.
        scores: `(instances,)` in [0, 1], comparable across bags.
        attention: `(instances,)`, summing to 1, if the model has attention.
        heatmaps: `(instances, rows, columns)` in [0, 1], covering each instance's picture.
        embedding: The vector from which the bag's logits were computed.
        sources: The file of each slice of the scan. Empty for a feature bag.
        spans, coordinates, repairs: As in `Instances`. `spans` is None for a feature bag.
        instances: The preprocessed scan with its pictures. None for a feature bag.
        tiles: For a slide or its feature bag, where its tiles lie.

    Example:
        >>> prediction = bagwise.load_model("starter").explain(scan)
        >>> prediction.verdict, prediction.top_slices
        ('positive', [19, 18, 20])
    """

    label_encoder: LabelEncoder
    probability: float
    probabilities: np.ndarray
    logits: np.ndarray
    uncertainty: float
    prediction: Any
    positive: bool
    warning: str | None
    out_of_scope: bool
    digest: str
    seen_in_training: bool
    seen_in_calibration: bool
    scores: np.ndarray
    attention: np.ndarray | None = None
    heatmaps: np.ndarray | None = None
    embedding: np.ndarray | None = None
    sources: Sequence[str] = ()
    spans: np.ndarray | None = None
    coordinates: Mapping[str, np.ndarray] = field(default_factory=dict)
    repairs: Sequence[str] = ()
    instances: Instances | None = None
    tiles: TileLayout | None = None

    def __repr__(self) -> str:
        warning = f", warning={self.warning!r}" if self.warning else ""
        return (
            f"Prediction({self.label!r}, probability={self.probability:.3f}, "
            f"uncertainty={self.uncertainty:.3f}, top_slices={self.top_slices}{warning})"
        )

    @property
    def indeterminate(self) -> bool:
        """Whether the `warning` leaves the scan neither positive nor negative."""
        return self.warning is not None and not self.positive

    @property
    def verdict(self) -> Verdict:
        if self.out_of_scope:
            return "indeterminate"
        return self.label_encoder.verdict(
            self.prediction, positive=self.positive, indeterminate=self.indeterminate
        )

    @property
    def label(self) -> str:
        """`prediction` as the tables show it, or "indeterminate"."""
        verdict = self.verdict
        if verdict == "indeterminate":
            return verdict
        return self.label_encoder.text(self.prediction) or verdict

    @property
    def indicator(self) -> np.ndarray:
        """`(classes,)`: whether each column of `probabilities` is predicted."""
        return self.label_encoder.indicator(self.prediction) & (not self.out_of_scope)

    @property
    def slice_spans(self) -> np.ndarray | None:
        """`spans`, or None where there is no stack of slices and the instances stand for them."""
        return self.spans if len(self.sources) > 1 else None

    @property
    def slice_scores(self) -> np.ndarray:
        """`(slices,)`: the highest score of the instances that cover each slice, or 0."""
        return scores_by_slice(self.scores, self.spans, len(self.sources))

    @property
    def top_slices(self) -> list[int]:
        """The slices to look at first: the middle ones of the best instances."""
        best = np.argsort(-self.scores, kind="stable")
        if (spans := self.slice_spans) is None:
            return best[:TOP_SLICES].tolist()
        middles = middle_slices(spans[best])
        return list(dict.fromkeys(middles.tolist()))[:TOP_SLICES]

    @property
    def overlapping(self) -> bool:
        """Whether several instances share a slice, so that `slice_scores` hides some."""
        if (spans := self.slice_spans) is None:
            return False
        in_order = spans[spans[:, 0].argsort()]
        return bool((in_order[1:, 0] < in_order[:-1, 1]).any())

    def on_slices(self, slices: SliceMap | None) -> "Prediction":
        """A feature bag's prediction, with the slice numbers of the scan that it was made from."""
        return (
            replace(self, spans=slices.spans, sources=("",) * slices.n_slices) if slices else self
        )

    def on_layout(self, layout: TileLayout | None) -> "Prediction":
        """With the places of a feature bag's tiles, if it has any."""
        return replace(self, tiles=layout, coordinates=layout.coordinates) if layout else self

    def to_frame(self) -> "pd.DataFrame":
        """A row per instance: its score, and any attention, slices and coordinates."""
        import pandas as pd

        columns: dict[str, Any] = {"score": self.scores, "attention": self.attention}
        if (spans := self.slice_spans) is not None:
            columns |= {"first_slice": spans[:, 0], "last_slice": spans[:, 1] - 1}
        known = {name: values for name, values in columns.items() if values is not None}
        return pd.DataFrame({**known, **self.coordinates}).rename_axis("instance")

    def without_pictures(self) -> "Prediction":
        """Without `instances` and `heatmaps`, whose memory would add up over many scans."""
        return replace(self, instances=None, heatmaps=None)

    def state(self) -> State:
        """Numeric arrays and JSON values, for `from_state`. It holds no pictures."""
        coordinates = {
            name: values if values.dtype.kind in "biuf" else values.tolist()
            for name, values in self.coordinates.items()
        }
        plain = {"coordinates": coordinates, "prediction": np.asarray(self.prediction).tolist()}
        # The tiles' corners and size are among the coordinates.
        plain["tiles"] = self.tiles and {"bounds": self.tiles.bounds}
        left_out = ("label_encoder", "instances", "heatmaps")
        return {name: value for name, value in vars(self).items() if name not in left_out} | plain

    @classmethod
    def from_state(cls, state: State, label_encoder: LabelEncoder) -> "Prediction":
        restored: State = {
            "coordinates": {name: np.asarray(v) for name, v in state["coordinates"].items()},
            "prediction": np.asarray(state["prediction"])[()],
            "sources": tuple(state["sources"]),
            "repairs": tuple(state["repairs"]),
        }
        if tiles := state["tiles"]:
            x, y, size = (restored["coordinates"][name] for name in ("x", "y", "size"))
            bounds = tiles["bounds"] and tuple(tiles["bounds"])
            restored["tiles"] = TileLayout(np.column_stack([x, y]), size[0].item(), bounds)
        return cls(**state | restored, label_encoder=label_encoder)


class Predictions(list[Prediction]):
    """A list of predictions that also gives their main attributes as arrays over the bags."""

    def __repr__(self) -> str:
        return f"Predictions({len(self):,} bags, {sum(one.positive for one in self):,} positive)"

    def to_frame(self, ids: Iterable[str] | None = None) -> "pd.DataFrame":
        """A row per bag, with the main columns of `predictions.csv`. `ids` name the rows."""
        import pandas as pd

        rows = [
            {
                "probability": one.probability,
                "uncertainty": one.uncertainty,
                "prediction": one.label,
                "top_slices": one.top_slices,
                "note": one.warning or "",
            }
            | {
                f"probability_{name}": value
                for name, value in zip(
                    one.label_encoder.output_names, one.probabilities, strict=False
                )
            }
            for one in self
        ]
        return pd.DataFrame(rows, index=None if ids is None else list(ids)).rename_axis("scan")

    def take(self, bags: Iterable[int]) -> "Predictions":
        return Predictions(self[bag] for bag in bags)

    @property
    def probability(self) -> np.ndarray:
        return np.array([one.probability for one in self])

    @property
    def probabilities(self) -> np.ndarray:
        return np.array([one.probabilities for one in self])

    @property
    def uncertainty(self) -> np.ndarray:
        return np.array([one.uncertainty for one in self])

    @property
    def positive(self) -> np.ndarray:
        return np.array([one.positive for one in self], dtype=bool)

    @property
    def indicator(self) -> np.ndarray:
        return np.array([one.indicator for one in self])

    @property
    def y_score(self) -> np.ndarray:
        """For scoring: `probability`, or `probabilities` with more than two classes."""
        return np.array([p.label_encoder.y_score(p.probability, p.probabilities) for p in self])

    @property
    def y_pred(self) -> np.ndarray:
        """For scoring: each bag's class number, and NaN where it is indeterminate."""
        return np.array([one.label_encoder.y_pred(one.prediction, one.verdict) for one in self])


def calibrated_predictions(
    outputs: Sequence[ModelOutput],
    encoder: LabelEncoder,
    calibrator: Calibrator,
    *,
    digests: Sequence[str],
    of_training: Container[str] = (),
    of_calibration: Container[str] = (),
) -> Predictions:
    """A model's outputs for some bags, calibrated and put in the user's labels."""
    chances = calibrator.probabilities(np.array([output.logits for output in outputs]))
    logit_stds = np.array([output.logit_std for output in outputs])
    uncertainty = encoder.uncertainty(chances, calibrator.uncertainty(chances[:, 0], logit_stds))
    probability, probabilities = encoder.probability(chances), encoder.class_probabilities(chances)
    labels = encoder.decode(chances, calibrator.thresholds)
    in_scope = np.array([not output.out_of_scope for output in outputs])
    positive = encoder.is_positive(chances, calibrator.thresholds) & in_scope
    return Predictions(
        Prediction(
            label_encoder=encoder,
            probability=float(probability[bag]),
            probabilities=probabilities[bag],
            logits=output.logits,
            uncertainty=1.0 if output.warning and not positive[bag] else float(uncertainty[bag]),
            prediction=labels[bag],
            positive=bool(positive[bag]),
            warning=output.warning,
            out_of_scope=output.out_of_scope,
            digest=digests[bag],
            seen_in_training=digests[bag] in of_training,
            seen_in_calibration=digests[bag] in of_calibration,
            scores=output.scores,
            attention=output.attention,
            heatmaps=output.heatmaps,
            embedding=output.embedding,
        )
        for bag, output in enumerate(outputs)
    )
