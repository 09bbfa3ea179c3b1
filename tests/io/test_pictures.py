import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from bagwise import RefusedScanError, read_scans
from tests.support.dicom import only_scan, phantom

GREY = np.clip(phantom(12), 0, 255).astype(np.uint8)
DEEP = (phantom(12).astype(int) + 32768).astype(np.uint16)


def write(folder, images, name="{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name.format(number + 1) for number in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path, quality=100)
    return paths


@pytest.mark.parametrize(
    ("images", "name"),
    [(GREY, "{}.png"), (GREY, "slice ({}).bmp"), (DEEP, "{}.png"), (DEEP, "ct_{}.tif")],
)
def test_pictures_keep_their_depth_and_natural_order(tmp_path, images, name):
    write(tmp_path / "049", images, name)
    scan = only_scan(tmp_path)
    volume = scan.read()
    assert_array_equal(volume.pixels, images)
    assert (scan.id, scan.sources[9], volume.in_hu) == ("049", name.format(10), False)


@pytest.mark.parametrize("name", ["{}.png", "{}.jpg"])
def test_grey_saved_as_rgb_is_grey(tmp_path, name):
    write(tmp_path, np.repeat(GREY[..., None], 3, axis=-1), name)
    assert_allclose(only_scan(tmp_path).pixels(), GREY, atol=2)


def test_sixteen_bits_saved_as_rgb_stay_sixteen(tmp_path):
    for n, image in enumerate(DEEP):
        (tmp_path / f"{n}.png").write_bytes(imagecodecs.png_encode(np.dstack([image] * 3)))
    assert_array_equal(only_scan(tmp_path).pixels(), DEEP)


def test_a_declared_window_gives_hounsfield_units(tmp_path):
    write(tmp_path, GREY)
    volume = only_scan(tmp_path, image_window="40/120").read()
    assert_allclose(volume.pixels, -20 + GREY * (120 / 255), atol=1e-4)
    assert volume.window == (40, 120)


def test_each_tiff_of_many_pages_is_a_scan(tmp_path):
    first, *rest = map(Image.fromarray, DEEP)
    for name in ("case1.tif", "case2.tif"):
        first.save(tmp_path / name, save_all=True, append_images=rest)
    scans = read_scans(tmp_path)
    assert [scan.id for scan in scans] == ["case1", "case2"]
    assert_array_equal(scans[1].pixels(), DEEP)


def test_scans_in_one_folder_are_told_apart_and_masks_left_out(tmp_path):
    write(tmp_path, GREY[:3], "p1_{}.png")
    write(tmp_path, GREY[3:], "p2_{}.png")
    write(tmp_path, GREY[:2], "p1_{}_mask.png")
    scans = read_scans(tmp_path)
    assert [(scan.id, len(scan.pixels())) for scan in scans] == [("p1", 3), ("p2", 9)]


def test_a_missing_number_makes_the_scan_incomplete(tmp_path):
    write(tmp_path, GREY)[4].unlink()
    scan = only_scan(tmp_path)
    assert (scan.incomplete, scan.repairs) == (True, ("Slices are missing after 4.png.",))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-200]), r"5\.jpg is damaged"),
        (lambda path: path.write_bytes(b""), r"5\.jpg is damaged"),
        (lambda path: Image.new("L", (9, 9)).save(path), r"5\.jpg differs"),
        (lambda path: Image.new("RGB", (40, 32), "red").save(path), r"5\.jpg is in colour"),
        (lambda path: Image.new("L", (40, 32)).save(path.with_suffix(".png")), "same number"),
    ],
)
def test_a_bad_picture_is_named(tmp_path, spoil, cause):
    spoil(write(tmp_path, GREY, "{}.jpg")[4])
    with pytest.raises(RefusedScanError, match=cause):
        only_scan(tmp_path).read()


HU = phantom(12)
SIGNED_16_BIT = {"axes": "ZYX", "cf": 0, "c0": -32768.0, "c1": 1.0}


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (HU, {"byteorder": ">", "compression": "zlib"}, HU),
        (HU.astype(np.float32), {"byteorder": ">", "compression": "lzw"}, HU),
        (DEEP, {"byteorder": ">", "compression": "zlib", "predictor": True}, DEEP),
        (255 - GREY, {"photometric": "miniswhite"}, GREY),
        (65535 - DEEP, {"photometric": "miniswhite"}, DEEP),
        (HU, {"photometric": "miniswhite"}, HU),
        (255 - GREY, {"colormap": np.uint16([np.arange(255, -1, -1) * 257] * 3)}, GREY),
        (DEEP, {"imagej": True, "byteorder": ">", "metadata": SIGNED_16_BIT}, HU),
        (DEEP, {"imagej": True, "byteorder": ">", "truncate": True}, DEEP),
    ],
)
def test_a_tiff_gives_its_true_values_and_never_a_part_of_them(tmp_path, stored, options, expected):
    tifffile.imwrite(path := tmp_path / "ct.tif", stored, **options)
    assert_array_equal(only_scan(path).pixels(), expected)
    whole = path.read_bytes()
    for kept in (0.3, 0.6, 0.9):
        path.write_bytes(whole[: int(kept * len(whole))])
        with pytest.raises(RefusedScanError, match="damaged"):
            only_scan(path).read()


def test_a_tiff_s_channels_are_not_taken_for_slices(tmp_path):
    stack = DEEP.reshape(6, 2, *DEEP.shape[1:])
    tifffile.imwrite(tmp_path / "ct.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    with pytest.raises(RefusedScanError, match="channels"):
        only_scan(tmp_path).read()


def test_a_stack_among_single_slices_is_refused(tmp_path):
    tifffile.imwrite(write(tmp_path, DEEP, "{}.tif")[4], DEEP)
    with pytest.raises(RefusedScanError, match=r"5\.tif has several pages"):
        only_scan(tmp_path).read()


def test_an_animated_png_is_refused(tmp_path):
    first, *rest = map(Image.fromarray, GREY)
    first.save(tmp_path / "ct.png", save_all=True, append_images=rest)
    with pytest.raises(RefusedScanError, match="animated"):
        only_scan(tmp_path).read()


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_as_a_viewer_shows_it(tmp_path, suffix, orientation):
    picture = Image.fromarray(GREY[0])
    picture.getexif()[274] = orientation
    picture.save(tmp_path / f"1.{suffix}", exif=picture.getexif(), quality=100)
    assert_allclose(only_scan(tmp_path).pixels()[0], ImageOps.exif_transpose(picture), atol=2)
