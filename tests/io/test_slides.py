import shutil
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.slides import pixels as slide_pixels
from bagwise.io.slides.slide import read_slides
from bagwise.synthetic.slides import draw_slide

IMAGE = draw_slide(np.random.default_rng(0), has_tumor=True, size=150)[0][:101]
WRITERS = {
    "plain.png": lambda path: Image.fromarray(IMAGE).save(path),
    "alpha.png": lambda path: Image.fromarray(IMAGE).convert("RGBA").save(path),
    "plain.bmp": lambda path: Image.fromarray(IMAGE).save(path),
    "lzw.tif": lambda path: Image.fromarray(IMAGE).save(path, compression="tiff_lzw"),
    "one strip.tif": lambda path: tifffile.imwrite(path, IMAGE),
    "strips.tiff": lambda path: tifffile.imwrite(path, IMAGE, rowsperstrip=7, compression="zlib"),
    "tiles.tif": lambda path: tifffile.imwrite(path, IMAGE, tile=(32, 48), bigtiff=True),
}


@pytest.fixture(params=["ordinary", "large"])
def _size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(slide_pixels, "ORDINARY_PIXELS", 0)
        monkeypatch.setattr(slide_pixels, "_BAND_BYTES", 5000)


def pixels_of(path):
    (slide,) = read_slides(path)
    with slide.level() as level:
        return np.concatenate(list(level.bands))


@pytest.mark.usefixtures("_size")
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", WRITERS)
def test_every_form_gives_the_same_pixels_and_is_refused_if_cut_short(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    np.testing.assert_array_equal(pixels_of(path), IMAGE)
    whole = path.read_bytes()
    for length in (0, 6, 30, len(whole) // 2, len(whole) - 400):
        path.write_bytes(whole[:length])
        with pytest.raises(RefusedScanError):
            pixels_of(path)


def test_jpeg_tiles_come_back_as_rgb(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE, tile=(32, 32), compression="jpeg")
    assert np.abs(pixels_of(tmp_path) - IMAGE.astype(int)).mean() < 6


@pytest.mark.usefixtures("_size")
def test_transparent_pixels_are_glass(tmp_path):
    Image.fromarray(np.dstack([IMAGE, np.zeros_like(IMAGE[..., 0])])).save(tmp_path / "a.png")
    assert (pixels_of(tmp_path) == 255).all()


def test_each_file_is_a_slide_also_in_a_zip(tmp_path):
    (tmp_path / "slides").mkdir()
    for name in ("s10.png", "s2.png"):
        WRITERS["plain.png"](tmp_path / "slides" / name)
    WRITERS["tiles.tif"](tmp_path / "slides/s3.tif")
    (tmp_path / "slides/notes.txt").write_text("not an image")
    zipped = shutil.make_archive(tmp_path / "all", "zip", tmp_path / "slides")
    for slides in map(read_slides, (tmp_path / "slides", zipped)):
        assert ([slide.id for slide in slides], slides.skipped) == (["s2", "s3", "s10"], 1)
        np.testing.assert_allclose(slides[1].pixels()[0], IMAGE.mean(axis=2), atol=1)
    with pytest.raises(BagwiseError, match="no images"):
        read_slides(tmp_path / "slides/notes.txt")


@pytest.mark.parametrize("tile", [None, (32, 32)])
@pytest.mark.parametrize(("dots", "unit", "spacing"), [(20_000, 3, (0.0005,) * 2), (300, 2, None)])
def test_only_a_microscope_s_resolution_is_believed(tmp_path, tile, dots, unit, spacing):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, IMAGE, tile=tile, resolution=(dots, dots), resolutionunit=unit)
    assert read_slides(path)[0].spacing == spacing


def test_a_stack_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([IMAGE] * 2))
    assert "stack" in read_slides(tmp_path)[0].refusal


def test_only_tiled_or_large_tiffs_need_the_extra(tmp_path, monkeypatch):
    for name in ("lzw.tif", "tiles.tif"):
        WRITERS[name](tmp_path / name)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    np.testing.assert_array_equal(pixels_of(tmp_path / "lzw.tif"), IMAGE)
    with pytest.raises(BagwiseError, match=r"\[slides\]"):
        read_slides(tmp_path / "tiles.tif")


@pytest.mark.parametrize("suffix", ["scn", "mrxs", "vsi"])
def test_a_scanner_s_overview_picture_is_never_tiled(tmp_path, suffix):
    Image.fromarray(IMAGE).save(tmp_path / f"a.{suffix}", "JPEG" if suffix == "mrxs" else "TIFF")
    (tmp_path / "b.7z").touch()
    slide, archive = read_slides(tmp_path)
    assert (slide.id, f"{suffix.upper()} format" in slide.refusal) == ("a", True)
    assert "(7z)" in archive.refusal


@pytest.mark.parametrize("tile", [None, (32, 32)])
@pytest.mark.parametrize(
    ("size", "unit"),
    [(0.25, None), (0.25, "µm"), (250, "nm"), (0.00025, "mm"), (2.5e-5, "cm"), (2.5e-7, "m")],
)
def test_an_ome_pixel_size_is_read_in_its_unit(tmp_path, tile, size, unit):
    stated = {"PhysicalSizeX": size} | ({"PhysicalSizeXUnit": unit} if unit else {})
    tifffile.imwrite(tmp_path / "a.ome.tif", IMAGE, tile=tile, metadata=stated)
    assert read_slides(tmp_path)[0].spacing == pytest.approx((0.00025, 0.00025))


@pytest.mark.parametrize("tile", [None, (32, 32)])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_ycbcr_is_converted_or_refused(tmp_path, tile, compression):
    stored = np.asarray(Image.fromarray(IMAGE).convert("YCbCr"))
    options = {"tile": tile, "compression": compression, "subsampling": (1, 1)}
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="ycbcr", **options)
    if compression and not tile:
        np.testing.assert_allclose(pixels_of(tmp_path), IMAGE, atol=4)
    else:
        assert "YCBCR" in read_slides(tmp_path)[0].refusal
