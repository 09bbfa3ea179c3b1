"""What a notebook shows: progress, short reprs, tables and plots."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import bagwise
from bagwise.reports.pictures import heat_colours
from bagwise.utils import progress
from bagwise.workflows.check import check
from bagwise.workflows.compare import compare
from bagwise.workflows.evaluate import evaluate
from bagwise.workflows.predict import predict
from tests.support.feature_folders import TILE, slide_bags, write_trident
from tests.support.memory import head_scans

SLIDES = slide_bags(12)
Y = [label for _, _, label in SLIDES.values()]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    pd.DataFrame({"slide_id": list(SLIDES), "label": Y}).to_csv(folder / "y.csv", index=False)
    return write_trident(folder / "job", SLIDES)


@pytest.fixture(scope="module")
def model(root):
    return bagwise.make_model("top-logistic").fit(bagwise.read_bags(root), Y)


def test_a_notebook_gets_one_output_of_bars_that_ends_empty(monkeypatch):
    shown, shell = [], SimpleNamespace(kernel=None, execution_count=1)

    def display(content, raw, display_id):
        shown.append("new")
        update(content, raw)
        return SimpleNamespace(update=update)

    def update(content, raw):
        shown.append(content["text/html"])

    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    assert (list(progress.track("ab", "Quick")), shown) == (["a", "b"], [])
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_UPDATES", 0)
    for _ in progress.track(range(2), "Epochs <1>"):
        list(progress.track(range(3), "Steps"))
    assert (shown.count("new"), shown[-1]) == (1, "")
    assert any("Epochs &lt;1&gt; 1 of 2" in bars and 'value="2" max="3"' in bars for bars in shown)


def test_a_slide_is_drawn_with_each_score_at_its_tile(root, model):
    prediction = model.explain(bagwise.read_bags(root)[1])
    figure = bagwise.plot(prediction)
    thumbnail, heat = figure.axes[0].images
    assert (thumbnail.get_array().shape, [*heat.get_extent()]) == (
        (200, 300, 3),
        [0, 6000, 4000, 0],
    )
    colours = heat.get_array()
    columns, rows = ((SLIDES["slide_1"][1] + TILE / 2) * colours.shape[1] / 6000).astype(int).T
    np.testing.assert_array_equal(colours[rows, columns], heat_colours(prediction.scores))
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert len(bagwise.plot(model.explain(SLIDES["slide_1"][0])).axes) == 1


def test_a_scan_is_drawn_by_its_top_slices_and_has_short_reprs():
    scans, y = head_scans(range(4))
    model = bagwise.make_model("mean", epochs=1, image_size=32).fit(scans, y)
    prediction = model.explain(scans[1])
    *pictures, _ = bagwise.plot(prediction).axes
    for axes, number in zip(pictures, prediction.top_slices, strict=True):
        assert axes.get_title().startswith(f"Slice {number}:")
        expected = prediction.instances.pictures[number]
        np.testing.assert_array_equal(axes.images[0].get_array(), expected)
    data = model.make_dataset(scans, y)
    for thing in (prediction, prediction.instances, scans[0].read(), data, data.bags):
        assert len(repr(thing)) < 120


def test_predictions_as_frames(root, model):
    bags = bagwise.read_bags(root)
    predictions = model.explain_all(bags)
    frame = predictions.to_frame(bags.ids)
    assert frame.probability["slide_3"] == model.predict_proba(bags)[3, 1]
    tiles = predictions[3].to_frame()
    assert list(tiles) == ["score", "x", "y", "size"]
    np.testing.assert_array_equal(tiles[["x", "y"]], SLIDES["slide_3"][1])
    held_out = bagwise.cross_validate(model, bags, Y, folds=2).to_frame()
    assert held_out.label.tolist() == [["negative", "positive"][y] for y in Y]


def test_the_commands_frames_are_their_tables(root, model, tmp_path):
    sheet = root.with_name("y.csv")
    for done, table in [
        (check(root, tmp_path / "a", labels=sheet), "a/scans.csv"),
        (predict(model, root, tmp_path / "b", pictures=False), "b/predictions.csv"),
        (
            compare(root, labels=sheet, models=["top-logistic"], folds=2, output=tmp_path / "c"),
            "c/comparison.csv",
        ),
    ]:
        frame, written = done.to_frame(), pd.read_csv(tmp_path / table, index_col=0)
        assert (list(frame), list(frame.index)) == (list(written), list(written.index))
        numbers = list(written.select_dtypes("number").dropna(axis=1))
        np.testing.assert_allclose(frame[numbers].astype(float), written[numbers])
    scored = evaluate(tmp_path / "b/predictions.csv", labels=sheet, output=tmp_path / "d")
    assert scored.to_frame().value["all", "auc"] == scored.overall.metrics["auc"].value
