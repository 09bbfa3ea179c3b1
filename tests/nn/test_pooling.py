import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit, logsumexp, softmax

from bagwise.nn import pooling

FEATURES = 4


def arrays(layer):
    return [parameter.detach().numpy() for parameter in layer.parameters()]


def highest(x, k):
    return np.sort(x, axis=0)[::-1][:k]


def lowest(x, m):
    return np.sort(x, axis=0)[:m]


def noisy_and(layer, p):
    a, b = 7.0, expit(arrays(layer)[0])
    return (expit(a * (p.mean(0) - b)) - expit(-a * b)) / (expit(a * (1 - b)) - expit(-a * b))


def wildcat(layer, x):
    classes = np.column_stack([x[:, :2].mean(1), x[:, 2:].mean(1)])
    return highest(classes, 2).mean(0) + 0.6 * lowest(classes, 3).mean(0)


def attention(layer, x):
    v, bias, w = arrays(layer)
    return softmax(np.tanh(x @ v.T + bias) @ w[0]) @ x


def gated_attention(layer, x):
    both, bias, w = arrays(layer)
    value, gate = np.split(x @ both.T + bias, 2, axis=1)
    return softmax((np.tanh(value) * expit(gate)) @ w[0]) @ x


def additive(layer, x):
    scorer, offset, predictor, bias = arrays(layer)
    weights = softmax(x @ scorer.T + offset, axis=0)
    return ((weights * x) @ predictor.T + bias).sum(0)


LAYERS = {
    "max": (pooling.MaxPooling(), lambda _, x: x.max(0)),
    "sum": (pooling.SumPooling(), lambda _, x: x.sum(0)),
    "mean": (pooling.MeanPooling(), lambda _, x: x.mean(0)),
    "top-k": (pooling.TopKPooling(3), lambda _, x: highest(x, 3).mean(0)),
    "top-k past any bag": (pooling.TopKPooling(500), lambda _, x: x.mean(0)),
    "lse": (pooling.LSEPooling(2.5), lambda _, x: (logsumexp(2.5 * x, 0) - np.log(len(x))) / 2.5),
    "noisy-and": (pooling.NoisyAndPooling(FEATURES, 7.0), noisy_and),
    "noisy-and on logits": (
        pooling.OnLogits(pooling.NoisyAndPooling(FEATURES, 7.0)),
        lambda layer, x: logit(1e-6 + (1 - 2e-6) * noisy_and(layer, expit(x))),
    ),
    "weldon": (
        pooling.WeldonPooling(2, 3),
        lambda _, x: highest(x, 2).sum(0) + lowest(x, 3).sum(0),
    ),
    "wildcat": (pooling.WildcatPooling(2, 3, 0.6, maps=2), wildcat),
    "attention": (pooling.AttentionPooling(FEATURES, 5), attention),
    "gated attention": (pooling.GatedAttentionPooling(FEATURES, 5), gated_attention),
    "additive": (
        pooling.AdditivePooling(torch.nn.Linear(FEATURES, 1), torch.nn.Linear(FEATURES, 2)),
        additive,
    ),
}


def layer_and_formula(name, rng):
    layer, formula = LAYERS[name]
    for parameter in layer.double().parameters():
        parameter.data = torch.from_numpy(rng.normal(size=parameter.shape))
    layer.zero_grad()
    return layer, lambda x: formula(layer, x)


def assert_equal(pooled, expected):
    np.testing.assert_allclose(pooled.detach(), expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("name", LAYERS)
@given(
    sizes=st.lists(st.integers(1, 6), min_size=1, max_size=3),
    filler=st.sampled_from([np.nan, np.inf, -1e30]),
    seed=st.integers(0, 99),
)
def test_follows_its_formula_and_ignores_masked_places(name, sizes, filler, seed):
    rng = np.random.default_rng(seed)
    layer, formula = layer_and_formula(name, rng)
    mask = rng.permuted(np.arange(6) < np.array(sizes)[:, None], axis=1)
    values = np.where(mask[..., None], rng.normal(size=(*mask.shape, FEATURES)), filler)
    x = torch.tensor(values, requires_grad=True)
    pooled = layer(x, torch.from_numpy(mask))
    assert_equal(pooled, [formula(bag[real]) for bag, real in zip(values, mask, strict=True)])
    pooled.sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in (x, *layer.parameters()))
    assert not x.grad[~mask].any()


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("size", [1, 2, 9])
def test_needs_no_mask(name, size):
    rng = np.random.default_rng(size)
    layer, formula = layer_and_formula(name, rng)
    bags = rng.normal(size=(3, size, FEATURES))
    assert_equal(layer(torch.from_numpy(bags)), [formula(bag) for bag in bags])


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("pixels", [(3, 5), (2, 3, 2)])
def test_pools_over_pixels_and_over_slices_and_pixels_at_once(name, pixels):
    rng = np.random.default_rng(0)
    layer, formula = layer_and_formula(name, rng)
    over_pixels, maps = pooling.OverPixels(layer), rng.normal(size=(2, 3, FEATURES, *pixels))

    def rows(slices):
        return np.moveaxis(slices, 1, -1).reshape(-1, FEATURES)

    assert_equal(over_pixels(torch.tensor(maps[0])), [formula(rows(m[None])) for m in maps[0]])
    maps[1, 1:] = np.nan
    mask = torch.tensor([[True, True, True], [True, False, False]])
    expected = [formula(rows(maps[0])), formula(rows(maps[1, :1]))]
    assert_equal(over_pixels(torch.tensor(maps), mask), expected)


def test_lse_runs_from_the_mean_to_the_maximum_without_overflow():
    x = torch.tensor([[[-3.0], [1.0], [500.0]]], dtype=torch.float64)
    assert pooling.LSEPooling(1e-8)(x).item() == pytest.approx(166, abs=0.01)
    assert pooling.LSEPooling(1e4)(x).item() == pytest.approx(500, abs=0.01)
