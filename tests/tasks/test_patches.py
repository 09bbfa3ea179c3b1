import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.discovery.scans import read_scans
from bagwise.tasks.grid import covering_starts
from bagwise.tasks.patches import Patches

TASK = Patches(windows="100/200", field_of_view=160, image_size=128)
CENTRE = np.array([72.0, -21.0, 32.0])


def phantom(folder, pixel, thickness):
    """A 120 mm cylinder in air, with a ball of 8 mm radius at CENTRE (z, y, x)."""
    across = np.arange(-80 + pixel / 2, 80, pixel)
    z, y, x = np.meshgrid(np.arange(0, 100, thickness), across, across, indexing="ij")
    hu = np.where(np.hypot(x, y) < 60, 20, -1000)
    hu[np.linalg.norm(np.stack([z, y, x], axis=-1) - CENTRE, axis=-1) < 8] = 200
    affine = np.diag([-pixel, -pixel, thickness, 1])
    nibabel.Nifti1Image(hu.T.astype(np.int16), affine).to_filename(folder / "a.nii")
    return read_scans(folder / "a.nii")[0]


@given(st.integers(1, 500), st.integers(1, 60), st.sampled_from([0, 0.25, 0.75]))
def test_pieces_cover_the_length_and_stay_inside(length, size, overlap):
    starts = covering_starts(length, size, overlap)
    assert (starts[0], starts[-1]) == (0, max(0, length - size))
    assert all(0 < step <= np.ceil(size * (1 - overlap)) for step in np.diff(starts))


@pytest.mark.parametrize(("pixel", "thickness"), [(1.25, 5), (2, 1), (1, 2.5), (1.25, 8)])
def test_patches_are_in_millimetres_whatever_the_voxels(tmp_path, pixel, thickness):
    instances = TASK.transform(phantom(tmp_path, pixel, thickness))
    assert instances.data.shape[1:] == (1, 8, 16, 16)
    ball = (instances.data[:, 0] - 26.0).clip(0) / (255 - 26)
    best = ball.sum(axis=(1, 2, 3)).argmax()
    assert ball[best].sum() * 5 * 2.5**2 == pytest.approx(4 / 3 * np.pi * 8**3, rel=0.3)
    offsets = np.indices((8, 16, 16)).reshape(3, -1) @ ball[best].ravel() / ball[best].sum()
    centre = [instances.coordinates[name][best] for name in ("z_mm", "y_mm", "x_mm")]
    found = centre + (offsets - [3.5, 7.5, 7.5]) * [5, 2.5, 2.5]
    np.testing.assert_allclose(found, CENTRE, atol=1.5)
    first, stop = instances.spans[best]
    assert first <= CENTRE[0] / thickness < stop
    assert (stop - first) * thickness == pytest.approx(40, abs=8)


def test_scores_are_painted_where_the_patch_lies(tmp_path):
    instances = TASK.transform(phantom(tmp_path, 1.25, 5))
    best = instances.data.reshape(len(instances.data), -1).astype(int).clip(26).sum(axis=1).argmax()
    scores = np.where(np.arange(len(instances.data)) == best, 0.9, 0.1)
    painted = instances.overlays(scores, None).repeat(2, axis=1).repeat(2, axis=2)
    assert painted[instances.pictures == 255] == pytest.approx(0.9)
    assert (painted > 0.5).sum() == 8 * 32 * 32
    assert np.flatnonzero(instances.picture_scores(scores) > 0.5).tolist() == [
        *range(*instances.spans[best])
    ]


def test_air_is_left_out_and_all_else_is_covered(tmp_path):
    task = TASK.model_copy(update={"patch_size": 20.0})
    instances = task.transform(phantom(tmp_path, 1.25, 5))
    painted = (
        instances.overlays(np.ones(len(instances.data)), None).repeat(2, axis=1).repeat(2, axis=2)
    )
    assert painted[instances.pictures > 0].all()
    assert not painted[:, 0, 0].any()


def test_unusable_settings_and_scans_are_named(tmp_path):
    scan = phantom(tmp_path, 2, 5)
    with pytest.raises(BagwiseError, match="smaller patch_size"):
        Patches(patch_size=200).transform(scan)
    with pytest.raises(RefusedScanError, match="all black"):
        Patches(windows="1000/100").transform(scan)
