import numpy as np

from bagwise import make_model
from bagwise.bags import Bags
from bagwise.models.classical.counting import instance_weights
from bagwise.models.classical.forest import MILForest
from benchmarks.feature_sets import planted_bags


def test_only_a_bag_of_over_twice_the_median_size_is_weighted_down():
    bags = Bags.join(np.zeros((size, 1)) for size in (1, 2, 3, 6, 60))
    assert np.bincount(bags.owners, instance_weights(bags)).round(9).tolist() == [1, 2, 3, 6, 6]


def test_the_forest_is_the_one_of_the_round_that_ranks_held_out_bags_best(monkeypatch):
    bags, labels = planted_bags(40, sizes=(4, 8), distance=3)
    aucs, chosen = iter([0.7, 0.9, 0.8, 0.85, 1.0]), []

    def scripted(y_true, logits):
        chosen.append(logits)
        return type("Estimate", (), {"value": next(aucs)})

    monkeypatch.setattr("bagwise.models.classical.forest.auc", scripted)
    model = MILForest(trees=9, patience=2).fit(bags, labels)
    assert len(chosen) == 4
    np.testing.assert_array_equal(np.sort(model.held_out_[:, 0]), np.sort(chosen[1]))
    two_rounds = make_model("mil-forest", trees=9, rounds=2, patience=None).fit(bags, labels)
    np.testing.assert_equal(vars(model.trees_), vars(two_rounds.trees_))
    np.testing.assert_allclose(model.held_out_, two_rounds.held_out_)
