"""The baselines' layers against torchmil's with the same weights, and against their equations."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    scaled_dot_product_attention,
)
from torchmil import models as torchmil
from torchmil.nn import NystromAttention

from bagwise import make_model
from bagwise.nn import layers
from bagwise.nn.dropout import Dropout
from bagwise.nn.encoders import Encoded, Encoder
from bagwise.nn.layout import BagLayout
from bagwise.nn.network import Network
from bagwise.nn.self_attention import SelfAttention, TransformerBlock, nystrom_attention

WIDTH, UNITS, SIZES = 16, 6, [9, 20, 5, 12]
LABELS = torch.tensor([1.0, 0, 0, 1]).double()
VARIANTS = [
    ("abmil", {}),
    ("transformer", {}),
    ("transformer", {"ordered": True, "depth": 2, "heads": 3}),
    ("transmil", {}),
    ("clam", {}),
    ("clam", {"branches": "multiple", "subtyping": True}),
    ("dsmil", {}),
    ("dtfd", {}),
    ("dtfd", {"distill": "max"}),
    ("dtfd", {"distill": "maxmin"}),
]


class Unchanged(Encoder):
    def forward(self, x):
        return Encoded(x)


@pytest.fixture(autouse=True)
def _seeded_doubles():
    torch.set_default_dtype(torch.float64)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield
    torch.set_default_dtype(torch.float32)


def network_of(name, outputs=1, **given):
    return Network(Unchanged(), make_model(name, **given)._stages(WIDTH, outputs)).eval()


def bags_of(sizes):
    return [torch.randn(size, WIDTH) for size in sizes]


def run(network, bags):
    return network(torch.cat(bags), [len(bag) for bag in bags])


def share(ours, theirs):
    """Give our layer the weights of theirs, which may wrap it."""
    ours.load_state_dict(getattr(theirs, "module", theirs).state_dict())


def share_attention(ours, theirs):
    parts = [theirs.fc1.module, *([theirs.fc_gated.module] if theirs.gated else [])]
    weights = {name: torch.cat([getattr(p, name) for p in parts]) for name in ("weight", "bias")}
    ours.scorer[0].load_state_dict(weights)
    share(ours.scorer[2], theirs.fc2)


def share_self_attention(ours, theirs):
    """At equal widths, theirs has no output layer."""
    share(ours.qkv, theirs.qkv_nn)
    ours.out.load_state_dict({"weight": torch.eye(WIDTH), "bias": torch.zeros(WIDTH)})


def assert_same_logits(network, predict, sizes=SIZES):
    """Ours takes the bags together, and theirs one at a time."""
    bags = bags_of(sizes)
    expected = torch.cat([predict(bag[None]) for bag in bags])
    torch.testing.assert_close(run(network, bags).logits.flatten(), expected)


@pytest.mark.parametrize("gated", [False, True])
def test_abmil_is_torchmils(gated):
    theirs = torchmil.ABMIL((WIDTH,), att_dim=UNITS, gated=gated)
    ours = network_of("abmil", attention_units=UNITS, gated=gated)
    share_attention(ours.pooling, theirs.pool)
    share(ours.head, theirs.classifier)
    assert_same_logits(ours, theirs)
    assert_same_logits(ours.train(), theirs)


def test_the_transformer_is_torchmils():
    theirs = torchmil.TransformerABMIL(
        (WIDTH,), UNITS, transf_att_dim=WIDTH, transf_n_heads=4, transf_add_self=False
    )
    ours = network_of("transformer", attention_units=UNITS, gated=False)
    (block,), (layer,) = ours.pooling.blocks, theirs.transformer_encoder.layers
    share_self_attention(block.attention, layer.att_module)
    share(block.mlp[1], layer.mlp_module[0])
    share(block.mlp[3], layer.mlp_module[3])
    share_attention(ours.pooling.pooling, theirs.pool)
    share(ours.head, theirs.last_layer)
    assert_same_logits(ours, theirs)


@pytest.mark.parametrize("size", [1, 7, 16])
def test_transmil_is_torchmils_where_its_approximation_is_exact(size):
    """That is with a landmark for each token, and a pseudo-inverse that has converged."""
    tokens = 1 + int(np.ceil(np.sqrt(size))) ** 2
    theirs = torchmil.TransMIL((WIDTH,), WIDTH, n_heads=2, n_landmarks=tokens, pinv_iterations=30)
    ours = network_of("transmil", heads=2)
    pooling = ours.pooling
    pooling.token.data = theirs.cls_token.data[0]
    for attention, layer in zip((pooling.first, pooling.second), theirs.layers, strict=True):
        share_self_attention(attention, layer.att_module)
    for pair in zip(pooling.position.convolutions, theirs.pos_layer.children(), strict=True):
        share(*pair)
    share(ours.head, theirs.classifier)
    (bag,) = bags_of([size])
    logit, attention = theirs(bag[None], return_att=True)
    output = run(ours, [bag])
    torch.testing.assert_close(output.logits.flatten(), logit, atol=1e-5, rtol=0)
    if size == 16:
        weights = output.attention_logits.softmax(-1).mean(0)
        torch.testing.assert_close(weights, attention / attention.sum(), atol=2e-3, rtol=0)


def test_a_large_bag_gets_torchmils_nystrom_attention():
    theirs = NystromAttention(WIDTH, att_dim=WIDTH, n_heads=4, n_landmarks=8)
    ours, (bag,) = SelfAttention(WIDTH, 4, landmarks=8), bags_of([640])
    share_self_attention(ours, theirs)
    torch.testing.assert_close(ours(bag, BagLayout(1, 640, bag.device)), theirs(bag[None])[0])


def test_nystrom_attention_is_near_the_exact_one_for_runs_of_like_instances():
    kinds = 2 * torch.randn(3, 1, 2, 8, 8)
    q, k, v = kinds[..., torch.arange(803) * 8 // 803, :] + 0.01 * torch.randn(3, 1, 2, 803, 8)
    exact = scaled_dot_product_attention(q, k, v)
    assert (nystrom_attention(q, k, v, 8) - exact).norm() < 0.1 * exact.norm()


def test_clam_and_its_instance_loss_are_torchmils():
    theirs = torchmil.CLAM_SB((WIDTH,), att_dim=UNITS, k_sample=2, gated=True)
    ours = network_of("clam", attention_units=UNITS, k=2, bag_weight=0.5, subtyping=True)
    # Its SmoothTop1SVM mixes up the instances' labels by broadcasting, so this is the definition.
    del theirs.inst_loss_fn
    theirs.inst_loss_fn = lambda x, y: cross_entropy(x + (torch.arange(2) != y), y.long().flatten())
    share_attention(ours.pooling.attention, theirs.pool)
    share(ours.head, theirs.classifier)
    # Two scores per class come to one margin.
    layers = [classifier.module for classifier in theirs.inst_classifiers]
    ours.pooling.margins.weight.data = torch.cat([layer.weight.diff(dim=0) for layer in layers])
    ours.pooling.margins.bias.data = torch.cat([layer.bias.diff() for layer in layers])
    assert_same_logits(ours, theirs)
    bags = bags_of(SIZES)
    pairs = zip(LABELS[:, None], bags, strict=True)
    summed = sum(theirs.compute_loss(y, bag[None])[1]["InstLoss"] for y, bag in pairs)
    loss = run(ours, bags).pooling_loss(LABELS[:, None])
    assert loss.item() == pytest.approx(summed.item() / (2 * len(bags)), rel=1e-5)


def test_clams_branches_each_pool_and_score_their_own_class():
    network, (bag,) = network_of("clam", branches="multiple"), bags_of([7])
    weights, head = network.pooling.attention.scorer(bag).softmax(0), network.head.scores
    absent, present = (head(weights[:, c] @ bag)[c] for c in range(2))
    output = run(network, [bag])
    torch.testing.assert_close(output.logits.squeeze(), present - absent)
    torch.testing.assert_close(output.attention_logits.softmax(-1).flatten(), weights[:, 1])


def test_dsmil_and_its_loss_are_torchmils():
    theirs, ours = torchmil.DSMIL((WIDTH,), UNITS), network_of("dsmil", attention_units=UNITS)
    share(ours.pooling.scores, theirs.inst_classifier)
    share(ours.pooling.query, theirs.q_nn)
    share(ours.head.scores, theirs.bag_classifier)
    assert_same_logits(ours, theirs.predict)
    bags, y = bags_of([9, 9]), LABELS[:2]
    expected = theirs.compute_loss(y, torch.stack(bags))[1]["BCEWithLogitsLoss_max"]
    assert run(ours, bags).pooling_loss(y[:, None]).item() == pytest.approx(expected.item())


@pytest.mark.parametrize("size", [3, 15])
def test_dtfd_and_its_loss_are_torchmils_on_the_same_pseudo_bags(size, monkeypatch):
    theirs = torchmil.DTFDMIL((WIDTH,), UNITS, n_groups=5, distill_mode="afs")
    ours = network_of("dtfd", attention_units=UNITS, gated=False)
    share_attention(ours.pooling.first, theirs.attention_pool)
    share_attention(ours.pooling.second, theirs.u_attention_pool)
    share(ours.pooling.scores, theirs.classifier)
    share(ours.head, theirs.u_classifier)
    (bag,) = bags_of([size])
    output = run(ours, [bag])
    order = output.attention_logits.flatten().argsort(descending=True)
    dealt = torch.cat([bag[order[first::5]] for first in range(5)])
    monkeypatch.setattr(np.random, "shuffle", lambda _: None)
    logit, losses = theirs.compute_loss(LABELS[:1], dealt[None])
    torch.testing.assert_close(output.logits.flatten(), logit)
    expected = losses["BCEWithLogitsLoss_t2"].item()
    assert output.pooling_loss(LABELS[:1, None]).item() == pytest.approx(expected)


def test_dtfd_distils_the_instances_with_the_extreme_shares_of_the_logit():
    network, (bag,) = network_of("dtfd", pseudo_bags=1, distill="maxmin"), bags_of([11])
    pooling = network.pooling
    shares = (pooling.first.scorer(bag).softmax(0) * (bag @ pooling.scores.weight.T)).flatten()
    expected = network.head(pooling.second(bag[torch.stack([shares.argmax(), shares.argmin()])]))
    output = run(network, [bag])
    torch.testing.assert_close(output.logits.flatten(), expected)
    loss = binary_cross_entropy_with_logits(pooling.scores(pooling.first(bag)), LABELS[:1])
    torch.testing.assert_close(output.pooling_loss(LABELS[:1, None]), loss)


@pytest.mark.parametrize(("name", "given_settings"), VARIANTS)
@settings(max_examples=4)
@given(st.lists(st.sampled_from([1, 2, 5, 17, 90, 530]), min_size=2, max_size=4))
def test_a_bag_has_the_same_output_and_loss_in_any_batch(name, given_settings, sizes):
    network, bags = network_of(name, outputs=3, **given_settings), bags_of(sizes)
    targets = torch.tensor([[1, 0, 1], [0, torch.nan, 0], [torch.nan] * 3, [1, 1, 0]])[: len(bags)]
    together, apart = run(network, bags), [run(network, [bag]) for bag in bags]
    torch.testing.assert_close(together.logits, torch.cat([one.logits for one in apart], dim=1))
    for number, (one, size) in enumerate(zip(apart, sizes, strict=True)):
        weights = together.attention_logits[:, number].softmax(-1)
        torch.testing.assert_close(weights[:, :size], one.attention_logits[:, 0].softmax(-1))
    loss = together.cross_entropy(targets).mean()
    if together.pooling_loss:
        each = [one.pooling_loss(y[None]) for one, y in zip(apart, targets, strict=True)]
        torch.testing.assert_close(together.pooling_loss(targets), torch.stack(each).mean())
        loss = loss + together.pooling_loss(targets)
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize(("name", "given_settings"), VARIANTS)
def test_what_masked_places_hold_is_ignored(name, given_settings):
    pooling, x = network_of(name, **given_settings).pooling, torch.randn(2, 6, WIDTH)
    mask = torch.tensor([[1, 0, 1, 1, 0, 0], [1, 1, 1, 1, 1, 1]]).bool()
    expected = torch.cat([pooling(bag[real][None]) for bag, real in zip(x, mask, strict=True)])
    torch.testing.assert_close(pooling(x.masked_fill(~mask[..., None], torch.nan), mask), expected)


@pytest.mark.parametrize(("name", "given_settings"), VARIANTS)
def test_only_transmil_and_an_ordered_transformer_see_the_order(name, given_settings):
    network, (bag,) = network_of(name, **given_settings), bags_of([13])
    forwards, backwards = run(network, [bag, bag.flip(0)]).logits.flatten().tolist()
    sees_order = name == "transmil" or "ordered" in given_settings
    assert (abs(forwards - backwards) > 1e-9) == sees_order


def test_the_linear_layer_trains_as_pytorchs_does_to_the_precision_of_bfloat16(monkeypatch):
    monkeypatch.setattr(layers, "_HAS_BFLOAT16", True)
    ours, theirs = layers.Linear(96, 80).float(), nn.Linear(96, 80).float()
    share(ours, theirs)
    x = torch.randn(3, 111, 96).float().requires_grad_()

    def results(layer):
        y = layer(x)
        return y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])

    for mixed, exact in zip(results(ours), results(theirs), strict=True):
        assert 0 < (mixed - exact).norm() < 0.01 * exact.norm()
    assert torch.equal(ours.eval()(x), theirs(x))


def assert_near_in_bfloat16(monkeypatch, module, compute, x, share_of_norm):
    def results(is_native):
        monkeypatch.setattr(layers, "_HAS_BFLOAT16", is_native)
        torch.manual_seed(1)
        y = compute(x)
        slopes = torch.randn_like(y)
        return y, *torch.autograd.grad((y * slopes).sum(), [x, *module.parameters()])

    for mixed, exact in zip(results(True), results(False), strict=True):
        assert (mixed - exact).norm() < share_of_norm * exact.norm()
    assert not torch.equal(results(True)[0], results(False)[0])


@pytest.mark.parametrize("rows", [320, 333, 2304, 2411])
def test_the_hidden_layer_with_its_relu_and_dropout_trains_as_the_three_do(rows, monkeypatch):
    layer, dropout = layers.Linear(96, 80).float(), Dropout(0.3)
    x = torch.randn(rows, 96).float().requires_grad_()
    # Rounding tips a few values across ReLU's corner.
    assert_near_in_bfloat16(monkeypatch, layer, lambda x: layer.rectified(x, dropout), x, 0.07)


@pytest.mark.parametrize("sizes", [[40, 61, 9] * 4, [601]])
def test_a_transformer_block_trains_in_bfloat16_as_in_float32(sizes, monkeypatch):
    block = TransformerBlock(64, SelfAttention(64, 4, landmarks=8)).float()
    x = torch.randn(sum(sizes), 64).float().requires_grad_()
    layout = BagLayout.of_sizes(sizes, x.device)
    assert_near_in_bfloat16(monkeypatch, block, lambda x: block(x, layout) - x, x, 0.03)
    monkeypatch.setattr(layers, "_HAS_BFLOAT16", False)
    torch.testing.assert_close(block(x, layout), block.eval()(x, layout))


def test_tanh_has_its_own_gradient():
    assert torch.autograd.gradcheck(layers.Tanh(), torch.randn(9, requires_grad=True))


def test_the_mean_cross_entropy_leaves_out_unknown_targets():
    output = run(network_of("abmil", outputs=2), bags_of([3, 4, 5]))
    targets = torch.tensor([[1, 0], [torch.nan, 1], [torch.nan] * 2])
    torch.testing.assert_close(
        output.mean_cross_entropy(targets), output.cross_entropy(targets).mean()
    )
