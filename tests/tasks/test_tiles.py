import numpy as np
import pytest
import tifffile
from PIL import Image

from bagwise.errors import RefusedScanError
from bagwise.io.slides.slide import read_slides
from bagwise.synthetic.slides import draw_slide
from bagwise.tasks.tiles import Tiles, tissue_share


@pytest.fixture(scope="module")
def image():
    return draw_slide(np.random.default_rng(0), has_tumor=True, size=300)[0][:250]


def slide_of(folder, image):
    Image.fromarray(image).save(folder / "a.png")
    return read_slides(folder / "a.png")[0]


def test_each_tile_is_the_image_at_its_coordinates(tmp_path, image):
    instances = Tiles(tile_size=32, image_size=32, min_tissue=0).transform(
        slide_of(tmp_path, image)
    )
    covered = np.zeros(image.shape[:2], bool)
    for tile, x, y in zip(
        instances.data, instances.coordinates["x"], instances.coordinates["y"], strict=True
    ):
        np.testing.assert_array_equal(tile.transpose(1, 2, 0), image[y : y + 32, x : x + 32])
        covered[y : y + 32, x : x + 32] = True
    assert covered.all()
    np.testing.assert_array_equal(instances.pictures[0], image)


def test_background_is_left_out_and_scores_lie_over_their_tiles(tmp_path, image):
    glass = np.full((128, 192, 3), 243, np.uint8)
    glass[64:, 64:] = image[100:164, 80:208]
    instances = Tiles(tile_size=64, image_size=32).transform(slide_of(tmp_path, glass))
    assert (instances.coordinates["x"].tolist(), instances.coordinates["y"].tolist()) == (
        [64, 128],
        [64, 64],
    )
    (overlay,) = instances.overlays(np.array([0.2, 0.7]), None)
    cell = len(overlay) // 2
    np.testing.assert_array_equal(overlay[::cell, ::cell], [[0, 0, 0], [0, 0.2, 0.7]])
    assert instances.picture_scores(np.array([0.2, 0.7])).tolist() == [0.7]


def test_what_counts_as_tissue():
    colours = {
        (250, 250, 250): 0,
        (245, 240, 222): 0,
        (190, 192, 188): 0,
        (0, 0, 0): 0,
        (240, 200, 225): 1,
        (60, 30, 120): 1,
    }
    tiles = np.array(list(colours), np.uint8).reshape(-1, 1, 1, 3)
    assert tissue_share(tiles).tolist() == list(colours.values())


def test_another_magnification_gives_the_same_tiles(tmp_path, image):
    for name, zoom in (("20x", 1), ("40x", 2)):
        zoomed = image[:192, :256].repeat(zoom, 0).repeat(zoom, 1)
        description = f"Aperio|MPP = {0.5 / zoom}"
        tifffile.imwrite(tmp_path / f"{name}.tif", zoomed, description=description, metadata=None)
    coarse, fine = read_slides(tmp_path)
    task = Tiles(tile_size=64).fit([coarse])
    assert task.microns == 0.5
    np.testing.assert_array_equal(task.transform(fine).data, task.transform(coarse).data)


def test_a_pyramid_is_read_at_a_coarser_level_with_full_size_coordinates(tmp_path, image):
    small = image[:192, :256]
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(np.zeros((384, 512, 3), np.uint8), tile=(64, 64), subifds=1)
        tiff.write(small, tile=(64, 64), subfiletype=1)
    instances = Tiles(min_tissue=0).transform(read_slides(tmp_path)[0])
    assert [instances.coordinates[name][-1] for name in ("x", "y", "size")] == [384, 256, 128]
    np.testing.assert_array_equal(instances.data[-1].transpose(1, 2, 0), small[128:, 192:])


def test_refusals(tmp_path, image):
    for task, pixels, reason in [
        (Tiles(), np.full_like(image, 245), "No tissue"),
        (Tiles(), image[:100], "smaller than a tile"),
        (Tiles(tile_size=16, max_tiles=20), image, "more than 20 tiles"),
    ]:
        with pytest.raises(RefusedScanError, match=reason):
            task.transform(slide_of(tmp_path, pixels))
