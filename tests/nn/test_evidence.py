"""From a lesion encoder's score maps to the scores of slices."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.special import logsumexp

from bagwise.models.neural.bleeds.networks import lesion_encoder
from bagwise.nn.encoders.slice_context import in_context


def encoder(seed, outputs=1, judged_slices=None):
    torch.manual_seed(seed)
    made = lesion_encoder("small", 1, outputs, judged_slices).eval().requires_grad_(False)
    made.readout.score.weight *= 3000
    return made


def slices(count):
    return torch.from_numpy(np.random.default_rng(0).integers(20, 230, (count, 3, 96, 96), "uint8"))


@pytest.mark.parametrize("columns", [15, 16])
def test_the_context_follows_its_formula(columns):
    rng = np.random.default_rng(columns)
    maps, tissue = rng.normal(-5, 3, (2, 3, 12, columns)), rng.random((2, 1, 12, columns))
    brain = ndimage.uniform_filter(tissue, (1, 1, 7, 7), mode="constant")
    brain = ndimage.maximum_filter(brain, (1, 1, 7, 7))
    twins = ndimage.maximum_filter(maps, (1, 1, 5, 5))[..., ::-1].clip(-3, 1) + 3
    twins *= abs(np.arange(columns) - (columns - 1) / 2) >= 2.5
    np.testing.assert_allclose(
        in_context(torch.from_numpy(maps), torch.from_numpy(tissue)),
        maps - 4 * (1 - brain) - 0.4 * twins,
    )


def test_a_place_keeps_its_score_unless_it_has_a_twin_or_no_brain_beside_it():
    maps, tissue = torch.full((1, 1, 32, 21), -8.0), torch.ones(1, 1, 32, 21)
    tissue[..., 20:, :] = 0
    alone, paired, on_midline, in_neck = (2, 0), (10, 4), (14, 10), (30, 4)
    for place in (alone, paired, (11, 17), on_midline, in_neck):
        maps[0, 0][place] = 5
    result = in_context(maps, tissue)[0, 0]
    scores = [result[place].item() for place in (alone, paired, on_midline, in_neck)]
    assert scores == pytest.approx([5, 3.4, 5, 1])


def test_maps_and_then_scores_are_smoothed_along_the_scan():
    images = slices(5)
    images[[1, 3]] = 110
    features, maps = encoder(0, outputs=2)(images)

    def smoothed(x):
        mean = ndimage.convolve1d(x, [0.25, 0.5, 0.25], axis=0, mode="nearest")
        assert (mean < x - 1.5).any()
        return np.maximum(mean, x - 1.5)

    expected = smoothed(logsumexp(2 * smoothed(maps.numpy()), axis=(2, 3)) / 2)
    np.testing.assert_allclose(features[:, :2], expected, atol=1e-4)


def test_a_judge_looks_at_the_first_networks_best_slices_alone():
    images, judge = slices(7), encoder(1, judged_slices=2)
    first = encoder(0)(images)
    is_best = first.features[:, 0] >= first.features[:, 0].sort().values[-2]
    maps = judge.following(first, images).maps
    torch.testing.assert_close(maps[is_best], judge(images).maps[is_best])
    torch.testing.assert_close(maps[~is_best], first.maps[~is_best])
    assert not torch.allclose(maps[is_best], first.maps[is_best], atol=0.01)


@pytest.mark.parametrize("judged_slices", [None, 3, 50])
def test_a_judge_of_every_slice_gives_its_own_answer(judged_slices):
    images, judge = slices(3), encoder(1, judged_slices=judged_slices)
    torch.testing.assert_close(judge.following(encoder(0)(images), images), judge(images))
