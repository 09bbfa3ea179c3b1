"""From slides, or from their features in other tools' folders, to scores on the tissue."""

import json
import re
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from bagwise import BagwiseError, make_model, read_bags, read_slides
from bagwise.experiments import runs
from bagwise.io.features import folder
from bagwise.models.neural.slide_encoder import SlideEncoder
from bagwise.reports.geojson import geojson_names
from bagwise.reports.views import read_view
from bagwise.synthetic.slides import draw_slide
from bagwise.tasks.tiles import painted, tissue_share
from bagwise.workflows.check import check
from bagwise.workflows.compare import compare
from bagwise.workflows.embed import embed
from bagwise.workflows.options import Columns
from bagwise.workflows.predict import predict
from bagwise.workflows.train import train
from tests.support.feature_folders import TILE, slide_bags, write_clam, write_sheet, write_trident

SLIDES = slide_bags(16)
TUMOR = Columns(positive="tumor_tissue")
SMALL_TILES = {"tile_size": 64, "image_size": 32}


def squares(path):
    """The left, top, right and bottom of each feature, and its properties."""
    features = json.loads(path.read_text())["features"]
    rings = np.array([feature["geometry"]["coordinates"][0] for feature in features])
    np.testing.assert_array_equal(rings[:, 0], rings[:, -1])
    return np.hstack([rings.min(axis=1), rings.max(axis=1)]), [f["properties"] for f in features]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    path = tmp_path_factory.mktemp("slides")
    for number in range(4):
        image = draw_slide(np.random.default_rng(number), has_tumor=number % 2 == 1, size=256)[0]
        Image.fromarray(image[:192]).save(path / f"s{number}.png")
    return path


@pytest.mark.parametrize(("write", "room"), [(write_clam, 0), (write_trident, 2**20)])
def test_from_another_tools_folder_to_qupath(tmp_path, monkeypatch, write, room):
    monkeypatch.setattr(folder, "MOST_BYTES_IN_MEMORY", room)
    root, sheet = write(tmp_path / "job", SLIDES), write_sheet(tmp_path / "sheet.csv", SLIDES)
    labelled = {"labels": sheet, "columns": Columns(positive="tumor_tissue")}
    checked = check(root, tmp_path / "checked", **labelled)
    assert (checked.headline, checked.patients) == ("16 slides: 16 ok", 8)
    trained = train(root, tmp_path / "m", model="att-mil", settings={"epochs": 30}, **labelled)
    assert "16 slides" in repr(trained.data)
    assert "scan" not in trained.report.read_text().partition("<body")[2].partition("<script")[0]

    run = predict(trained.model, root, tmp_path / "out").run
    assert repr(run).startswith("Results(16 slides")
    rows = pd.read_csv(tmp_path / "out/slices.csv").query("scan == 'slide_3'")
    corners = SLIDES["slide_3"][1]
    np.testing.assert_array_equal(rows[["x", "y"]], corners)
    assert rows.score[:4].mean() > rows.score[4:].mean()
    boxes, properties = squares(tmp_path / "out/geojson/slide_3.geojson")
    np.testing.assert_array_equal(boxes, np.hstack([corners, corners + TILE]))
    for name in ("score", "attention"):
        measured = [tile["measurements"][name] for tile in properties]
        np.testing.assert_allclose(measured, rows[name], rtol=1e-5)
    view = json.loads(read_view(tmp_path / "out" / run.scans["slide_3"].view))
    assert view["heat"][0].startswith("data:image/png")

    for file in root.rglob("slide_3.*"):
        file.unlink()
    (tmp_path / "out/geojson/mine.geojson").write_text("{}")
    assert predict(trained.model, root, tmp_path / "out").resumed == 15
    left = {path.stem for path in (tmp_path / "out/geojson").iterdir()}
    assert left == set(SLIDES) - {"slide_3"} | {"mine"}


