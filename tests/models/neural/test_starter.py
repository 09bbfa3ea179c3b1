"""The starter also shows that model files of format 1 keep opening, with the same answers."""

from importlib.resources import files

import pytest

import bagwise
from bagwise.synthetic.heads import write_studies


@pytest.fixture(scope="module")
def starter():
    return bagwise.load_model("starter")


def test_it_is_small_and_calibrated(starter):
    assert len((files("bagwise") / "starter.bagwise").read_bytes()) < 5_000_000
    assert starter.calibrator_.is_calibrated
    assert len(starter.training_digests_) == 82


def test_it_finds_the_bleed_in_a_scan_of_another_hospital(starter, real_data):
    (scan,) = bagwise.read_scans(real_data / "dicom" / "rsna_one_scan")
    answer = starter.explain(scan)
    assert answer.probability == pytest.approx(0.9225, abs=0.002)
    assert answer.scores.argmax() == 19
    assert answer.warning is None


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
