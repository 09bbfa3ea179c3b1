import numpy as np

from bagwise.stats.projection import tsne


def test_neighbours_on_the_map_are_of_one_cluster():
    cluster = np.arange(30) % 2
    rows, places = tsne(np.random.default_rng(0).normal(size=(30, 5)) + 20 * cluster[:, None])
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    assert (cluster[rows][distances.argsort(axis=1)[:, 1]] == cluster[rows]).all()


def test_too_little_gives_no_map():
    assert tsne(np.eye(4)) is None
    assert tsne(np.ones((30, 4))) is None
    assert tsne(np.arange(30.0)[:, None]) is None
