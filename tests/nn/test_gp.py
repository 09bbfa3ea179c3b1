import numpy as np
import pytest
import torch
from scipy import integrate, stats
from scipy.spatial.distance import cdist, pdist
from scipy.special import expit, log_expit
from torch import nn

from bagwise.nn.encoders import FeatureEncoder, ImageEncoder
from bagwise.nn.encoders.paper_cnn import PaperCNN
from bagwise.nn.gp import Draws, Gaussian, SparseGP
from bagwise.nn.network import Network, Stages
from bagwise.nn.pooling import MeanPooling

POINTS = 6


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def away_from_its_prior(gp):
    for parameter in gp.process.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return gp


def posterior_of(gp):
    q = gp.process.variational_strategy._variational_distribution
    return q.variational_mean.detach().numpy(), np.tril(q.chol_variational_covar.detach().numpy())


@pytest.mark.parametrize("shared", [True, False])
def test_mean_and_variance_equal_the_closed_form(shared):
    gp = away_from_its_prior(SparseGP(3, 3, POINTS, shared=shared)).eval()
    x = torch.randn(2, 5, 3, dtype=torch.float64)
    found, kernel = gp(x), gp.process.kernel
    h = x.reshape(-1, 3).numpy()
    for output, (m, r) in enumerate(zip(*posterior_of(gp), strict=True)):
        z, s2, length = (
            (value if shared else value[output]).detach().numpy()
            for value in (
                gp.process.variational_strategy.inducing_points,
                kernel.outputscale,
                kernel.base_kernel.lengthscale,
            )
        )
        k_zz, k_zh = (s2 * np.exp(-(cdist(z / length, v / length) ** 2) / 2) for v in (z, h))
        a = np.linalg.solve(np.linalg.cholesky(k_zz + gp.JITTER * np.eye(POINTS)), k_zh)
        mean, variance = (value[..., output].detach().flatten() for value in found)
        np.testing.assert_allclose(mean, h[:, output] + a.T @ m, atol=1e-8)
        expected = s2 - (a**2).sum(0) + ((r.T @ a) ** 2).sum(0)
        np.testing.assert_allclose(variance, expected, atol=2 * gp.JITTER)


def test_kl_equals_the_closed_form_and_follows_the_weights():
    gp = SparseGP(3, 3, POINTS).eval()
    gp(torch.randn(4, 3))
    assert gp.kl().item() == pytest.approx(0, abs=1e-9)
    m, r = posterior_of(away_from_its_prior(gp))
    log_determinants = np.log(np.diagonal(r, axis1=1, axis2=2) ** 2).sum()
    expected = ((r**2).sum() + (m**2).sum() - 3 * POINTS - log_determinants) / 2
    assert gp.kl().item() == pytest.approx(expected, rel=1e-6)


def test_a_used_gp_answers_with_newly_loaded_weights():
    used, other = (away_from_its_prior(SparseGP(2, 2, POINTS)).eval() for _ in range(2))
    x = torch.randn(5, 2)
    used(x)
    used.load_state_dict(other.state_dict())
    torch.testing.assert_close(used(x), other(x))


@pytest.mark.parametrize("shared", [True, False])
def test_a_frozen_gp_answers_as_one_that_trains_also_after_new_weights(shared):
    frozen = SparseGP(2, 2, POINTS, shared=shared).requires_grad_(False)
    x = torch.randn(5, 2, dtype=torch.float64)
    for _ in range(2):
        trained = away_from_its_prior(SparseGP(2, 2, POINTS, shared=shared))
        frozen.load_state_dict(trained.state_dict())
        torch.testing.assert_close(frozen(x), trained(x))


def test_starts_on_the_data_and_survives_duplicates():
    gp, x = SparseGP(2, 2, POINTS), 100 + 7 * torch.randn(50, 2)
    gp.start_from(x)
    length = gp.process.kernel.base_kernel.lengthscale.item()
    assert length == pytest.approx(np.median(pdist(x)), rel=1e-4)
    assert cdist(gp.process.variational_strategy.inducing_points.detach(), x).min(1).max() < length
    gp.start_from(torch.ones(50, 2))
    assert away_from_its_prior(gp)(torch.ones(50, 2)).variance.isfinite().all()


def test_the_cnn_gets_gradient_through_the_kernel_alone():
    cnn, gp = PaperCNN(1, 32, dropout=0), SparseGP(4, 4, POINTS, mean="constant")
    stages = Stages(MeanPooling(), per_bag=[nn.Linear(cnn.width, 4), gp], head=nn.Linear(4, 1))
    network = Network(ImageEncoder(cnn, nn.Flatten(), cnn.width), stages).train()
    images = torch.randint(0, 256, (16, 1, 32, 32), dtype=torch.uint8)
    network.encoder.start_from(images)
    network.start_gps(network.encoder(images).features)
    away_from_its_prior(gp)
    network(images, [8, 8]).cross_entropy(torch.tensor([[0.0], [1.0]])).sum().backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad.abs().max() > 1e-5, name


def test_quadrature_equals_the_integral_over_the_gaussian_logit():
    gp, head = away_from_its_prior(SparseGP(3, 3, POINTS)), nn.Linear(3, 2)
    head.weight.data *= 4
    network = Network(FeatureEncoder(3, 0, 0), Stages(MeanPooling(), per_bag=[gp], head=head))
    x = torch.randn(4, 3)
    with torch.no_grad():
        output, f = network.eval()(x, [1] * 4), gp(x)
        means, variances = head(f.mean), f.variance @ (head.weight**2).T
    assert variances.min() > 0.3

    def expectation(function, bag, column):
        normal = stats.norm(means[bag, column].item(), variances[bag, column].item() ** 0.5)
        grid = np.linspace(*normal.interval(1 - 1e-10), 2001)
        return integrate.simpson(function(grid) * normal.pdf(grid), x=grid)

    probabilities = [[expectation(expit, bag, column) for column in (0, 1)] for bag in range(4)]
    np.testing.assert_allclose(output.predictive_logits().sigmoid(), probabilities, atol=1e-3)
    np.testing.assert_allclose(output.logit_variances(), variances, rtol=1e-4)
    losses = [-expectation(log_expit, bag, 0) for bag in range(4)]
    targets = torch.tensor([[1.0, np.nan]] * 4)
    np.testing.assert_allclose(output.cross_entropy(targets), losses, atol=1e-3)


def test_fixed_draws_have_the_gaussians_moments_whatever_the_batch():
    f = Gaussian(torch.randn(1, 3, 300, 2), torch.rand(1, 3, 300, 2) + 0.1)
    draws = Draws(2).eval()
    sample = draws(f)
    torch.testing.assert_close(sample.mean(0), f.mean[0])
    torch.testing.assert_close(sample.var(0, correction=0), f.variance[0])
    assert torch.equal(draws(Gaussian(*(value[:, 1:2, :7] for value in f))), sample[:, 1:2, :7])
    assert not torch.equal(Draws(2, stream=1).eval()(f), sample)
    assert not torch.equal(draws.train()(f), draws(f))


def test_many_rows_give_what_a_few_at_a_time_give():
    gp, x = SparseGP(3, 3, 5), torch.randn(3, 1500, 3)
    with torch.no_grad():
        gp.process.variational_strategy._variational_distribution.variational_mean.normal_()
    for whole, *parts in zip(gp(x), *map(gp, x), strict=True):
        torch.testing.assert_close(whole, torch.stack(parts))
