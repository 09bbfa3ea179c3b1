"""Sparse variational Gaussian processes as layers. No other module imports GPyTorch."""

import threading
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

with warnings.catch_warnings():
    # Its dependencies use torch.jit.script, which newer PyTorch warns about on import.
    warnings.simplefilter("ignore")
    import gpytorch

# GPyTorch memoises intermediate results on the module, so two threads must not share a call.
_ONE_AT_A_TIME = threading.RLock()
# GPyTorch holds outputs × inducing points numbers per row, several times over.
_ROWS_AT_ONCE = 2048


class Gaussian(NamedTuple):
    mean: Tensor
    variance: Tensor


class _ScaleKernel(gpytorch.kernels.ScaleKernel):
    """Has the batch shape of its base kernel.

    GPyTorch would broadcast the two, for which PyTorch imports SymPy: a sixth of a cold start.
    """

    batch_shape = gpytorch.kernels.ScaleKernel.batch_shape.getter(lambda self: self._batch_shape)


class _Process(gpytorch.models.ApproximateGP):
    def __init__(self, inputs: int, outputs: int, points: int, shared: bool) -> None:
        batch = torch.Size([] if shared else [outputs])
        posterior = gpytorch.variational.CholeskyVariationalDistribution(
            points, batch_shape=torch.Size([outputs])
        )
        strategy = gpytorch.variational.VariationalStrategy(
            self, torch.randn(*batch, points, inputs), posterior, jitter_val=SparseGP.JITTER
        )
        super().__init__(strategy)
        # Left unset, the first call would overwrite the posterior, also one that was loaded.
        strategy.variational_params_initialized.fill_(1)
        rbf = gpytorch.kernels.RBFKernel(ard_num_dims=None if shared else inputs, batch_shape=batch)
        self.kernel = _ScaleKernel(rbf, batch_shape=batch)
        self.kernel.outputscale, rbf.lengthscale = 0.5, 1.5

    def forward(self, x: Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(x.shape[:-1]), self.kernel(x))

    def train(self, mode: bool = True) -> "_Process":
        # In evaluation mode GPyTorch keeps a Cholesky factor that outlives a change of weights.
        return super().train(True)


class _FixedPosterior(nn.Module):
    """A trained `_Process` with L⁻¹ worked out beforehand.

    It predicts in a twentieth of the time, and ONNX has no Cholesky factor.
    """

    def __init__(self, process: _Process) -> None:
        super().__init__()
        strategy, kernel = process.variational_strategy, process.kernel
        points, posterior = strategy.inducing_points, strategy._variational_distribution
        # All scaling and transposing is done here: ONNX Runtime may fuse either with a product
        # into an operator that has no float64.
        self.scale = kernel.outputscale[..., None]
        self.precision = kernel.base_kernel.lengthscale.expand_as(points).mT ** -2
        self.points = points.mT * self.precision
        self.norms = (points.mT * self.points).sum(-2, keepdim=True)
        identity = torch.eye(points.shape[-2]).to(points)
        prior = self.scale[..., None] * self._correlations(points) + SparseGP.JITTER * identity
        inverse = torch.linalg.solve_triangular(torch.linalg.cholesky(prior), identity, upper=False)
        self.whitening = self.scale[..., None] * inverse.mT
        self.mean = posterior.variational_mean[..., None, :]
        root = posterior.chol_variational_covar.tril()
        self.excess = root @ root.mT - identity

    def _correlations(self, rows: Tensor) -> Tensor:
        half_norms = ((rows * rows) @ self.precision + self.norms) / 2
        return (rows @ self.points - half_norms).exp()

    def forward(self, rows: Tensor) -> Gaussian:
        a = self._correlations(rows) @ self.whitening
        variance = self.scale + SparseGP.JITTER + (a @ self.excess * a).sum(-1)
        return Gaussian((a * self.mean).sum(-1), variance)


