import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from bagwise import RefusedScanError, read_scans
from bagwise.io.dicom.pixels import decoders
from tests.support.anatomy import OUTSIDE_FIELD, head
from tests.support.dicom import (
    ENCODERS,
    SYNTAXES,
    only_scan,
    phantom,
    save,
    write_enhanced,
    write_series,
)

HU = phantom()


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("signed", [True, False])
def test_every_transfer_syntax_gives_the_same_values(tmp_path, syntax, signed):
    stored = HU if signed else (HU + 1024).astype(np.uint16)
    write_series(tmp_path, stored, syntax=syntax, RescaleIntercept=0 if signed else -1024)
    pixels = only_scan(tmp_path).pixels()
    assert pixels.dtype == np.int16
    assert_array_equal(pixels, HU)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEGLosslessSV1])
def test_signed_values_of_twelve_bits_keep_their_sign(tmp_path, syntax):
    write_series(tmp_path, HU & 0xFFF, syntax=syntax, BitsStored=12)
    assert_array_equal(only_scan(tmp_path).pixels(), HU)


def test_rescale_is_applied_slice_by_slice_without_wrapping(tmp_path):
    intercepts, slopes = [-1024, -40000, -1000, -2000, -1024, -1024], [1, 1, 0.5, 0.25, 1, 1]
    stored = [(HU[n].astype(int) - intercepts[n]) / slopes[n] for n in range(6)]
    write_series(
        tmp_path,
        np.array(stored).astype(np.uint16),
        RescaleIntercept=intercepts.__getitem__,
        RescaleSlope=slopes.__getitem__,
    )
    assert_array_equal(only_scan(tmp_path).pixels(), HU)


def test_values_that_int16_cannot_hold_come_as_float32(tmp_path):
    stored = (HU + 1024).astype(np.uint16)
    stored[3, 16, 20] = 50_000
    write_series(tmp_path, stored, RescaleIntercept=lambda n: -1024 + 0.5 * (n == 4))
    pixels = only_scan(tmp_path).pixels()
    assert pixels.dtype == np.float32
    assert pixels[3, 16, 20] == 50_000 - 1024
    assert_array_equal(pixels[[0, 4]], [HU[0], HU[4] + 0.5])


@pytest.mark.parametrize(
    ("value", "dtype", "tags"),
    [
        (-2000, np.int16, {}),
        (-32768, np.int16, {}),
        (-1500, np.int16, {"PixelPaddingValue": -1500}),
        (63536, np.uint16, {}),
        (4095, np.uint16, {"PixelPaddingValue": 4090, "PixelPaddingRangeLimit": 4095}),
        (1044, np.int16, {"PixelPaddingValue": 1044}),
    ],
)
def test_padding_becomes_air(tmp_path, value, dtype, tags):
    stored = (HU + 1024).astype(dtype)
    stored[:, :2], stored[:, -2:] = value, value
    write_series(tmp_path, stored, RescaleIntercept=-1024, **tags)
    assert (HU == 20).any(), "tissue that has the last case's padding value must stay"
    assert_array_equal(only_scan(tmp_path).pixels(), HU)


def test_display_settings_leave_the_values_alone(tmp_path):
    write_series(
        tmp_path, HU, PhotometricInterpretation="MONOCHROME1", WindowCenter=40, WindowWidth=80
    )
    volume = only_scan(tmp_path).read()
    assert_array_equal(volume.pixels, HU)
    assert volume.window is None


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.JPEGLSLossless])
def test_enhanced_frames_take_their_own_groups_before_the_shared(tmp_path, syntax):
    write_enhanced(tmp_path / "ct.dcm", HU, [3, 0, 5, 1, 4, 2], syntax=syntax)
    scan = only_scan(tmp_path)
    assert_array_equal(scan.pixels(), HU)
    assert scan.sources[:2] == ("ct.dcm#2", "ct.dcm#4")
    assert (scan.source_frame(0), scan.spacing, scan.positions[-1]) == (2, (6, 5), 25)


def test_wrapped_twelve_bit_values_are_repaired(tmp_path):
    write_series(tmp_path, (HU % 4096).astype(np.uint16), BitsStored=12)
    volume = only_scan(tmp_path).read()
    assert_array_equal(volume.pixels, HU)
    assert "unwrapped" in volume.repairs[0]


