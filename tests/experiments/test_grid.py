import pytest

from bagwise import BagwiseError
from bagwise.experiments.grid import ModelSpec, expand


def labels(*arguments, **options):
    return [candidate.label for candidate in expand(*arguments, **options)]


def test_a_setting_applies_to_the_models_that_have_it():
    choices = [ModelSpec("mi-svm"), ModelSpec("vgpmil")]
    found = expand(choices, overrides={"zeta": [1, "estimate"], "inducing_points": 7}, seed=3)
    assert [one.label for one in found] == ["mi-svm zeta=1", "mi-svm zeta=estimate", "vgpmil"]
    assert (found[1].model.zeta, found[2].model.inducing_points) == ("estimate", 7)
    assert {one.model.random_state for one in found} == {3}


def test_overrides_beat_a_models_own_settings_which_beat_defaults():
    choices = [ModelSpec("mi-svm", {"zeta": 2}), ModelSpec("witness-svm")]
    assert [one.model.zeta for one in expand(choices, defaults={"zeta": 3})] == [2, 3]
    assert [one.model.zeta for one in expand(choices, overrides={"zeta": 4})] == [4, 4]


def test_equal_models_run_once():
    choices = [ModelSpec("mi-svm", {"zeta": [1, 2]}), ModelSpec("mi-svm", {"zeta": "2"})]
    assert labels(choices) == ["mi-svm zeta=1", "mi-svm zeta=2"]


def test_a_setting_that_takes_a_list_is_no_grid():
    def count(windows):
        return len(expand([ModelSpec("att-mil")], overrides={"windows": windows}, task="ct"))

    assert count(["40/80", "80/200"]) == 1
    assert count([["40/80"], ["40/80", "80/200"]]) == 2


@pytest.mark.parametrize(
    ("choice", "overrides", "message"),
    [
        (ModelSpec("vgpmil"), {"zeta": 2}, "no setting 'zeta'"),
        (ModelSpec("mi-svm", {"zetta": 2}), {}, "Did you mean zeta"),
        (ModelSpec("mi-svm"), {"zeta": [1, "many"]}, "zeta='many' is not valid"),
        (ModelSpec("mi-svm"), {"zeta": []}, "is empty"),
        (ModelSpec("mi-svm"), {"task": "ct"}, "--task"),
        (ModelSpec("mi-svm"), {"zeta": list(range(1, 2000))}, "over 1000"),
        (ModelSpec("mi-svm", max_pooling=True), {}, "no attention"),
        (ModelSpec("svm"), {}, "no model 'svm'"),
    ],
)
def test_mistakes_are_named(choice, overrides, message):
    with pytest.raises(BagwiseError, match=message):
        expand([choice], overrides=overrides)
