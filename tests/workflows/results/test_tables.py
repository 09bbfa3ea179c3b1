from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bagwise.workflows.results.tables import instance_columns, slice_columns
from tests.support.centroid import Centroid, planted_bags

SOURCES = list("abcdef")
BAGS, Y, _ = planted_bags(4)
PLAIN = Centroid().fit(BAGS, Y).explain(BAGS[0])


def test_a_slab_gives_its_score_to_each_of_its_slices():
    prediction = replace(
        PLAIN,
        scores=np.float32([0.1, 0.9]),
        attention=np.float32([0.25, 0.75]),
        sources=SOURCES,
        spans=np.array([[0, 3], [3, 6]]),
    )
    table = slice_columns(prediction)
    assert list(table["slice"]) == [0, 1, 2, 3, 4, 5]
    assert table["source"] == SOURCES
    assert table["score"] == [0.1] * 3 + [0.9] * 3
    assert table["attention"] == [0.25] * 3 + [0.75] * 3
    assert prediction.top_slices == [4, 1]
    assert not prediction.overlapping


def test_a_shared_slice_gets_the_best_instance_and_an_uncovered_one_gets_none():
    prediction = replace(
        PLAIN,
        scores=np.float32([0.2, 0.7, 0.4]),
        sources=SOURCES,
        spans=np.array([[0, 3], [2, 4], [2, 5]]),
        coordinates={"side": np.array(["left", "right", "left"])},
    )
    assert prediction.overlapping
    assert slice_columns(prediction)["score"] == [0.2, 0.2, 0.7, 0.7, 0.4, 0]
    assert slice_columns(prediction)["side"] == ["left", "left", "right", "right", "left", ""]
    assert instance_columns(prediction)["last_slice"] == [2, 3, 4]


def test_the_rows_of_one_picture_are_its_tiles():
    prediction = replace(
        PLAIN,
        scores=np.float32([0.2, 0.7, 0.4, 0.1]),
        sources=["slide.png"],
        spans=np.array([[0, 1]] * 4),
        coordinates={"x": np.array([0, 64, 0, 64])},
    )
    table = slice_columns(prediction)
    assert (table["source"], table["x"]) == (["slide.png"] * 4, [0, 64, 0, 64])
    assert prediction.top_slices == [1, 2, 0]
    assert not prediction.overlapping


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 3), st.floats(0, 1)), min_size=1))
def test_slice_scores_are_the_maximum_over_the_covering_instances(instances):
    spans = np.array([[start, min(6, start + length)] for start, length, _ in instances])
    values = np.array([value for *_, value in instances])
    prediction = replace(PLAIN, scores=values, sources=SOURCES, spans=spans)
    covering = [values[(spans[:, 0] <= n) & (n < spans[:, 1])] for n in range(6)]
    expected = [max(found, default=0) for found in covering]
    assert slice_columns(prediction)["score"] == expected
    assert expected[prediction.top_slices[0]] == values.max()
    assert prediction.overlapping == any(len(found) > 1 for found in covering)