@pytest.mark.parametrize(("intercept", "in_hu"), [(-1024, True), (0, False)])
def test_metal_is_not_taken_for_wrapped_air(tmp_path, intercept, in_hu):
    stored = (HU + 1024).astype(np.uint16)
    stored[:, 10, 20] = 3100
    write_series(tmp_path, stored, BitsStored=12, RescaleIntercept=intercept)
    volume = only_scan(tmp_path).read()
    assert (volume.pixels[0, 10, 20], volume.repairs, volume.in_hu) == (3100 + intercept, (), in_hu)


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_a_file_cut_anywhere_is_named_as_damaged(tmp_path, syntax):
    last = write_series(tmp_path / "study", HU[:3], syntax=syntax)[-1]
    content = last.read_bytes()
    for length in [0, 100, *range(140, len(content) - 16, len(content) // 25)]:
        last.write_bytes(content[:length])
        with pytest.raises(RefusedScanError, match=r"2_002\.dcm is damaged"):
            only_scan(tmp_path).read()


@pytest.mark.parametrize(
    ("syntax", "ending"),
    [*((syntax, b"") for syntax in [*ENCODERS, uid.RLELossless])]
    + [(syntax, b"\xff\xd9") for syntax in ENCODERS],
)
def test_half_a_stream_in_a_whole_file_is_named_as_damaged(tmp_path, syntax, ending):
    path = write_series(tmp_path, HU, syntax=syntax)[2]
    data = pydicom.dcmread(path)
    (stream,) = generate_frames(data.PixelData, number_of_frames=1)
    data.PixelData = encapsulate([stream[: len(stream) // 2] + ending])
    save(data, path)
    with pytest.raises(RefusedScanError, match=r"2_002\.dcm is damaged"):
        only_scan(tmp_path).read()


def test_real_pixels_that_look_like_a_decoders_filling_are_read(tmp_path):
    stored = HU.copy()
    stored[:, -1] = -32768
    write_series(tmp_path, stored, syntax=uid.JPEGLosslessSV1)
    assert_array_equal(only_scan(tmp_path).pixels(), HU)


def test_a_stream_larger_than_its_header_says_is_damaged(tmp_path):
    write_series(tmp_path, HU, syntax=uid.JPEG2000Lossless, Rows=8)
    with pytest.raises(RefusedScanError, match="damaged"):
        only_scan(tmp_path).read()


def test_a_decoder_that_dies_costs_one_scan(tmp_path, monkeypatch):
    write_series(tmp_path, HU, syntax=uid.JPEG2000Lossless)
    scan, borrow = only_scan(tmp_path), decoders._borrow

    def dying():
        helper = borrow()
        os.kill(helper.process.pid, signal.SIGTERM)
        return helper

    with monkeypatch.context() as patch:
        patch.setattr(decoders, "_borrow", dying)
        with pytest.raises(RefusedScanError, match="cannot be decoded"):
            scan.read()
    assert_array_equal(scan.pixels(), HU)


def test_threads_read_pickled_scans_at_once(tmp_path):
    for n in range(6):
        write_series(tmp_path / str(n), phantom(seed=n), key=n, syntax=uid.JPEGLosslessSV1)
    scans = pickle.loads(pickle.dumps(read_scans(tmp_path)))
    with ThreadPoolExecutor(3) as pool:
        for n, pixels in enumerate(pool.map(lambda scan: scan.pixels(), scans)):
            assert_array_equal(pixels, phantom(seed=n))


def test_a_script_without_a_main_guard_runs_once_and_without_torch(tmp_path):
    write_series(tmp_path / "scan", HU, syntax=uid.JPEGLSLossless)
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, bagwise\n"
        "print(bagwise.read_scans('scan')[0].pixels().max(), {'torch', 'pandas'} & {*sys.modules})"
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("905 set()\n", "")


def test_a_file_that_changed_or_went_since_indexing_is_refused(tmp_path):
    path = write_series(tmp_path, HU)[1]
    scan = only_scan(tmp_path)
    os.utime(path, ns=(1, 1))
    assert only_scan(tmp_path).fingerprint != scan.fingerprint
    with pytest.raises(RefusedScanError, match="changed"):
        scan.read()
    path.unlink()
    with pytest.raises(RefusedScanError, match=r"^2_001\.dcm cannot be read"):
        scan.read()


@pytest.mark.parametrize(
    ("shift", "tags"),
    [
        (1024, {"RescaleSlope": None, "RescaleIntercept": None}),
        (1024, {"PixelPaddingValue": -2000}),
        (0, {"RescaleIntercept": -1024}),
        (0, {"RescaleIntercept": -1024, "PixelPaddingValue": -2000}),
    ],
)
def test_an_intercept_that_is_lost_or_applied_twice_is_repaired(tmp_path, shift, tags):
    hu = head(noise=0)
    write_series(tmp_path, np.where(OUTSIDE_FIELD, -2000, hu + shift).astype(np.int16), **tags)
    volume = only_scan(tmp_path).read()
    assert_array_equal(volume.pixels, hu)
    assert "intercept" in volume.repairs[0]


@pytest.mark.parametrize("stored", [head() + 1000, np.clip(head() + 500, 300, 700)])
def test_values_that_no_usual_intercept_explains_are_refused(tmp_path, stored):
    write_series(tmp_path, np.where(OUTSIDE_FIELD, -2000, stored).astype(np.int16))
    with pytest.raises(RefusedScanError, match="not Hounsfield units"):
        only_scan(tmp_path).read()


def test_an_unspecified_unit_is_judged_by_the_pixels(tmp_path):
    write_series(tmp_path / "ct", HU, RescaleType="US")
    assert_array_equal(only_scan(tmp_path / "ct").pixels(), HU)
    write_series(tmp_path / "map", np.clip(HU, 0, 80), RescaleType="US")
    with pytest.raises(RefusedScanError, match="not Hounsfield units"):
        only_scan(tmp_path / "map").read()


def rewrite(paths, change):
    for path in paths:
        data = pydicom.dcmread(path)
        data.PixelData = change(data.PixelData)
        save(data, path)


@pytest.mark.parametrize("spare", [bytes(128), bytes(4096), bytes(range(100))], ids=len)
@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_spare_bytes_after_the_pixels_are_dropped(tmp_path, syntax, spare):
    def longer(data):
        if not syntax.is_encapsulated:
            return data + spare
        return encapsulate([next(generate_frames(data, number_of_frames=1)) + spare])

    rewrite(write_series(tmp_path, HU[:2], syntax=syntax), longer)
    assert_array_equal(only_scan(tmp_path).pixels(), HU[:2])


@pytest.mark.parametrize("wrong", [{"Columns": 39}, {"Rows": 16}])
def test_pixels_that_the_header_omits_are_no_spare_bytes(tmp_path, wrong):
    write_series(tmp_path, HU, **wrong)
    assert "damaged" in only_scan(tmp_path).refusal


STREAMS = {
    uid.JPEGLosslessSV1: lambda a, bits: imagecodecs.ljpeg_encode(a, bitspersample=bits),
    uid.JPEG2000Lossless: lambda a, bits: imagecodecs.jpeg2k_encode(
        a, codecformat="j2k", reversible=True, bitspersample=bits
    ),
}


@pytest.mark.parametrize("syntax", STREAMS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize(
    ("precision", "bits_stored", "dtype", "intercept", "mask"),
    [
        (13, 16, np.int16, 0, 0x1FFF),
        (12, 16, np.int16, -1024, 0xFFF),
        (16, 12, np.int16, 0, 0xFFF),
        (16, 12, np.int16, 0, 0xFFFF),
        (14, 12, np.uint16, -8192, 0x3FFF),
        (12, 16, np.uint16, -1024, 0xFFF),
    ],
)
def test_a_stream_of_another_precision_than_bits_stored(
    tmp_path, syntax, precision, bits_stored, dtype, intercept, mask
):
    hu = head(1)
    hu[hu > 500] += 24
    stored = (hu - intercept).astype(dtype)
    paths = write_series(
        tmp_path, stored, syntax=syntax, BitsStored=bits_stored, RescaleIntercept=intercept
    )
    stream = STREAMS[syntax](stored[0].view(np.uint16) & mask, precision)
    rewrite(paths, lambda _: encapsulate([stream]))
    assert_array_equal(only_scan(tmp_path).pixels(), hu)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRBigEndian, uid.RLELossless, uid.JPEGLSLossless])
@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize(("shift", "junk"), [(4, 0), (4, 5), (0, 0)])
def test_high_bit_says_where_the_values_lie_unless_they_do_not(
    tmp_path, syntax, signed, shift, junk
):
    stored = HU if signed else (HU + 1024).astype(np.uint16)
    tags = {"syntax": syntax, "RescaleIntercept": 0 if signed else -1024}
    for path in write_series(tmp_path, stored << shift | junk, **tags):
        data = pydicom.dcmread(path)
        data.BitsStored = 12
        save(data, path)
    assert_array_equal(only_scan(tmp_path).pixels(), HU)
