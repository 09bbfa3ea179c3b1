from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logit

from bagwise.data.labels import BinaryEncoder, MulticlassEncoder, MultilabelEncoder
from bagwise.models.calibration import Calibrator
from bagwise.models.prediction import ModelOutput, Prediction, calibrated_predictions
from bagwise.utils.state import read_state, write_state

TWO = BinaryEncoder(("bleed", "normal"), "bleed")
CLASSES, NO_NEGATIVE = MulticlassEncoder(("a", "b", "none")), MulticlassEncoder(("a", "b", "c"))
LABELS = MultilabelEncoder(("a", "b"))
WARNED, NO_BRAIN = {"warning": "Streaks."}, {"warning": "No brain.", "out_of_scope": True}


def predicted(encoder, chances, scores=(0.5,), **options):
    output = ModelOutput(logits=logit(np.array(chances)), scores=np.float32(scores), **options)
    calibrator = Calibrator.identity(encoder.n_outputs)
    return calibrated_predictions([output], encoder, calibrator, digests=[""])


@pytest.mark.parametrize(
    ("encoder", "chances", "options", "verdict", "label", "y_pred"),
    [
        (TWO, [0.8], {}, "positive", "bleed", 1),
        (TWO, [0.2], {}, "negative", "normal", 0),
        (TWO, [0.8], WARNED, "positive", "bleed", 1),
        (TWO, [0.2], WARNED, "indeterminate", "indeterminate", np.nan),
        (TWO, [0.9], NO_BRAIN, "indeterminate", "indeterminate", np.nan),
        (CLASSES, [0.9, 0.1, 0.7, 0.1], {}, "positive", "b", 1),
        (CLASSES, [0.1, 0.1, 0.7, 0.1], {}, "negative", "none", 2),
        (CLASSES, [0.1, 0.1, 0.7, 0.1], WARNED, "indeterminate", "indeterminate", np.nan),
        (NO_NEGATIVE, [0.1, 0.1, 0.2, 0.7], WARNED, "class", "c", 2),
        (NO_NEGATIVE, [0.1, 0.1, 0.2, 0.7], NO_BRAIN, "indeterminate", "indeterminate", np.nan),
        (LABELS, [0.9, 0.6, 0.7], {}, "positive", "a + b", 1),
        (LABELS, [0.9, 0.1, 0.1], {}, "positive", "positive", 1),
        (LABELS, [0.1, 0.1, 0.7], {}, "positive", "b", 1),
        (LABELS, [0.1, 0.1, 0.1], {}, "negative", "negative", 0),
        (LABELS, [0.9, 0.6, 0.7], NO_BRAIN, "indeterminate", "indeterminate", np.nan),
    ],
)
def test_the_verdict(encoder, chances, options, verdict, label, y_pred):
    predictions = predicted(encoder, chances, **options)
    (prediction,) = predictions
    assert (prediction.verdict, prediction.label) == (verdict, label)
    np.testing.assert_equal(predictions.y_pred, [y_pred])
    assert prediction.indeterminate == (prediction.uncertainty == 1) == (verdict == "indeterminate")


def test_slices_take_the_scores_of_the_instances_that_cover_them():
    (features,) = predicted(TWO, [0.8], scores=[0.25, 0.75, 0.5, 0.0])
    assert (features.top_slices, features.overlapping) == ([1, 2, 0], False)
    spans = np.array([[0, 3], [2, 5], [2, 5], [6, 7]])
    scan = replace(features, sources=tuple("abcdefg"), spans=spans)
    assert scan.slice_scores.tolist() == [0.25, 0.25, 0.75, 0.75, 0.75, 0, 0]
    assert (scan.top_slices, scan.overlapping) == ([3, 1, 6], True)
    assert (
        repr(scan)
        == "Prediction('bleed', probability=0.800, uncertainty=0.400, top_slices=[3, 1, 6])"
    )


@pytest.mark.parametrize(("encoder", "chances"), [(TWO, [0.8]), (LABELS, [0.9, 0.2, 0.7])])
def test_a_prediction_comes_back_from_a_file_as_it_was(encoder, chances, tmp_path):
    prediction = replace(
        predicted(encoder, chances, scores=[0.1, 0.9], **WARNED)[0],
        sources=("a", "b"),
        spans=np.array([[0, 1], [1, 2]]),
        coordinates={"side": np.array(["left", "right"]), "x": np.float32([0.1, 0.2])},
        repairs=("resampled",),
    )
    write_state(tmp_path / "file", prediction.state())
    restored = Prediction.from_state(read_state(tmp_path / "file"), encoder)
    np.testing.assert_equal(vars(restored), vars(prediction))
    assert restored.label == prediction.label
