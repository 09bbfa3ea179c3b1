import numpy as np
import pytest
import torch

from bagwise.errors import BagwiseError
from bagwise.nn.encoders.texture import TextureEncoder
from bagwise.synthetic.slides import draw_slide

ENCODER = TextureEncoder((3, 64, 64))


def features(tiles):
    return ENCODER(tiles).features.numpy()


def stained(hematoxylin, eosin):
    density = np.multiply.outer([0.65, 0.70, 0.29], hematoxylin)
    density += np.multiply.outer([0.07, 0.99, 0.11], eosin)
    return torch.from_numpy(256 * np.exp(-density) - 1)[None].round().byte()


def test_stains_are_unmixed():
    flat = np.ones((64, 64))
    hematoxylin, eosin = features(stained(0.8 * flat, 0.3 * flat)).reshape(2, -1)
    assert (hematoxylin[0], eosin[0]) == pytest.approx((0.8, 0.3), abs=0.02)


def test_a_ramp_is_all_slope_and_stripes_hold_lines():
    x = np.tile(np.arange(64.0), (64, 1))
    ramp, stripes = features(stained(x / 40, 0.5 + 0.4 * np.cos(x * np.pi / 2))).reshape(2, -1)
    np.testing.assert_allclose(ramp[2:7], [1, 0, 0, 0, 0], atol=0.02)
    np.testing.assert_allclose(stripes[2:7], [0.5, 0, 0, 0.25, 0.25], atol=0.02)


def test_flips_turns_and_companions_change_nothing():
    image, _ = draw_slide(np.random.default_rng(0), has_tumor=True, size=320)
    tiles = torch.from_numpy(image).unfold(0, 64, 64).unfold(1, 64, 64).flatten(0, 1)
    expected = features(tiles)
    assert expected.shape == (25, ENCODER.width)
    for changed in (tiles.flip(-1), tiles.rot90(1, (2, 3))):
        np.testing.assert_allclose(features(changed), expected, atol=0.01)
    np.testing.assert_allclose(features(tiles[20:21]), expected[20:21], atol=1e-4)


def test_grey_instances_are_refused():
    with pytest.raises(BagwiseError, match="RGB"):
        TextureEncoder((1, 64, 64))
