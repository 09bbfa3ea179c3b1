"""The model that comes with bagwise."""

from importlib.resources import files

import cv2
import numpy as np
import pytest

import bagwise
from bagwise.bags import Bags
from bagwise.io.window import Window
from bagwise.synthetic.heads import write_studies
from tests.support.memory import head, scan_of


@pytest.fixture(scope="module")
def starter():
    return bagwise.load_model("starter")


def test_it_is_small_and_calibrated(starter):
    assert len((files("bagwise") / "starter.bagwise").read_bytes()) < 10_000_000
    assert starter.calibrator_.is_calibrated
    assert len(starter.training_digests_) == 82


def test_it_finds_the_bleed_in_a_scan_of_another_hospital(starter, real_data):
    (scan,) = bagwise.read_scans(real_data / "dicom" / "rsna_one_scan")
    answer = starter.explain(scan)
    assert answer.probability == pytest.approx(0.988, abs=0.002)
    assert answer.scores.argmax() == 20
    assert answer.warning is None


@pytest.mark.parametrize(
    ("name", "verdict"), [("cq500_ct_1", "positive"), ("cq500_ct_295", "negative")]
)
def test_it_is_right_on_scans_of_a_third_hospital(starter, real_data, name, verdict):
    (scan,) = bagwise.read_scans(real_data / "dicom" / name)
    prediction = starter.explain(scan)
    assert prediction.verdict == verdict
    assert prediction.heatmaps.any() == prediction.positive


def test_it_reads_pictures_in_the_common_brain_window_as_it_reads_hu(starter):
    hu = head(1, size=256, slices=4)[0]
    whole, shown = scan_of(hu), scan_of(hu.clip(0, 80), window=Window(40, 80))
    assert starter.explain(shown).logits == pytest.approx(starter.explain(whole).logits, abs=0.2)


@pytest.mark.parametrize("density", [55, 70, 85])
def test_it_finds_a_clot_that_shows_in_one_slice_alone(starter, real_data, density):
    (scan,) = bagwise.read_scans(real_data / "dicom" / "cq500_ct_295")
    bag = starter.preprocess(scan).bag.copy()
    disc = cv2.GaussianBlur(cv2.circle(np.zeros((256, 256)), (95, 110), 10, 1, -1), (0, 0), 1)
    bag[11] = np.minimum(bag[11] * (1 - disc) + disc * density * 255 / 80, 255)
    (output,) = starter._infer(Bags.join([bag]))
    assert starter.calibrator_.probabilities(output.logits)[0] > 0.5
    assert output.scores.argmax() == 11


def test_it_gives_no_verdict_on_a_plastic_phantom(starter, real_data):
    (scan,) = bagwise.read_scans(real_data / "dicom" / "philips_phantom_study")
    answer = starter.explain(scan)
    assert answer.indeterminate
    assert answer.uncertainty == 1


def test_it_ranks_synthetic_heads(starter, tmp_path):
    truths = write_studies(tmp_path, 12, seed=3)
    scores = starter.instance_scores(bagwise.read_scans(tmp_path))
    hits = [t.slice_labels[s.argmax()] for t, s in zip(truths, scores, strict=True) if t.label]
    assert sum(hits) >= 5
