import numpy as np
import pandas as pd
import pytest

from bagwise import BagwiseError, RefusedScanError, make_model
from tests.support.brightness import Brightness
from tests.support.centroid import planted_bags
from tests.support.memory import head, scan_of

BAGS, Y, _ = planted_bags(8)
SMALL = {"task_settings": {"image_size": 32}}


def scans():
    """The third is refused by its headers, and the fourth by its pixels."""
    faults = {2: {"refusal": "torn"}, 3: {"in_hu": False}, 4: {"incomplete": True}}
    return [
        scan_of(head(n, size=32)[0], id=f"s{n}", patient=f"p{n // 2}", **faults.get(n, {}))
        for n in range(6)
    ]


def test_refused_scans_are_left_out_with_their_labels_and_columns():
    y, sites = ["no", "yes", "maybe", "maybe", "yes", "no"], list("abcdef")
    data = Brightness(**SMALL).make_dataset(scans(), y, columns={"site": sites}, skip_refused=True)
    assert (data.ids, data.columns["site"]) == (["s0", "s1", "s4", "s5"], list("abef"))
    assert (list(data.refused), data.refused["s2"]) == (["s2", "s3"], "torn")
    assert (data.y_true.tolist(), data.n_patients) == ([0, 1, 1, 0], 2)
    assert [bool(warning) for warning in data.warnings] == [False, False, True, False]
    assert repr(data) == "Dataset(4 ct scans: 2 negative, 2 positive)"
    part = data.take([2, 0])
    assert (part.ids, part.columns["site"], part.warnings[1]) == (["s4", "s0"], ["e", "a"], None)
    np.testing.assert_array_equal(part.bags[0], data.task.transform(data.scans[2]).bag)


def test_a_refused_scan_is_an_error_unless_skipped_and_all_refused_always_is():
    with pytest.raises(RefusedScanError, match="s2 cannot be trained on: torn"):
        Brightness(**SMALL).make_dataset(scans(), [0, 1] * 3)
    with pytest.raises(BagwiseError, match="Every labelled scan was refused"):
        Brightness(**SMALL).make_dataset([scans()[2]] * 2, [0, 1], skip_refused=True)


def test_a_dataset_gives_the_model_that_its_bags_give():
    model, frames = make_model("top-logistic"), [pd.DataFrame(b, columns=[*"xyz"]) for b in BAGS]
    expected = model.fit(frames, Y).predict_proba(BAGS)
    data = model.make_dataset(frames, Y)
    np.testing.assert_array_equal(model.fit(data).predict_proba(BAGS), expected)
    assert (model.feature_names_, data.n_patients) == (["x", "y", "z"], None)
    with pytest.raises(BagwiseError, match="Pass it alone"):
        model.fit(data, Y)


@pytest.mark.parametrize(
    "settings", [{"task_settings": {"image_size": 64}}, {"task": "tiles"}, SMALL | {"pos_label": 0}]
)
def test_a_dataset_of_another_model_is_refused(settings):
    data = Brightness(**SMALL).make_dataset(scans()[:2], [0, 1])
    with pytest.raises(BagwiseError, match="another task or positive class"):
        Brightness(**settings).fit(data)


def test_a_label_with_one_class_is_named():
    with pytest.raises(BagwiseError, match="'rare' holds only one class"):
        make_model("max").fit(BAGS, pd.DataFrame({"common": Y, "rare": 0}))
