import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagwise import BagwiseError
from bagwise.stats.splits import assign_folds, link_groups


def test_bags_are_linked_through_any_key():
    groups = link_groups(["a", "a", "b", "b", "c"], ["x", "y", "y", "z", "w"])
    assert groups.tolist() == [0, 0, 0, 0, 1]


def test_blank_keys_link_nothing():
    assert len(set(link_groups([None, None, "", "", np.nan, np.nan]))) == 6


def test_equal_keys_of_different_kinds_link_nothing():
    assert len(set(link_groups(["a", "b"], ["b", "a"]))) == 2


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30)), max_size=80),
    st.integers(2, 5),
    st.integers(0, 100),
)
def test_patients_stay_whole_and_no_fold_is_empty(bags, folds, seed):
    strata, groups = np.array(bags + [(patient % 2, patient) for patient in range(5)]).T
    fold = assign_folds(strata, groups, folds, seed=seed)
    assert set(fold) == set(range(folds))
    assert all(len(set(fold[groups == group])) == 1 for group in groups)


@given(st.integers(5, 60), st.integers(5, 60), st.integers(0, 100))
def test_each_class_is_spread_evenly(positives, negatives, seed):
    strata = np.repeat([1, 0], [positives, negatives])
    fold = assign_folds(strata, np.arange(len(strata)), 5, seed=seed)
    for stratum in (0, 1):
        assert np.ptp(np.bincount(fold[strata == stratum], minlength=5)) <= 1


def test_the_seed_decides_the_folds():
    draws = [assign_folds(np.arange(40) % 2, np.arange(40), 4, seed=s).tolist() for s in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2]


def test_more_folds_than_patients_are_refused():
    with pytest.raises(BagwiseError, match="3 patients cannot fill 4 folds"):
        assign_folds(np.arange(6) % 2, np.arange(6) // 2, 4, seed=0)
