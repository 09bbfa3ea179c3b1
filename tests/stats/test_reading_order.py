import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bagwise.stats.reading_order import informative_order, label_error_order


@given(st.integers(0, 1000), st.floats(0.01, 0.4))
def test_label_errors_are_ranked_by_bayes_rule(seed, flip_rate):
    random = np.random.default_rng(seed)
    clean, labels = random.random(50), random.integers(0, 2, 50).astype(float)
    noisy = clean * (1 - flip_rate) + (1 - clean) * flip_rate
    flipped = flip_rate * np.where(labels == 1, (1 - clean) / noisy, clean / (1 - noisy))
    assert label_error_order(labels, noisy).tolist() == np.argsort(-flipped).tolist()


def test_a_scan_counts_by_its_worst_known_label():
    y_true = np.array([[np.nan, np.nan], [1, 0], [1, np.nan], [0, 0]])
    y_score = np.array([[0.9, 0.9], [0.9, 0.8], [0.4, 0.99], [0.0, 0.0]])
    assert label_error_order(y_true, y_score).tolist() == [1, 2, 3, 0]


def test_look_alikes_of_a_chosen_or_known_scan_wait():
    uncertainty = np.array([0.9, 0.89, 0.6, 0.5])
    embeddings = np.array([[0.0], [0.01], [5.0], [-4.0]])
    assert informative_order(uncertainty).tolist() == [0, 1, 2, 3]
    assert informative_order(uncertainty, embeddings).tolist() == [0, 2, 3, 1]
    assert informative_order(uncertainty, embeddings, embeddings[2:3]).tolist() == [0, 3, 1, 2]


@given(st.integers(0, 1000), st.integers(0, 30), st.integers(0, 3))
def test_every_scan_comes_once(seed, count, known):
    random = np.random.default_rng(seed)
    vectors = random.integers(0, 2, (count + known, 2)).astype(float)
    order = informative_order(random.integers(0, 3, count) / 2, vectors[:count], vectors[count:])
    assert sorted(order) == list(range(count))
