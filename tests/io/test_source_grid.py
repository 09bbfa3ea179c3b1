"""Values on a scan's pixels go back to where its source has them."""

import gzip
from itertools import permutations

import nibabel
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagwise.io.volumes.nifti import nifti_file
from tests.support.dicom import lying, nifti_image, only_scan, phantom, write_series


def written(scan):
    content = nifti_file(scan.on_source_grid(scan.pixels()))
    return nibabel.Nifti1Image.from_bytes(gzip.decompress(content))


@given(st.booleans(), st.booleans(), st.booleans(), st.sampled_from([0, 17]))
def test_dicom_voxels_lie_where_their_headers_say(tmp_path_factory, turned, rows, columns, tilt):
    folder = tmp_path_factory.mktemp("series")
    stored, tags = lying(
        phantom(), transpose=turned, flip_rows=rows, flip_columns=columns, tilt=tilt
    )
    paths = write_series(folder, stored, **tags)
    image = written(only_scan(folder))
    np.testing.assert_array_equal(image.get_fdata(), stored.T)
    header = pydicom.dcmread(paths[4])
    across, down = np.reshape(header.ImageOrientationPatient, (2, 3))
    between_rows, between_columns = header.PixelSpacing
    place = header.ImagePositionPatient + 7 * between_columns * across + 3 * between_rows * down
    np.testing.assert_allclose((image.affine @ [7, 3, 4, 1])[:3], place * [-1, -1, 1], atol=1e-3)


@pytest.mark.parametrize("axes", list(permutations(range(3))))
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, -1), (1, -1, -1)])
def test_a_volume_gets_its_own_array_and_affine(tmp_path, axes, signs):
    source = nifti_image(phantom(), tilt=12).as_reoriented(np.column_stack([axes, signs]))
    source.to_filename(tmp_path / "scan.nii")
    image = written(only_scan(tmp_path))
    np.testing.assert_array_equal(image.get_fdata(), source.get_fdata())
    np.testing.assert_allclose(image.affine, source.affine, atol=1e-4)
