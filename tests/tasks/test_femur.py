import nibabel
import numpy as np
import pytest

from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.discovery.scans import read_scans
from bagwise.io.masks import with_masks
from bagwise.synthetic import femurs
from bagwise.tasks.femur.task import HISTOGRAM_EDGES, Femur, intensity_features

L, T, PHI, MEAN, SD = range(5)
AFFINE = np.diag([-1.5, -1.5, 3, 1])


def save(path, volume, affine=AFFINE):
    path.parent.mkdir(exist_ok=True)
    nibabel.Nifti1Image(volume.T.astype(np.int16), affine).to_filename(path)
    return path


def scan_of(folder, hu, mask=None):
    scans = read_scans(save(folder / "a.nii", hu))
    return (scans if mask is None else with_masks(scans, save(folder / "m/a.nii", mask).parent))[0]


def thighs(**pose):
    return femurs.draw_thighs(np.random.default_rng(4), ill=True, **pose)


@pytest.fixture(scope="module")
def upright():
    return thighs()


def test_intensity_features_match_numpy():
    values = np.random.default_rng(0).normal(0, 80, (3, 500))
    for row, features in zip(values, intensity_features(values), strict=True):
        counts, _ = np.histogram(row, [-np.inf, *HISTOGRAM_EDGES, np.inf])
        np.testing.assert_allclose(features, [row.mean(), row.std(), *counts / 500])


@pytest.mark.parametrize("masked", [False, True])
def test_a_shift_by_whole_voxels_changes_nothing(tmp_path, upright, masked):
    def features(shift):
        hu, mask = (np.roll(part, shift, (0, 1, 2)) for part in (upright.hu, upright.marrow))
        return Femur().transform(scan_of(tmp_path, hu, mask if masked else None)).data

    np.testing.assert_allclose(features((2, -5, 7)), features((0, 0, 0)), atol=0.01)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "pose", [{"shift": (4, -3.7, 5.2)}, {"tilt": (12, 0)}, {"tilt": (-8, 9), "shift": (1, 2, 3)}]
)
def test_features_follow_a_bone_that_is_moved_and_scanned_again(tmp_path, upright, pose, masked):
    before, after = (
        Femur().transform(scan_of(tmp_path, bone.hu, bone.marrow if masked else None)).data
        for bone in (upright, thighs(**pose))
    )
    np.testing.assert_array_equal(before[:, :MEAN], after[:, :MEAN])
    assert np.ptp(before[:, MEAN]) > 60
    change = np.abs(before - after)
    # Slices of 3 mm place the bone's ends and the spots only to within 1.5 mm.
    assert change[:, MEAN].mean() < 2.5
    assert change[:, SD].mean() < 2
    assert np.corrcoef(before[:, MEAN], after[:, MEAN])[0, 1] > 0.95


@pytest.mark.parametrize(("side", "column", "outward"), [("right", 43.5, -1), ("left", 131.5, 1)])
def test_a_spot_lands_in_its_segment_and_on_its_picture(tmp_path, upright, side, column, outward):
    """The spot lies toward the hip, near the wall, at the back and the outer side."""
    z, y, x = np.indices(femurs.SHAPE)
    centre = 41, 40.5, column + 2.8 * outward
    spot = np.hypot(np.hypot(y - centre[1], x - centre[2]), 2 * (z - centre[0])) < 2.2
    hu = np.where(upright.marrow, -60 + 200 * spot, upright.hu)
    instances = Femur().transform(scan_of(tmp_path, hu))
    best = instances.data[:, MEAN].argmax()
    place = {name: values[best] for name, values in instances.coordinates.items()}
    assert (place["femur"], place["t"], place["phi"]) == (side, 0.75, 135)
    assert place["l"] == pytest.approx(0.5 + 40.5 / 122, abs=1 / 12)
    assert (place["row"], place["column"]) == pytest.approx(centre[1:], abs=1.5)
    assert instances.spans[best, 0] <= 41 < instances.spans[best, 1]
    flags = (np.arange(len(instances.data)) == best).astype(float)
    picture = instances.picture_scores(flags).argmax()
    assert abs(instances.picture_slices()[picture] - 41) <= 1
    flagged = instances.overlays(flags, None)[picture] == 1
    spot_shown = instances.pictures[picture] == round(255 * (140 + 200) / 450)
    assert (flagged & spot_shown).sum() >= 4


def test_marrow_is_measured_without_the_cortex(tmp_path, upright):
    level = np.median(upright.hu[upright.marrow])
    data = Femur().transform(scan_of(tmp_path, upright.hu)).data
    assert data.shape == (2 * 12 * 2 * 4, 13)
    for ring in (0.25, 0.75):
        assert np.median(data[data[:, T] == ring, MEAN]) == pytest.approx(level, abs=5)


def test_a_missing_femur_is_refused_unless_one_is_expected(tmp_path, upright):
    scan = scan_of(tmp_path, np.where(np.arange(176) < 88, upright.hu, -1000))
    with pytest.raises(RefusedScanError, match="gives 1 marrow"):
        Femur().transform(scan)
    assert set(Femur(femurs=1).transform(scan).coordinates["femur"]) == {"right"}


def test_nifti_masks_fit_dicom_scans_in_any_axis_order(tmp_path):
    femurs.write_femurs(tmp_path / "ct", 2, seed=0, masks=tmp_path / "masks")
    scans = read_scans(tmp_path / "ct")
    first = with_masks(scans, tmp_path / "masks")[0]
    assert first.fingerprint != scans[0].fingerprint
    assert np.median(first.pixels()[first.mask(femurs.SHAPE)]) < -20
    turned = nibabel.load(tmp_path / "masks/thighs-000.nii").as_reoriented(
        [[2, -1], [0, -1], [1, 1]]
    )
    (tmp_path / "other").mkdir()
    turned.to_filename(tmp_path / "other/thighs-000_mask.nii.gz")
    again, missing = with_masks(scans, tmp_path / "other")
    np.testing.assert_array_equal(again.mask(femurs.SHAPE), first.mask(femurs.SHAPE))
    assert "no mask" in missing.refusal
    (alone,) = with_masks(read_scans(tmp_path / "ct/thighs-000"), tmp_path / "masks")
    assert alone.masks == first.masks


def test_a_task_that_was_fitted_with_masks_refuses_a_scan_without(tmp_path, upright):
    plain, masked = (scan_of(tmp_path, upright.hu, mask) for mask in (None, upright.marrow))
    assert Femur().fit([plain]).needs_masks is False
    with pytest.raises(RefusedScanError, match="Give --masks"):
        Femur().fit([masked]).transform(plain)


def test_masks_that_do_not_fit_are_refused(tmp_path, upright):
    scans, mask = read_scans(save(tmp_path / "a.nii", upright.hu)), upright.marrow
    moved = AFFINE + 40 * np.outer([0, 0, 1, 0], [0, 0, 0, 1])
    for reason, values, affine in [
        ("voxels, not", mask[1:], AFFINE),
        ("pixel size", mask, np.diag([-1, -1, 3, 1])),
        ("lie elsewhere", mask, moved),
        ("negative values", upright.hu, AFFINE),
        ("gives 0 marrow", mask * 0, AFFINE),
        ("cut off", mask * (np.arange(56) != 12)[:, None, None], AFFINE),
    ]:
        (scan,) = with_masks(scans, save(tmp_path / "m/a.nii", values, affine).parent)
        with pytest.raises(RefusedScanError, match=reason):
            Femur().transform(scan)
    (tmp_path / "m/a.nii").unlink()
    with pytest.raises(BagwiseError, match="no masks"):
        with_masks(scans, tmp_path / "m")