def test_compare_keeps_the_scores_of_bags_on_disk_on_disk(tmp_path, monkeypatch):
    root, sheet = write_clam(tmp_path / "job", SLIDES), write_sheet(tmp_path / "sheet.csv", SLIDES)
    monkeypatch.setattr(runs, "_BAGS_ON_DISK_AT_ONCE", 3)

    def compared(output):
        design = {"models": ["att-mil"], "settings": {"epochs": 1, "members": 1}, "folds": 2}
        return compare(root, labels=sheet, columns=TUMOR, output=tmp_path / output, **design)

    compared("memory")
    monkeypatch.setattr(folder, "MOST_BYTES_IN_MEMORY", 0)
    assert compared("disk").kept == 0
    next((tmp_path / "disk/runs").glob("*-0-*")).write_bytes(b"damaged")
    again = compared("disk")
    assert again.kept == 1
    name = "predictions/att-mil/repeat-1/slices.csv"
    tables = [pd.read_csv(tmp_path / place / name) for place in ("memory", "disk")]
    pd.testing.assert_frame_equal(*tables, atol=1e-5)
    answers = again.test_sets[0].results[0].repeats[0].answers
    assert not {"scores", "attention", "coordinates", "tiles"} & vars(answers[0]).keys()
    np.testing.assert_allclose(np.concatenate([one.scores for one in answers]), tables[1].score)
    moved = answers[0].without_pictures()
    shutil.rmtree(tmp_path / "disk")
    np.testing.assert_array_equal(moved.tiles.corners, SLIDES["slide_0"][1])
    with pytest.raises(BagwiseError, match="Compare again"):
        answers[1].to_frame()


def test_evaluate_and_errors_speak_of_slides_and_tiles(tmp_path, cli):
    root, sheet = write_clam(tmp_path / "job", SLIDES), write_sheet(tmp_path / "sheet.csv", SLIDES)
    quick = {"model": "att-mil", "settings": {"epochs": 1, "members": 1}, "columns": TUMOR}
    predict(train(root, tmp_path / "m", labels=sheet, **quick).model, root, tmp_path / "out")
    marks = pd.DataFrame({"scan": "slide_1", "slice": range(21), "label": [1] * 4 + [0] * 17})
    marks.to_csv(tmp_path / "marks.csv", index=False)
    table, scores = tmp_path / "out/predictions.csv", tmp_path / "scores"
    labelled = ("--labels", sheet, "--positive", "tumor_tissue", "-o", scores)
    status, said, warned = cli(
        "evaluate", table, *labelled, "--slice-labels", tmp_path / "marks.csv"
    )
    assert (status, "16 slides" in said, "Tile AUC" in said) == (0, True, True)
    page = (scores / "report.html").read_text().partition("<body")[2]
    shown = [said, warned, re.sub(r"<[^>]*>", " ", page), (scores / "metrics.md").read_text()]
    assert not re.findall(r"(?i).{0,30}\b(?:scan|slice)s?\b.{0,30}", " ".join(shown))

    one_class = tmp_path / "old scans.csv"
    one_class.write_text("slide_id,label\n" + "\n".join(f"{name},1" for name in SLIDES))
    with pytest.raises(BagwiseError, match=r"old scans\.csv: .* no usable slide has 0"):
        train(root, tmp_path / "other", labels=one_class)


def test_the_heat_map_shows_one_tile_among_many_at_its_place(tmp_path):
    tiles = read_bags(write_trident(tmp_path, SLIDES))[0].layout
    scores = np.eye(len(tiles.corners))[5]
    for side in (256, 4):
        heat = painted(tiles, scores, side)
        middle = (np.argwhere(heat == 1).mean(axis=0) + 0.5) / heat.shape * (4000, 6000)
        np.testing.assert_allclose(middle[::-1], tiles.corners[5] + TILE / 2, atol=6000 / side)


def test_no_id_shares_a_geojson_file_or_leaves_the_folder():
    names = geojson_names(["a/b", "A_b", "../c", "d"])
    assert names == ["a_b-1.geojson", "A_b-2.geojson", "_._c.geojson", "d.geojson"]


