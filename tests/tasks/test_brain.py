"""Only the brain reaches a model, and a scan that hides part of it gets a warning."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bagwise
from bagwise.io.window import Window
from bagwise.synthetic.heads import draw_head
from bagwise.tasks.hemorrhage.task import Hemorrhage
from tests.support.memory import scan_of
from tests.support.surroundings import air, ghosted, smeared, streaked, surrounded

TASK = Hemorrhage(image_size=128, windows="40/120")
HEAD = draw_head(np.random.default_rng(0), bleeds=False, size=240, slices=28)[0]
WHOLE_HEADS = ["rsna_one_scan", "cq500_ct_1", "cq500_ct_295", "ge_tilted"]


def instances_of(hu, spacing=1.0, gap=5.0):
    positions = tuple(gap * np.arange(len(hu)))
    return TASK.transform(scan_of(hu, spacing=(spacing, spacing), positions=positions))


def assert_surroundings_change_nothing(hu, spacing, gap):
    plain = instances_of(hu, spacing, gap)
    assert plain.warning is None
    for name, (longer, below) in surrounded(hu, spacing).items():
        ours = instances_of(longer, spacing, gap)
        assert np.array_equal(ours.bag, plain.bag), name
        assert np.array_equal(ours.spans[ours.relevant], plain.spans[plain.relevant] + below)
        assert ours.warning is None


def assert_parts_are_named(hu, spacing, gap):
    brain = instances_of(hu, spacing, gap)
    first, stop = brain.spans[brain.relevant].ravel()[[0, -1]]
    for whole in (hu, hu[first:stop]):
        half, third = len(whole) // 2, len(whole) // 3
        parts = [whole[:half], whole[:third], whole[half:], whole[-third:], whole[third:-third]]
        for part, ends in zip(parts, ["top", "top", "base", "base", "base top"], strict=True):
            for shown in (part, np.concatenate([air(hu, 4), part, air(hu, 4)])):
                instances = instances_of(shown, spacing, gap)
                assert instances.out_of_scope or all(
                    f"the {end} of" in instances.warning for end in ends.split()
                )


@pytest.mark.parametrize("gap", [5, 2.5, 0.8])
def test_air_neck_and_body_change_nothing_that_a_model_sees(gap):
    wide = np.pad(HEAD[:, ::2, ::2], [(0, 0), (10, 50), (45, 5)], constant_values=-1000)
    assert_surroundings_change_nothing(wide.repeat(round(5 / gap), axis=0), 2, gap)


def test_slabs_of_thin_slices_do_not_move_with_the_end_of_the_brain():
    thin = HEAD[:, ::2, ::2].repeat(8, axis=0)
    whole, shorter = (instances_of(thin[cut:], 2, 0.625) for cut in (0, 3))
    assert np.array_equal(whole.bag[-20:], shorter.bag[-20:])


@given(st.integers(0, 1000), st.integers(3, 30), st.booleans())
def test_every_slice_of_a_whole_drawn_head_counts(seed, slices, bleeds):
    hu = draw_head(np.random.default_rng(seed), bleeds=bleeds, size=120, slices=slices)[0]
    instances = instances_of(hu, 2)
    assert (instances.warning, len(instances.bag)) == (None, slices)


def test_part_of_a_head_names_the_missing_end():
    assert_parts_are_named(HEAD[:, ::2, ::2], 2, 5)
    assert instances_of(HEAD[:10]).warning == (
        "Only part of the head is shown: the top of the head is missing. "
        "Export the whole series, or have the scan read."
    )


@pytest.mark.parametrize("slices", [slice(6, 22), slice(14, 26)])
def test_a_brain_under_an_opened_skull_is_kept(slices):
    opened = HEAD.copy()
    side = opened[slices, :, 135:]
    side[side > 90] = 35
    instances = instances_of(opened)
    assert (instances.warning, len(instances.bag)) == (None, len(HEAD))


@pytest.mark.parametrize(("rays", "strength"), [(12, 150), (40, 30), (40, 800), (120, 60)])
def test_streaks_over_the_brain_are_named(rays, strength):
    instances = instances_of(streaked(HEAD, 1, slice(12, 15), rays=rays, strength=strength))
    assert "Streaks" in instances.warning
    assert len(instances.bag) == len(HEAD)


def test_streaks_in_the_neck_are_not():
    longer, below = surrounded(HEAD, 1)["neck"]
    assert instances_of(streaked(longer, 1, slice(below - 3), strength=800)).warning is None


@pytest.mark.parametrize("moved", [ghosted(HEAD, 5), smeared(HEAD, 9)], ids=["ghost", "smear"])
def test_motion_is_named(moved):
    assert "motion" in instances_of(moved).warning


@pytest.mark.parametrize("name", WHOLE_HEADS)
def test_real_heads(name, real_data):
    (scan,) = bagwise.read_scans(real_data / "dicom" / name)
    assert TASK.transform(scan).warning is None
    hu, spacing = scan.pixels()[:, ::2, ::2], 2 * scan.spacing[0]
    gap = float(np.median(np.diff(scan.positions)))
    assert_surroundings_change_nothing(hu, spacing, gap)
    assert_parts_are_named(hu, spacing, gap)
    middle = slice(len(hu) // 2, len(hu) // 2 + 4)
    assert "Streaks" in instances_of(streaked(hu, spacing, middle), spacing, gap).warning
    assert "motion" in instances_of(ghosted(hu, 6), spacing, gap).warning


def test_whole_real_pictures_get_no_warning(real_data):
    scans = bagwise.read_scans(real_data / "ct_ich" / "scans", image_window=Window(40, 120))
    assert [scan.id for scan in list(scans)[::4] if TASK.transform(scan).warning] == []
