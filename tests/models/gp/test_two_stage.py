import numpy as np
import pytest

from bagwise import load_model, make_model, read_scans
from bagwise.synthetic import heads
from benchmarks.feature_sets import planted_bags

BAGS, LABELS = planted_bags(80, sizes=(3, 8), distance=6)


@pytest.mark.parametrize("second_stage", ["vgpmil", "dgpmil"])
def test_the_gp_learns_from_plain_or_weighted_features(second_stage):
    settings = {"second_stage": second_stage, "epochs": 10, "learning_rate": 0.01}
    plain, weighted = (
        make_model("2ss", weighted=weighted, **settings).fit(BAGS[:50], LABELS[:50])
        for weighted in (False, True)
    )
    features, attention = plain.embed(BAGS[0]), plain.explain(BAGS[0]).attention
    assert features.shape == (len(BAGS[0]), 8)
    np.testing.assert_allclose(weighted.embed(BAGS[0]), features * attention[:, None], rtol=1e-5)
    np.testing.assert_allclose(plain.explain(BAGS[0]).scores, plain.gp_.explain(features).scores)
    for model in (plain, weighted):
        assert model.gp_.name == second_stage
        assert model.score(BAGS[50:], LABELS[50:]) > 0.8


def test_it_takes_scans(tmp_path):
    truths = heads.write_studies(tmp_path / "scans", 4, seed=0, size=64, slices=3)
    scans = read_scans(tmp_path / "scans")
    model = make_model("2ss", task="ct", encoder="small", image_size=64, epochs=1)
    model.fit(scans, [truth.label for truth in truths]).save(tmp_path / "m")
    loaded = load_model(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict_proba(scans), model.predict_proba(scans))


def test_every_part_of_the_deep_gp_is_trained():
    model = make_model("dgpmil", hidden=(3, 2), inducing_points=6, epochs=2)
    short = model.fit(BAGS, LABELS).state()["learned"]["weights"]
    long = model.set_params(epochs=3).fit(BAGS, LABELS).state()["learned"]["weights"]
    names = [name for name, _ in model.process_.named_parameters()]
    assert len(model.process_.layers) == 3
    assert [name for name in names if np.array_equal(short[name], long[name])] == []
