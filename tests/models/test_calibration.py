import numpy as np
import pytest
from scipy.special import expit

from bagwise import make_model
from bagwise.models.calibration import Calibrator
from tests.support.memory import scan_of


def overconfident(count, seed=0):
    """Logits z whose true log odds are z / 3 − 1, and labels drawn from those."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(3, 6, (count, 1))
    return logits, (rng.random((count, 1)) < expit(logits / 3 - 1)).astype(float)


def test_calibration_finds_the_true_line_and_skips_what_is_unknown():
    logits, y_true = overconfident(8000)
    logits[:500], y_true[500:1000] = np.nan, np.nan
    calibrator, notes = Calibrator.fit(logits, y_true, None)
    assert (calibrator.slopes[0], calibrator.intercepts[0]) == pytest.approx((1 / 3, -1), rel=0.1)
    assert (calibrator.thresholds.tolist(), notes, calibrator.is_calibrated) == ([0.5], [], True)


def test_the_threshold_reaches_its_sensitivity_on_new_bags():
    calibrator, _ = Calibrator.fit(*overconfident(4000), 0.95)
    logits, y_true = overconfident(20_000, seed=1)
    found = calibrator.probabilities(logits[y_true == 1]) >= calibrator.thresholds
    assert found.mean() == pytest.approx(0.95, abs=0.015)


def test_says_when_there_are_too_few_positives_for_the_sensitivity():
    logits, y_true = overconfident(60)
    calibrator, (note,) = Calibrator.fit(logits, y_true, 0.999)
    assert note.startswith(f"{y_true.sum():.0f} held-out positives can support")
    assert (calibrator.probabilities(logits[y_true == 1]) >= calibrator.thresholds).all()


def test_an_output_with_too_few_scans_stays_as_it_is():
    logits, y_true = overconfident(200)
    rare = np.arange(200)[:, None] < 2
    calibrator, (note,) = Calibrator.fit(np.hstack([logits] * 2), np.hstack([y_true, rare]), 0.9)
    assert note.startswith("Too few scans to calibrate 1 of the outputs")
    assert (calibrator.slopes[1], calibrator.intercepts[1], calibrator.thresholds[1]) == (1, 0, 0.5)
    assert calibrator.slopes[0] < 0.6


def test_uncertainty_is_twice_the_chance_of_error_and_grows_with_the_spread():
    calibrator = Calibrator.identity(1)
    assert [calibrator.uncertainty(p, 0) for p in (0.1, 0.5, 0.8)] == pytest.approx([0.2, 1, 0.4])
    draws = np.random.default_rng(0).normal(2, 1.5, 100_000)
    assert calibrator.uncertainty(expit(2), 1.5) == pytest.approx(
        2 * expit(-draws).mean(), abs=0.01
    )
    assert 0 < calibrator.uncertainty(calibrator.probabilities(np.array([1e9]))[0], 0) < 1e-9


def test_the_cautious_rule_only_lowers_the_threshold_of_any_finding():
    logits, y_true = (np.tile(column, 2) for column in overconfident(400))
    exact, cautious = (
        fit(logits, y_true, 0.9)[0] for fit in (Calibrator.fit, Calibrator.fit_cautious)
    )
    assert cautious.thresholds.tolist() == [exact.thresholds[0], 0.5]
    assert exact.thresholds[0] < 0.5
    separable = 10 * y_true - 5
    assert Calibrator.fit(separable, y_true, 0.9)[0].thresholds[0] > 0.9
    assert Calibrator.fit_cautious(separable, y_true, 0.9)[0].thresholds[0] == 0.5


@pytest.mark.parametrize(
    ("settings", "missed"),
    [
        ({}, 1),
        ({"target_sensitivity": 0.8}, 3),
        ({"target_sensitivity": "none"}, None),
        ({"task": "ct"}, None),
    ],
    ids=str,
)
def test_hemorrhage_aims_at_nine_bleeds_in_ten_by_default(settings, missed, monkeypatch):
    """Of 20 held-out positives, the k-th lowest is expected to find 1 − k / 21 of new ones."""
    y = np.arange(40) % 2
    held_out = (np.arange(40) / 10 + y)[:, None]
    scans = [scan_of(np.full((1, 16, 16), level, np.int16)) for level in range(40)]
    model = make_model("max", **{"task": "hemorrhage", "image_size": 16} | settings)
    monkeypatch.setattr(type(model), "_fit", lambda self, data: held_out)
    positives = model.fit(scans, y).calibrator_.probabilities(held_out[y == 1])[:, 0]
    assert model.threshold_ == pytest.approx(0.5 if missed is None else positives[missed])
