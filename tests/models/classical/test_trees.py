import numpy as np

from bagwise.models.classical.trees import Trees, grow_tree


def test_stored_trees_vote_as_scikit_learns_do():
    rng = np.random.RandomState(0)
    rows = rng.randn(2500, 6).astype(np.float32)
    labels = rows[:200, 0] * rows[:200, 1] > 0
    grown = [grow_tree(rows[:200], labels, rng, leaf_size=size) for size in (1, 3, 9, 200)]
    expected = np.mean([tree.predict(rows) for tree in grown], axis=0)
    np.testing.assert_allclose(Trees.of(grown)(rows), expected, atol=1e-6)
