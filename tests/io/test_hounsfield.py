import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bagwise import RefusedScanError
from bagwise.io.hounsfield import hu_offset, interpret_volume
from bagwise.io.window import Window
from tests.support.anatomy import OUTSIDE_FIELD, RADIUS, abdomen, head
from tests.support.dicom import only_scan


def mri(brightest=900):
    """A noisy dark background, and tissue whose brightness tails off."""
    rng = np.random.default_rng(0)
    tissue = rng.normal(0.5, 0.1, (6, *RADIUS.shape)) * (1.2 - RADIUS / 200)
    values = np.where(RADIUS < 85, tissue, rng.rayleigh(0.01, tissue.shape)).clip(0)
    return (values * brightest / values.max()).astype(np.int16)


@given(
    draw=st.sampled_from([head, abdomen]),
    offset=st.sampled_from([0, 1000, 1024, -1000, -1024, 2048, 8192, -8192]),
    padding=st.sampled_from([None, -32768, -3024, -2048, -2000, -1024, -1000, 0]),
    noise=st.sampled_from([3, 30]),
)
def test_the_offset_is_found_whatever_the_padding(draw, offset, padding, noise):
    values = draw(noise=noise) + offset
    if padding is not None:
        values[:, OUTSIDE_FIELD] = padding
    assert hu_offset(values) == pytest.approx(offset, abs=8 if offset else 0)


@pytest.mark.parametrize("offset", [1024, -1024])
def test_a_volume_beside_hounsfield_units_is_refused_with_the_place_of_its_air(offset):
    values = head(noise=0) + offset
    values[:, OUTSIDE_FIELD] = -2000
    with pytest.raises(RefusedScanError, match=f"air lies near {offset - 1000} "):
        interpret_volume(values, None)


@pytest.mark.parametrize("padding", [-1000, -1024, -2000])
def test_padding_does_not_make_mri_pass_for_ct(padding):
    values = mri()
    values[:, OUTSIDE_FIELD] = padding
    with pytest.raises(RefusedScanError, match="not Hounsfield units"):
        interpret_volume(values, None)


def test_mri_is_refused_in_the_range_of_ct_and_in_that_of_a_window():
    with pytest.raises(RefusedScanError, match="MRI"):
        interpret_volume(mri(1500) - 1000, None)
    with pytest.raises(RefusedScanError, match="MRI"):
        interpret_volume(mri(255).astype(np.uint8), Window(40, 120))
    assert not interpret_volume(mri(), None).in_hu


def test_ct_is_kept_in_hounsfield_units_and_in_a_window():
    assert_array_equal(interpret_volume(head(), None).pixels, head())
    shown = np.clip(head(), 0, 80)
    volume = interpret_volume(shown / 80, Window(40, 80))
    assert volume.pixels == pytest.approx(shown, abs=1e-4)


@pytest.mark.parametrize(
    "name", ["rsna_one_scan", "cq500_ct_1", "cq500_ct_295", "ge_tilted", "philips_phantom_study"]
)
def test_real_scans(real_data, name):
    hu = only_scan(real_data / "dicom" / name).pixels()
    assert hu_offset(hu) == 0
    if "phantom" not in name:
        assert [hu_offset(part) for part in (hu[:3], hu[-8:])] == [0, 0]
        assert [hu_offset(hu + n) for n in (1024, -1024)] == pytest.approx([1024, -1024], abs=10)
