import pytest
import torch

from bagwise.training.optimizers import Muon


@pytest.mark.parametrize("shape", [(4, 3, 3, 3), (16, 1, 2, 2)])
def test_muon_steps_along_the_orthogonalised_nesterov_momentum(shape):
    """Against the same polynomial, applied to the singular values."""
    generator, rate, decay = torch.Generator().manual_seed(0), 0.1, 0.3
    kernel = torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_()
    optimizer, momentum = Muon([kernel], rate, decay), 0
    for _ in range(3):
        kernel.grad = torch.randn(shape, generator=generator, dtype=torch.float64)
        momentum = 0.9 * momentum + kernel.grad
        left, values, right = torch.linalg.svd((kernel.grad + 0.9 * momentum).flatten(1), False)
        values = values / values.norm()
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        assert 0.65 < values.min() <= values.max() < 1.25
        step = 0.2 * max(kernel.flatten(1).shape) ** 0.5 * (left * values) @ right
        expected = (1 - rate * decay) * kernel.detach() - rate * step.view(shape)
        optimizer.step()
        torch.testing.assert_close(kernel.detach(), expected)


def test_muon_only_decays_a_kernel_without_gradient():
    kernel = torch.ones(2, 2, 1, 1, requires_grad=True)
    kernel.grad = torch.zeros_like(kernel)
    Muon([kernel], 0.1, 0.5).step()
    assert kernel.flatten().tolist() == pytest.approx([0.95] * 4)
