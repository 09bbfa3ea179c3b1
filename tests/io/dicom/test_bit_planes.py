import io

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from pydicom import uid

from bagwise import RefusedScanError
from bagwise.io.dicom.pixels.bit_planes import without_lowest_planes
from bagwise.tasks.hemorrhage.task import Hemorrhage
from tests.support.anatomy import head
from tests.support.dicom import only_scan, write_series

IMAGE = (head(1, noise=8)[0, 3:, :-10] + 1100).astype(np.uint16)
THIN = head(24, noise=8)
LAYERS = {"quality_layers": [40, 20, 10, 6, 4, 0], "quality_mode": "rates"}


def encoded(image=IMAGE, **options):
    Image.fromarray(image).save(stream := io.BytesIO(), "JPEG2000", no_jp2=True, **options)
    return stream.getvalue()


def high_bands(image):
    """The three finest bands of the reversible 5/3 wavelet, by T.800 F.4.8."""

    def split(x):
        x = np.pad(x.astype(int), [(0, 2 - len(x) % 2 - 1), (0, 0)], mode="reflect")
        high = x[1::2] - (x[:-1:2] + x[2::2]) // 2
        around = np.pad(high, [(1, 1), (0, 0)], mode="edge")
        return (x[::2] + (around[:-1] + around[1:] + 2) // 4).T, high.T

    low, high = split(image)
    return split(low)[1], *split(high)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"codeblock_size": (16, 32), "num_resolutions": 3},
        LAYERS,
        LAYERS | {"progression": "RPCL", "codeblock_size": (32, 16)},
    ],
)
def test_the_wavelet_loses_just_its_lowest_planes(options):
    stream = encoded(**options)
    assert_array_equal(imagecodecs.jpeg2k_decode(without_lowest_planes(stream, [])), IMAGE)
    rough = imagecodecs.jpeg2k_decode(without_lowest_planes(stream, [(2, 3)]))
    for exact, band, planes in zip(high_bands(IMAGE), high_bands(rough), (2, 2, 3), strict=True):
        exact, band = exact[:-2, :-2], band[:-2, :-2]
        is_kept = abs(exact) >= 2**planes
        middle = np.sign(exact) * ((abs(exact) >> planes << planes) + 2 ** (planes - 1))
        assert_array_equal(band[is_kept], middle[is_kept])
        # A block with nothing larger keeps its first pass.
        assert np.mean(band[~is_kept] == 0) > 0.9


@pytest.mark.parametrize(
    "options",
    [{"tile_size": (64, 64)}, {"precinct_size": (64, 64)}, {"irreversible": True}, {"plt": True}],
)
def test_an_unusual_stream_stays_as_it_is(options):
    stream = encoded(**options)
    assert without_lowest_planes(stream, [(2, 3)]) == stream


def test_a_stream_that_is_cut_short_stays_as_it_is():
    stream = encoded()
    for length in (0, 3, 50, 130, len(stream) // 2, len(stream) - 3):
        cut = stream[:length] + b"\xff\xd9"
        assert without_lowest_planes(cut, [(2, 3)]) == cut


def thin_scan(folder, stored=THIN, gap=0.625, **tags):
    tags = {"syntax": uid.JPEG2000Lossless, "PixelSpacing": [1, 1], "SliceThickness": gap} | tags
    write_series(folder, stored, heights=gap * np.arange(len(stored)), **tags)
    return only_scan(folder)


def test_slabs_of_thin_slices_are_nearly_those_of_the_exact_values(tmp_path):
    task = Hemorrhage(image_size=128, windows="40/80")
    scan = thin_scan(tmp_path / "compressed")
    rough = task.preprocess(scan)
    exact = task.preprocess(thin_scan(tmp_path / "plain", syntax=uid.ExplicitVRLittleEndian))
    hu = (rough.data.astype(float) - exact.data)[exact.data > 0] * 80 / 255
    assert 0 < hu.std() < 1
    assert abs(hu.mean()) < 0.25
    assert "finest noise" in rough.repairs[0]
    assert_array_equal(scan.pixels(), THIN)


@pytest.mark.parametrize(("gap", "settings"), [(1.0, {}), (0.625, {"whole_scan_digest": True})])
def test_thicker_slices_and_released_models_get_exact_values(tmp_path, gap, settings):
    task = Hemorrhage(image_size=128, windows="40/80", **settings)
    plain = thin_scan(tmp_path / "plain", gap=gap, syntax=uid.ExplicitVRLittleEndian)
    compressed = thin_scan(tmp_path / "compressed", gap=gap)
    assert_array_equal(task.preprocess(compressed).data, task.preprocess(plain).data)


def test_values_beside_a_wrap_are_decoded_exactly(tmp_path):
    hu = np.where(THIN < -900, -1024, THIN)
    scan = thin_scan(tmp_path, (hu & 0xFFF).astype(np.uint16), BitsStored=12)
    assert_array_equal(scan.rough().pixels(), hu)


@pytest.mark.parametrize("number", [3, 12])
def test_a_damaged_slice_is_still_named(tmp_path, number):
    thin_scan(tmp_path)
    path = tmp_path / f"2_{number:03}.dcm"
    path.write_bytes(path.read_bytes().replace(b"\xff\x4f\xff\x51", bytes(4)))
    with pytest.raises(RefusedScanError, match=path.name):
        only_scan(tmp_path).rough().read()
