import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from bagwise import load_model, make_model
from bagwise.models.auto import SHORT_LIST
from benchmarks.feature_sets import planted_bags
from benchmarks.plain_loops import standardised
from tests.support import centroid


def test_the_choice_follows_the_data():
    one_instance = make_model("auto", epochs=1).fit(*planted_bags(60, sizes=(20, 30)))
    assert one_instance.losses_.keys() == SHORT_LIST.keys()
    assert min(one_instance.losses_, key=one_instance.losses_.get) in one_instance.members_
    assert "set-svm" not in one_instance.members_
    counts = make_model("auto").fit(*planted_bags(60, zeta=8, sizes=(20, 20)))
    assert "top-logistic" not in counts.members_


def test_models_that_tie_on_easy_data_are_all_kept_so_a_finding_survives_dilution():
    bags, y, marks = centroid.planted_bags(120, shift=8.0)
    model = make_model("auto").fit(bags[:60], y[:60])
    assert {"summary-svm", "top-logistic"} <= model.members_.keys()
    normal = np.concatenate(bags)[np.concatenate(marks) == 0]
    assert model.predict([np.r_[bag, normal[: 20 * len(bag)]] for bag in bags[61::2]]).all()


def test_several_labels_and_classes_go_to_a_network(tmp_path):
    classes = np.arange(60) % 3
    bags = [
        np.random.default_rng(n).normal(4 * np.eye(3)[c], size=(4, 3))
        for n, c in enumerate(classes)
    ]
    words = np.array(["a", "b", "none"])[classes]
    make_model("auto", epochs=15).fit(bags, words).save(tmp_path / "m")
    assert load_model(tmp_path / "m").score(bags, words) > 0.9
    table = pd.DataFrame({"a": classes == 0, "b": classes == 1}).astype(int)
    assert make_model("auto", epochs=15).fit(bags, table).score(bags, table) > 0.9


def test_top_logistic_on_bags_of_one_is_logistic_regression():
    bags, labels = planted_bags(80, sizes=(1, 1), distance=2)
    rows = np.concatenate(standardised(bags))
    expected = LogisticRegression(C=3**2 / 5).fit(rows, labels).decision_function(rows)
    model = make_model("top-logistic").fit(bags, labels)
    np.testing.assert_allclose(logit(model.predict_proba(bags)[:, 1]), expected, atol=0.03)