class SparseGP(nn.Module):
    """A whitened sparse variational GP with an RBF kernel (Hensman et al. 2015), in float64.

    With LL' = K_ZZ, a = L⁻¹k(Z, h) and q(u_d) = N(m_d, R_d R_d'), output d has the mean
    μ_d(h) + a'm_d and the variance s² − |a|² + |R_d'a|².

    Args:
        mean: The mean function μ.
        shared: Whether all outputs share one Z and one kernel; else each has its own, with a
            length scale for every input.
    """

    JITTER = 1e-6

    def __init__(
        self,
        inputs: int,
        outputs: int,
        inducing_points: int,
        *,
        mean: Literal["identity", "linear", "constant"] | nn.Module = "identity",
        shared: bool = True,
    ) -> None:
        super().__init__()
        self.process = _Process(inputs, outputs, inducing_points, shared).double()
        self._fixed: tuple[object, _FixedPosterior] | None = None
        self.mean: nn.Module = nn.Identity() if isinstance(mean, str) else mean
        if mean in ("linear", "constant"):
            self.mean = nn.Linear(inputs, outputs) if mean == "linear" else _Constant(outputs)

    def forward(self, x: Tensor) -> Gaussian:
        """The marginals at `(..., inputs)`, as two `(..., outputs)` tensors of `x`'s type."""
        rows = x.reshape(-1, x.shape[-1]).double()
        runs = [rows] if torch.jit.is_tracing() else rows.split(_ROWS_AT_ONCE)
        parts = zip(*map(self._marginals, runs), strict=True)
        mean, variance = (torch.cat(part).reshape(*x.shape[:-1], -1).to(x) for part in parts)
        return Gaussian(self.mean(x) + mean, variance)

    def _marginals(self, rows: Tensor) -> Gaussian:
        is_frozen = not any(weight.requires_grad for weight in self.process.parameters())
        if is_frozen:
            f = self._posterior()(rows)
            return Gaussian(f.mean.mT, f.variance.mT)
        with _ONE_AT_A_TIME:
            f = self.process(rows)
            return Gaussian(f.mean.mT, f.variance.mT)

    def _posterior(self) -> _FixedPosterior:
        """It is worked out again whenever a weight has been changed or moved."""
        if isinstance(self.process, _FixedPosterior):
            return self.process
        weights = torch.cat([weight.flatten() for weight in self.process.parameters()]).cpu()
        key = weights.numpy().tobytes(), next(self.process.parameters()).device
        if self._fixed is None or self._fixed[0] != key:
            self._fixed = key, _FixedPosterior(self.process)
        return self._fixed[1]

    @torch.no_grad()
    def fix_posterior(self) -> None:
        """Leave only plain tensor operations, for export. The layer can then no longer train."""
        self.process = _FixedPosterior(self.process)

    def kl(self) -> Tensor:
        """KL(q(u) ‖ p(u)), summed over the outputs."""
        strategy = self.process.variational_strategy
        with _ONE_AT_A_TIME:
            # This drops the posterior that GPyTorch remembers from the last forward pass.
            strategy.train()
            return strategy.kl_divergence().sum().float()

    @torch.no_grad()
    def start_from(self, x: Tensor) -> None:
        """Put Z at k-means centres of real inputs, and the length scale at their median distance.

        Random points at a fixed length scale lie too far from the data to give any gradient.
        """
        from sklearn.cluster import KMeans

        inducing = self.process.variational_strategy.inducing_points
        count = inducing.shape[-2]
        points = np.unique(x.reshape(-1, x.shape[-1]).double().cpu().numpy(), axis=0)
        rng = np.random.default_rng(0)
        points = rng.permutation(points)[: max(1000, 2 * count)]
        scale = float(torch.pdist(torch.from_numpy(points)).median()) if len(points) > 1 else 1.0
        scale = max(scale, 1e-3)
        if len(points) > count:
            centres = KMeans(count, n_init=1, max_iter=10, random_state=0).fit(points)
            points = centres.cluster_centers_
        else:
            points = np.resize(points, (count, points.shape[1]))
            points += rng.normal(0, 0.2 * scale / np.sqrt(points.shape[1]), points.shape)
        inducing.copy_(torch.from_numpy(points))
        self.process.kernel.base_kernel.lengthscale = scale


class _Constant(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.value = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.value


class Draws(nn.Module):
    """Samples a `Gaussian` of shape `(1 or draws, bags, instances, width)`.

    Training draws afresh. Evaluation uses fixed, antithetic noise that depends only on an
    instance's place in its bag, so a bag's prediction is repeatable whatever its batch.

    Args:
        stream: Tells apart the layers of one network, whose noise must be independent.
    """

    TRAINING_DRAWS, EVALUATION_DRAWS, _PLACES = 4, 32, 251
    noise: Tensor

    def __init__(self, width: int, stream: int = 0) -> None:
        super().__init__()
        # RandomState is the generator whose numbers NumPy promises never to change.
        half = np.random.RandomState(stream).randn(
            self.EVALUATION_DRAWS // 2, 1, self._PLACES, width
        )
        noise = torch.from_numpy(np.concatenate([half, -half])).float()
        self.register_buffer("noise", noise / noise.std(0, correction=0), persistent=False)

    def forward(self, f: Gaussian) -> Tensor:
        if self.training:
            noise = torch.randn(self.TRAINING_DRAWS, *f.mean.shape[1:], device=f.mean.device)
        else:
            noise = self.noise[:, :, torch.arange(f.mean.shape[-2]) % self._PLACES]
        return f.mean + f.variance.sqrt() * noise


class DeepGP(nn.Module):
    """Sparse GPs stacked on one another, with sampling in between (Salimbeni and Deisenroth 2017).

    The hidden layers have linear means, and the last, scalar layer has a constant mean.
    Every output of every layer has its own inducing points and length scales.
    """

    def __init__(self, features: int, hidden: Sequence[int], inducing_points: int) -> None:
        super().__init__()
        self.noise_width = sum(hidden)
        widths = [features, *hidden]
        self.layers = [
            *(SparseGP(*s, inducing_points, mean="linear", shared=False) for s in pairwise(widths)),
            SparseGP(widths[-1], 1, inducing_points, mean="constant", shared=False),
        ]
        self.registered = nn.ModuleList(self.layers)

    def forward(self, x: Tensor, noise: Tensor) -> Gaussian:
        """The `(draws, instances)` output for each draw of the hidden layers.

        Args:
            noise: Standard normal, `(draws, instances or 1, noise_width)`.
        """
        for layer in self.layers[:-1]:
            f = layer(x)
            width = f.mean.shape[-1]
            x, noise = f.mean + f.variance.sqrt() * noise[..., :width], noise[..., width:]
        return Gaussian(*(moment.squeeze(-1) for moment in self.layers[-1](x)))

    def kl(self) -> Tensor:
        return torch.stack([layer.kl() for layer in self.layers]).sum()

    @torch.no_grad()
    def start_from(self, x: Tensor) -> None:
        """Start each hidden mean as a projection on the main axes, and each Z on real inputs."""
        for layer in self.layers:
            layer.start_from(x)
            if isinstance(layer.mean, nn.Linear):
                axes = torch.linalg.svd(x - x.mean(0), full_matrices=False).Vh
                count = min(len(axes), layer.mean.out_features)
                layer.mean.weight[:count] = axes[:count]
                x = layer.mean(x)
