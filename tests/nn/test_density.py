import numpy as np
import torch

from bagwise.nn.encoders.density import DensityCNN


def test_the_convolutions_see_the_fourth_power_of_each_block_s_shares():
    network = DensityCNN(1)
    network.layers = torch.nn.Identity()
    patch = torch.zeros(1, 1, 2, 2, 4, dtype=torch.uint8)
    patch[..., 1:] = 255
    shares = network(patch)[0, :, 0, 0].numpy()
    np.testing.assert_allclose(shares[[0, -1]], [[0.5**4, 0], [0.5**4, 1]])
    assert shares[1:-1].max() < 0.01
