import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logit
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, LinearSVC

from bagwise import BagwiseError, make_model
from bagwise.models.classical import summary_svm
from bagwise.models.classical.svm_solvers import ExactSolver, PrimalSolver
from bagwise.synthetic import heads
from benchmarks.feature_sets import planted_bags
from benchmarks.plain_loops import plain_mi_svm, standardised

BAGS, LABELS = planted_bags(40, sizes=(2, 12))


def margins(model):
    return [logit(scores) for scores in model.fit(BAGS, LABELS).instance_scores(BAGS)]


def test_mi_svm_matches_the_plain_loop():
    def solve(gram, y):
        return SVC(kernel="precomputed", C=2).fit(gram, y).decision_function(gram)

    expected = plain_mi_svm(standardised(BAGS), LABELS, solve, gamma=0.1)
    actual = margins(make_model("mi-svm", C=2, gamma=0.1, calibrate=False))
    np.testing.assert_allclose(np.concatenate(actual), expected, atol=0.01)


def test_witness_svm_is_the_svm_of_its_own_witnesses():
    own, bags = margins(make_model("witness-svm", gamma=0.1, calibrate=False)), standardised(BAGS)
    witnesses = [bag[scores.argmax()] for bag, scores in zip(bags[1::2], own[1::2], strict=True)]
    rows = np.concatenate([witnesses, *bags[::2]])
    svm = SVC(gamma=0.1).fit(rows, np.arange(len(rows)) < len(witnesses))
    np.testing.assert_allclose(
        np.concatenate(own), svm.decision_function(np.vstack(bags)), atol=0.01
    )


@pytest.mark.parametrize(("name", "pool"), [("witness-svm", np.min), ("top-k-svm", np.mean)])
def test_a_bags_score_comes_from_its_top_instances(name, pool):
    model = make_model(name, zeta=3, calibrate=False)
    expected = [pool(np.sort(own)[-3:]) for own in margins(model)]
    np.testing.assert_allclose(logit(model.predict_proba(BAGS)[:, 1]), expected, atol=1e-6)


def test_the_solvers_match_scikit_learn_from_a_bad_guess():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 4)).astype(np.float32)
    labels = np.sign(rows[:, 0] + rng.normal(size=300)).astype(np.int8) * (np.arange(300) >= 50)
    guess = 3 * rng.normal(size=300)
    pairs = [
        (ExactSolver(rows, 0.3), SVC(gamma=0.3, C=2)),
        (PrimalSolver(rows, None), LinearSVC(C=2, tol=1e-8)),
    ]
    for solver, reference in pairs:
        function, scores = solver.solve(labels, 2, guess)
        expected = reference.fit(rows[50:], labels[50:]).decision_function(rows)
        np.testing.assert_allclose(scores, expected, atol=0.01)
        np.testing.assert_allclose(function(rows), scores, atol=1e-4)


@pytest.mark.parametrize("name", ["mi-svm", "set-svm"])
def test_a_large_problem_is_solved_on_landmarks(name):
    bags, labels = planted_bags(2200, sizes=(4, 5), features=3)
    model = make_model(name, landmarks=40, calibrate=False).fit(bags[200:], labels[200:])
    assert len(model.function_.points) == 40
    assert model.score(bags[:200], labels[:200]) > 0.95


def test_set_svm_uses_the_normalised_set_kernel():
    bags = standardised(BAGS)
    gram = np.array([[rbf_kernel(a, b, gamma=0.2).sum() for a in bags] for b in bags])
    gram /= np.sqrt(np.outer(np.diag(gram), np.diag(gram)))
    expected = SVC(kernel="precomputed", C=10).fit(gram, LABELS).decision_function(gram)
    model = make_model("set-svm", calibrate=False).fit(BAGS, LABELS)
    np.testing.assert_allclose(logit(model.predict_proba(BAGS)[:, 1]), expected, atol=0.01)


def test_summary_svm_follows_its_two_distances():
    clipped = [bag.clip(-3, 3) for bag in standardised(BAGS)]
    rows = np.array([np.r_[b.min(0), b.max(0), b.mean(0), b.std(0)] for b in clipped])
    nearest = np.array([[cdist(a, b).min(axis=1).mean() for b in clipped] for a in clipped])
    by_statistics, by_instances = cdist(rows, rows, "cityblock"), nearest + nearest.T
    gram = sum(np.exp(-d / d.mean()) for d in (by_statistics, by_instances)) / 2
    svm = SVC(kernel="precomputed", C=10).fit(gram, LABELS)
    answers = make_model("summary-svm", calibrate=False).fit(BAGS, LABELS).explain_all(BAGS)
    margins = logit(answers.probability)
    np.testing.assert_allclose(margins, svm.decision_function(gram), atol=0.01)
    np.testing.assert_allclose([logit(one.scores.max()) for one in answers], margins)


def test_summary_svm_samples_a_large_bag_whatever_its_order(monkeypatch):
    monkeypatch.setattr(summary_svm, "_MOST_SAMPLED_INSTANCES", 3 * len(BAGS))
    model = make_model("summary-svm", calibrate=False).fit(BAGS, LABELS)
    assert model.samples_.sizes.max() == 3 < len(BAGS[0])
    np.testing.assert_allclose(*model.predict_proba([BAGS[0], BAGS[0][::-1]]))


@pytest.mark.parametrize("most_for_exact", [200, 100])
def test_summary_svm_finds_bags_and_instances_also_on_landmarks(most_for_exact, monkeypatch):
    monkeypatch.setattr(summary_svm, "_MOST_FOR_EXACT_KERNEL", most_for_exact)
    (bags, y), (new, new_y) = (planted_bags(200, sizes=(8, 12), seed=n) for n in (0, 1))
    model = make_model("summary-svm", calibrate=False, landmarks=40).fit(bags, y)
    assert (len(model.samples_) == 40) == (most_for_exact < 200)
    answers = model.explain_all(new)
    assert roc_auc_score(new_y, answers.probability) > 0.95
    found = [answers[n].scores.argmax() == new[n].sum(axis=1).argmax() for n in range(1, 200, 2)]
    assert np.mean(found) > 0.9


def test_on_images_it_says_how_to_get_features(tmp_path):
    from bagwise import read_scans

    heads.write_studies(tmp_path, 2, seed=0, size=64, slices=3)
    with pytest.raises(BagwiseError, match="bagwise embed"):
        make_model("mi-svm").fit(read_scans(tmp_path), [0, 1])
    with pytest.raises(BagwiseError, match="task="):
        make_model("auto").fit(read_scans(tmp_path), [0, 1])
