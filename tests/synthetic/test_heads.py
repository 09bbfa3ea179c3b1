import shutil
import subprocess

import numpy as np
import pytest
from scipy.stats import rankdata

from bagwise.io.discovery.scans import read_scans
from bagwise.synthetic import heads
from bagwise.synthetic.truth import draws


@pytest.fixture(scope="module")
def cohort():
    return [
        heads.draw_head(rng, bleeds=positive, size=128, slices=int(rng.integers(12, 17)))
        for _, positive, rng in draws(120, seed=1, first=0)
    ]


def test_bleeds_are_20_to_50_hu_above_the_brain_on_a_few_slices(cohort):
    bleeding = [(hu, mask) for hu, mask in cohort if mask.any()]
    assert len(bleeding) == len(cohort) / 2
    for hu, mask in bleeding:
        brain = np.median(hu[(hu > 15) & (hu < 50) & ~mask])
        assert 20 <= np.median(hu[mask]) - brain <= 50
        assert 2 <= mask.any(axis=(1, 2)).sum() <= 5


@pytest.mark.parametrize("over_slices", [np.sum, np.max])
def test_no_count_of_voxels_in_a_range_reaches_auc_08(cohort, over_slices):
    positive = np.array([mask.any() for _, mask in cohort])
    counts = []
    for hu, _ in cohort:
        below = np.cumsum([np.bincount(image.clip(0, 150).ravel() // 5) for image in hu], axis=1)
        counts.append(over_slices(below[:, :, None] - below[:, None, :], axis=0).ravel())
    ranks = rankdata(counts, axis=0)[positive].mean(axis=0)
    aucs = (ranks - (positive.sum() + 1) / 2) / (~positive).sum()
    assert 0.55 < aucs.max() < 0.8


def test_studies_read_back_with_their_truth(tmp_path):
    truths = heads.write_studies(tmp_path / "export", 2, seed=3, size=96, slices=8)
    heads.write_sheets(tmp_path, truths)
    scans = read_scans(tmp_path / "export")
    assert [(scan.id, scan.status) for scan in scans] == [("study-000", "ok"), ("study-001", "ok")]
    assert scans[0].patient != scans[1].patient
    ill = [truth.label for truth in truths].index(1)
    assert 45 < np.median(scans[ill].pixels()[truths[ill].mask]) < 90
    assert f"study-00{ill},1" in (tmp_path / "labels.csv").read_text()
    rows = (tmp_path / "slice_labels.csv").read_text().split()
    marked = [row for row in rows if row.endswith(",1")]
    assert marked == [f"study-00{ill},{n},1" for n in np.flatnonzero(truths[ill].slice_labels)]


def test_a_study_depends_on_its_seed_and_number_alone(tmp_path):
    def content(name, count, **options):
        heads.write_studies(tmp_path / name, count, size=32, slices=2, **options)
        return (tmp_path / name / "study-002" / "001.dcm").read_bytes()

    assert content("a", 3, seed=0) == content("b", 1, seed=0, first=2) != content("c", 3, seed=1)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dciodvfy is not installed")
def test_files_are_valid_dicom(tmp_path):
    heads.write_studies(tmp_path, 1, seed=0, size=32, slices=1)
    line = ["dciodvfy", tmp_path / "study-000" / "000.dcm"]
    assert subprocess.run(line, capture_output=True, text=True).stderr.split() == ["CTImage"]
