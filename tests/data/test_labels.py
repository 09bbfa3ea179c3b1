import numpy as np
import pandas as pd
import pytest

from bagwise import BagwiseError
from bagwise.data.labels import encode_labels
from bagwise.tasks.hemorrhage.task import Hemorrhage

NAN = np.nan


def encode(y, pos_label=None):
    return encode_labels(y, pos_label, Hemorrhage.names_any)


@pytest.mark.parametrize(
    ("positive", "negative", "pos_label"),
    [
        (1, 0, None),
        (1, -1, None),
        (1.0, 0.0, None),
        (True, False, None),
        ("Yes", "No", None),
        ("bleed", "normal", "bleed"),
        (0, 1, 0),
        (2, 1, "2"),
    ],
)
def test_two_classes_go_in_and_come_out_as_the_user_wrote_them(positive, negative, pos_label):
    y = [positive, negative, positive]
    encoder, targets = encode(y, pos_label)
    assert targets.tolist() == [[1], [0], [1]]
    probabilities = np.array([[0.9], [0.1], [0.3]])
    assert encoder.decode(probabilities, np.array([0.3])).tolist() == y
    column = sorted(y[:2]).index(positive)
    assert encoder.class_probabilities(probabilities)[:, column].tolist() == [0.9, 0.1, 0.3]


@pytest.mark.parametrize(
    ("y", "pos_label", "message"),
    [
        (["a", "b"], None, "Which of 'a' and 'b' is the positive class"),
        (["a", "b"], "c", "positive class"),
        ([1, 1], None, "only one class"),
        ([], None, "only one class"),
        ([0, 1, NAN], None, "missing"),
        (["no", "yes", " "], None, "missing"),
        (pd.Series([0, 1, None], dtype="Int64"), None, "missing"),
        (pd.Series([0, "yes"]), None, "mix words and numbers"),
        ([0.1, 0.5, 0.9], None, "continuous"),
        ([[0, 1], [0, 2]], None, "Label '1' of bag 1 is"),
        ([[0, 1], [0, NAN]], None, "known to have none"),
    ],
)
def test_unusable_labels_are_named(y, pos_label, message):
    with pytest.raises(BagwiseError, match=message):
        encode(y, pos_label)


def test_more_classes_have_a_finding_only_if_one_of_them_is_normal():
    encoder, targets = encode(["normal", "edh", "sdh"])
    assert encoder.negative == "normal"
    assert targets.tolist() == [[0, 0, 1, 0], [1, 1, 0, 0], [1, 0, 0, 1]]
    encoder, targets = encode(["a", "b", "c"])
    assert np.isnan(targets[:, 0]).all()
    assert encoder.scored_output(np.array([9, 0, 2, 1])) == 2


def test_a_blank_among_several_labels_is_unknown_and_never_a_no():
    table = pd.DataFrame({"epidural": [1, 0, 0, NAN], "subdural": ["", "no", None, ""]})
    np.testing.assert_array_equal(
        encode(table)[1], [[1, 1, NAN], [0, 0, 0], [NAN, 0, NAN], [NAN, NAN, NAN]]
    )
    encoder, targets = encode(table.assign(hemorrhage=[NAN, 0, 1, 0]))
    assert encoder.classes == ("epidural", "subdural", "hemorrhage")
    assert targets[:, 0].tolist() == [1, 0, 1, 0]


def test_the_classes_share_out_the_probability_of_any_finding():
    encoder = encode_labels(["epidural", "none", "subdural"], None, lambda _: False)[0]
    chances = np.array([[0.2, 0.6, 0.1, 0.2], [0.9, 0.1, 0.9, 0.2]])
    expected = [[0.15, 0.8, 0.05], [0.3, 0.1, 0.6]]
    np.testing.assert_allclose(encoder.class_probabilities(chances), expected)
    assert encoder.decode(chances, np.full(4, 0.5)).tolist() == ["none", "subdural"]
