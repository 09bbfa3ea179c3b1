import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagwise import make_model
from bagwise.bags import Bags
from bagwise.models.classical.counting import constrained, count_threshold, kth_largest, mean_of_top
from benchmarks.feature_sets import planted_bags

scores_of_bags = st.lists(st.lists(st.integers(-3, 3), min_size=1, max_size=30), min_size=1)


@given(scores_of_bags, st.sampled_from([1, 2, 5, 27]))
def test_top_scores_agree_with_sorting_also_for_ties_and_small_bags(scores, k):
    bags = Bags.join(np.array(own, dtype=float) for own in scores)
    tops = [sorted(own, reverse=True)[:k] for own in scores]
    assert kth_largest(bags.instances, bags, k).tolist() == [top[-1] for top in tops]
    np.testing.assert_allclose(mean_of_top(bags.instances, bags, k), [*map(np.mean, tops)])


def test_both_rules_for_the_threshold():
    counts, positive = np.array([0, 1, 1, 2, 3, 3, 4, 18]), np.arange(8) >= 4
    assert count_threshold("estimate", counts, positive) == (1 + 7) / 2
    assert count_threshold("optimize", counts, positive) == 3
    assert count_threshold(6, counts, positive) == 6
    for rule in ("estimate", "optimize"):
        assert count_threshold(rule, 0 * counts, positive) == 1


@pytest.mark.parametrize(("tolerant", "kept"), [(True, 3.0), (False, -np.inf)])
def test_labels_obey_the_bags(tolerant, kept):
    bags = Bags.join([np.array([-3.0, -1, -2]), np.array([1.0, 3, 2])])
    margins = constrained(bags.instances, bags, np.array([True, False]), 2, tolerant=tolerant)
    assert margins.tolist() == [-3, np.inf, np.inf, -np.inf, kept, -np.inf]


@pytest.mark.parametrize("name", ["mi-svm", "witness-svm", "mil-forest"])
@pytest.mark.parametrize("planted", [3, 5, 10])
def test_a_planted_threshold_is_learned_and_helps(name, planted):
    bags, labels = planted_bags(160, zeta=planted, sizes=(22, 30))

    def fit(zeta):
        model = make_model(name, zeta=zeta, calibrate=False).fit(bags[:60], labels[:60])
        return model.zeta_, model.score(bags[60:], labels[60:])

    _, standard = fit(1)
    for rule in ("estimate", "optimize"):
        learned, accuracy = fit(rule)
        assert abs(learned - planted) <= 1
        assert accuracy > max(0.8, standard)


@pytest.mark.parametrize("name", ["witness-svm", "mil-forest"])
def test_held_out_scores_see_nothing_in_noise(name):
    bags, labels = planted_bags(200, sizes=(3, 6), distance=0)
    logits = make_model(name).fit(bags, labels).held_out_[:, 0]
    assert abs(np.corrcoef(logits, labels)[0, 1]) < 0.2