def test_an_encoder_alone_writes_tiles_and_goes_on_after_a_break(pictures, tmp_path, monkeypatch):
    calls, encode, out = [], SlideEncoder.__call__, tmp_path / "features"
    monkeypatch.setattr("bagwise.utils.parallel.cores", lambda: 1)

    def breaking(encoder, slide):
        calls.append(slide.id)
        if calls == ["s0", "s1", "s2"]:
            raise KeyboardInterrupt
        return encode(encoder, slide)

    monkeypatch.setattr(SlideEncoder, "__call__", breaking)
    with pytest.raises(KeyboardInterrupt):
        embed("texture", pictures, out, settings=SMALL_TILES)
    assert not out.exists()
    done = embed("texture", pictures, out, settings=SMALL_TILES)
    assert (calls[3:], done.bags) == (["s2", "s3"], 4)
    assert [path.name for path in tmp_path.iterdir()] == ["features"]
    assert {path.name for path in out.iterdir()} == {"features", "thumbnails", "bags.csv"}

    encoder, slide = SlideEncoder("texture", SMALL_TILES), read_slides(pictures)[1]
    whole = encoder.tiling.transform(slide)
    with h5py.File(out / "features/s1.h5") as file:
        expected = encoder.encoder(torch.tensor(whole.data)).features
        np.testing.assert_allclose(file["features"], expected, atol=1e-5)
        np.testing.assert_array_equal(file["coords"], whole.tiles.corners)
    layout = read_bags(out)[1].layout
    assert (layout.size, layout.bounds, layout.thumbnail.is_file()) == (64, (0, 0, 256, 192), True)


def test_slips_in_embedding_slides_are_named(pictures, tmp_path):
    with pytest.raises(BagwiseError, match="Did you mean tile_size"):
        embed("texture", pictures, tmp_path / "out", settings={"tilesize": 3})
    with pytest.raises(BagwiseError, match="keeps the settings"):
        embed("starter", pictures, tmp_path / "out", settings=SMALL_TILES)
    with pytest.raises(BagwiseError, match="needs slides"):
        embed("texture", write_clam(tmp_path / "clam", SLIDES), tmp_path / "out")


def test_a_timm_encoder_gives_timms_features(pictures, tmp_path):
    timm = pytest.importorskip("timm")
    from safetensors.torch import save_file

    network = timm.create_model("resnet10t").eval()
    save_file(network.state_dict(), weights := str(tmp_path / "weights.safetensors"))
    settings = {"tile_size": 64, "image_size": 64, "encoder_weights": weights}
    embed("timm/resnet10t", pictures, tmp_path / "out", settings=settings | {"timm.drop_rate": 0.5})
    bag = read_bags(tmp_path / "out")[0]
    left, top = bag.layout.corners[-1]
    tile = np.array(Image.open(pictures / "s0.png"))[top : top + 64, left : left + 64] / 255
    scaled = (tile - network.pretrained_cfg["mean"]) / network.pretrained_cfg["std"]
    with torch.no_grad():
        maps = network.forward_features(torch.tensor(scaled).permute(2, 0, 1)[None].float())
    np.testing.assert_allclose(bag[-1], maps.mean((2, 3))[0], atol=1e-4)


def test_a_real_slide_gives_squares_on_its_tissue(real_data, tmp_path):
    import openslide

    path = real_data / "slides/cmu-1-small-region.svs"
    embed("texture", path, tmp_path / "features")
    (bag,) = read_bags(tmp_path / "features")
    model = make_model("mean", epochs=1).fit([bag[n::4] for n in range(4)], [0, 1, 0, 1])
    predict(model, tmp_path / "features", tmp_path / "out")
    boxes, _ = squares(tmp_path / "out/geojson/cmu-1-small-region.geojson")
    with openslide.OpenSlide(path) as slide:
        image = np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB"))
    tissue, covered = image.min(axis=2) < 200, np.zeros(image.shape[:2], bool)
    for left, top, right, bottom in boxes:
        assert tissue_share(image[None, top:bottom, left:right].copy())[0] > 0.2
        covered[top:bottom, left:right] = True
    assert covered[tissue].mean() > 0.9
    assert covered.mean() < 0.5
