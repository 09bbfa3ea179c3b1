import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from bagwise import make_model
from bagwise.bags import Bags
from bagwise.models.gp.vgpmil import updated_beliefs
from benchmarks.feature_sets import planted_bags
from benchmarks.plain_loops import plain_vgpmil, standardised


@pytest.mark.parametrize(
    ("gamma_prior", "theta"), [(None, None), ((0.5, 2.5), lambda xi: 0.5 / (2.5 + xi**2 / 2))]
)
def test_matches_the_plain_loop(gamma_prior, theta):
    bags, labels = planted_bags(120, sizes=(1, 40))
    settings = {"length_scale": 2.0, "variance": 0.5, "strictness": 50.0, "sweeps": 12}
    model = make_model("vgpmil", inducing_points=30, gamma_prior=gamma_prior, **settings)
    model.set_params(intercept=False, balance_bags=False)
    mean, variance = model.fit(bags, labels).latent(np.concatenate(bags))
    centres = model.basis_.centres
    expected = plain_vgpmil(standardised(bags), labels, centres, theta=theta, **settings)
    np.testing.assert_allclose(mean, expected[0], atol=1e-3)
    np.testing.assert_allclose(variance, expected[1], atol=1e-4)


def test_a_bag_is_as_likely_as_its_likeliest_instance():
    bags, labels = planted_bags(30)
    model = make_model("vgpmil").fit(bags, labels)
    best = [scores.max() for scores in model.instance_scores(bags)]
    np.testing.assert_allclose(model.predict_proba(bags)[:, 1], best)


def test_an_unusual_instance_does_not_make_a_bag_doubtful():
    bags, labels = planted_bags(60)
    odd = [np.vstack([bags[0], np.full(5, -30)])]
    published = make_model("vgpmil", intercept=False).fit(bags, labels)
    assert published.predict_proba(odd)[0, 1] == pytest.approx(0.5)
    assert make_model("vgpmil").fit(bags, labels).predict_proba(odd)[0, 1] < 0.35


def test_repeating_a_large_bags_instances_does_not_give_it_more_weight():
    bags, labels = planted_bags(40, sizes=(5, 5))

    def lowered_by_repeats(**settings):
        """How much a negative bag of near-positives lowers their logit, at 100 times the size."""
        odd = np.full((1, 5), 2.0, np.float32)
        fits = [
            make_model("vgpmil", length_scale=2, **settings).fit(
                [*bags, odd.repeat(size, axis=0)], [*labels, 0]
            )
            for size in (10, 1000)
        ]
        return fits[0].latent(odd)[0][0] - fits[1].latent(odd)[0][0]

    assert abs(lowered_by_repeats()) < 1 < 2 < lowered_by_repeats(balance_bags=False)


def test_duplicate_instances_and_constant_features_do_no_harm():
    bags = [np.array([[0.0, 7.0], [label, 7.0]]) for label in (0, 1) * 30]
    model = make_model("vgpmil").fit(bags, [0, 1] * 30)
    assert model.predict([[[0, 1e6]], [[1, -3]]]).tolist() == [0, 1]


@given(st.lists(st.lists(st.sampled_from([0, 0.2, 0.9]), min_size=1, max_size=4), min_size=1))
def test_each_belief_answers_to_the_largest_other_one(beliefs):
    bags, positive = Bags.join(map(np.array, beliefs)), np.arange(len(beliefs)) % 2 == 0
    expected = [
        expit(0.3 + np.log(100) * (2 * label - 1) * (1 - max([0, *own[:n], *own[n + 1 :]])))
        for own, label in zip(beliefs, positive, strict=True)
        for n in range(len(own))
    ]
    actual = updated_beliefs(np.full(len(expected), 0.3), bags.instances, bags, positive, 100)
    np.testing.assert_allclose(actual, expected)


def test_the_classical_models_do_without_torch():
    code = (
        "import sys, bagwise; from benchmarks.feature_sets import planted_bags\n"
        "for name in ('auto', 'mil-forest'): bagwise.make_model(name).fit(*planted_bags(4))\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
