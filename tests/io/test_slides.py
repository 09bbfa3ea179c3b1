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
from bagwise.tasks.tiles import Tiles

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


def test_only_scanners_own_formats_need_the_extra(tmp_path, monkeypatch):
    for name in ("lzw.tif", "tiles.tif"):
        WRITERS[name](tmp_path / name)
    write_leica(tmp_path / "a.scn")
    monkeypatch.setitem(sys.modules, "openslide", None)
    for name in ("lzw.tif", "tiles.tif"):
        np.testing.assert_array_equal(pixels_of(tmp_path / name), IMAGE)
    with pytest.raises(BagwiseError, match=r"\[slides\]"):
        pixels_of(tmp_path / "a.scn")


def write_leica(path):
    """An overview of the whole glass slide, and then `IMAGE`, which begins at pixel (400, 200)."""

    def described(ifd, rows, columns, nanometres, left, top):
        size = f'sizeX="{columns}" sizeY="{rows}"'
        return (
            f'<image><pixels {size}><dimension {size} r="0" ifd="{ifd}"/></pixels>'
            f'<view sizeX="{columns * nanometres}" sizeY="{rows * nanometres}" offsetX="{left}" '
            f'offsetY="{top}"/><scanSettings><illuminationSettings><illuminationSource>brightfield'
            "</illuminationSource></illuminationSettings><objectiveSettings><objective>20"
            "</objective></objectiveSettings></scanSettings></image>"
        )

    xml = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="640000" sizeY="320000">{described(0, 32, 64, 10_000, 0, 0)}'
        f"{described(1, *IMAGE.shape[:2], 500, 200_000, 100_000)}</collection></scn>"
    )
    with tifffile.TiffWriter(path) as tiff:
        options = {"tile": (32, 32), "metadata": None, "resolutionunit": 3}
        tiff.write(np.zeros((32, 64, 3), np.uint8), description=xml, **options)
        tiff.write(IMAGE, resolution=(20_000, 20_000), **options)


@pytest.mark.parametrize("name", ["a.scn", "renamed.tif"])
def test_a_leica_slide_is_its_scanned_area(tmp_path, name):
    write_leica(tmp_path / name)
    (slide,) = read_slides(tmp_path)
    assert (slide.shape, slide.origin, slide.spacing) == ((101, 150), (400, 200), (0.0005, 0.0005))
    np.testing.assert_array_equal(pixels_of(tmp_path), IMAGE)
    tiles = Tiles(tile_size=50, min_tissue=0).transform(slide).tiles
    assert (tiles.corners[0].tolist(), tiles.bounds) == ([400, 200], (400, 200, 150, 101))
    zipped = shutil.make_archive(tmp_path.with_name(f"{tmp_path.name}-all"), "zip", tmp_path)
    assert name != "a.scn" or "Unpack" in read_slides(zipped)[0].refusal
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-3000])
    with pytest.raises(RefusedScanError, match="Copy it"):
        pixels_of(tmp_path)


def test_glass_is_known_from_a_coarse_level_and_a_speck_of_tissue_is_not_lost(tmp_path):
    image = np.full((1024, 1536, 3), 244, np.uint8)
    image[600:612, 1100:1112] = 120, 60, 150
    image[0, 1] = 243
    options = {"tile": (64, 64), "description": "Aperio Image Library|MPP = 0.25", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.svs") as tiff:
        for level in (image, np.asarray(Image.fromarray(image).reduce(16))):
            tiff.write(level, compression="zlib", **options)
    assert read_slides(tmp_path)[0].spacing == (0.00025, 0.00025)
    assert np.argwhere((pixels_of(tmp_path) != image).any(axis=2)).tolist() == [[0, 1]]


def test_the_pictures_that_belong_to_a_slide_are_no_slides(tmp_path):
    (tmp_path / "m1").mkdir()
    for name in ("h1.vms", "h1(1,0).jpg", "h1_macro.jpg", "h10.jpg", "m1.mrxs", "m1/map.jpg"):
        Image.fromarray(IMAGE).save(tmp_path / name, "JPEG")
    before = read_slides(tmp_path)
    assert ([slide.id for slide in before], before.skipped) == (["h1", "h10", "m1"], 0)
    (tmp_path / "m1/Data0001.dat").write_bytes(b"more")
    assert read_slides(tmp_path)[2].fingerprint != before[2].fingerprint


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
def test_ycbcr_is_converted_or_refused(tmp_path, tile, compression, monkeypatch):
    stored = np.asarray(Image.fromarray(IMAGE).convert("YCbCr"))
    options = {"tile": tile, "compression": compression, "subsampling": (1, 1)}
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="ycbcr", **options)
    if compression or tile:
        np.testing.assert_allclose(pixels_of(tmp_path), IMAGE, atol=4)
    if tile or not compression:
        monkeypatch.setitem(sys.modules, "openslide", None)
        assert "YCBCR" in read_slides(tmp_path)[0].refusal
