"""Tiles, patches and femur segments through the models and `predict`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from bagwise import make_model, read_scans, read_slides
from bagwise.synthetic import femurs, heads, slides


def labels(truths):
    return [truth.label for truth in truths]


def test_the_default_tiles_model_finds_the_tumor(tmp_path, cli):
    truths = slides.write_slides(tmp_path / "old", 16, seed=0)
    unseen = slides.write_slides(tmp_path / "new", 8, seed=0, first=16)
    model = make_model(task="tiles", tile_size=64, members=1, epochs=40)
    model.fit(read_slides(tmp_path / "old"), labels(truths)).save(tmp_path / "m.bagwise")
    assert cli("predict", tmp_path / "m.bagwise", tmp_path / "new", "-o", tmp_path / "out")[0] == 0
    answers, tiles = (
        pd.read_csv(tmp_path / f"out/{name}.csv") for name in ("predictions", "slices")
    )
    assert roc_auc_score(labels(unseen), answers.probability) == 1
    best = tiles.loc[tiles.groupby("scan").score.idxmax()]
    for truth, x, y in zip(unseen, best.x, best.y, strict=True):
        assert truth.mask[0, y : y + 64, x : x + 64].any() == truth.label


def test_patch_scores_map_back_to_slices(tmp_path, cli):
    truths = heads.write_studies(tmp_path / "ct", 6, seed=0, size=64, slices=12)
    scans = read_scans(tmp_path / "ct")
    model = make_model(task="patches", epochs=1).fit(scans, labels(truths))
    model.save(tmp_path / "m.bagwise")
    assert cli("predict", tmp_path / "m.bagwise", tmp_path / "ct", "-o", tmp_path / "out")[0] == 0
    rows, patches = (
        pd.read_csv(tmp_path / f"out/{name}.csv").query("scan == 'study-000'")
        for name in ("slices", "instances")
    )
    np.testing.assert_allclose(patches.score, model.instance_scores(scans[:1])[0], atol=1e-5)
    assert {"x_mm", "y_mm", "z_mm"} <= set(patches)
    covering = [patches.query(f"first_slice <= {n} <= last_slice").score.max() for n in range(12)]
    np.testing.assert_allclose(rows.score, covering, atol=1e-6)


def test_a_learned_count_threshold_tells_ill_femurs_from_spotted_ones(tmp_path, cli):
    truths = femurs.write_femurs(tmp_path / "old", 14, seed=1)
    unseen = femurs.write_femurs(tmp_path / "new", 6, seed=1, first=14, masks=tmp_path / "masks")
    model = make_model(task="femur", trees=18).fit(read_scans(tmp_path / "old"), labels(truths))
    assert model.zeta_ > 1
    model.save(tmp_path / "m.bagwise")
    options = "--masks", tmp_path / "masks", "-o", tmp_path / "out"
    assert cli("predict", tmp_path / "m.bagwise", tmp_path / "new", *options)[0] == 0
    answers = pd.read_csv(tmp_path / "out/predictions.csv")
    assert roc_auc_score(labels(unseen), answers.probability) == pytest.approx(1)
    segments = pd.read_csv(tmp_path / "out/instances.csv")
    assert segments.groupby(["femur", "l", "t", "phi"]).size().tolist() == [6] * 192
