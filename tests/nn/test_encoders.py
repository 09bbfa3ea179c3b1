"""The tuned encoders against the plain networks that they stand for."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import get_ident

import pytest
import torch
from torch import nn
from torch.nn.functional import max_pool2d

from bagwise.nn.augment import augment
from bagwise.nn.dropout import Dropout
from bagwise.nn.encoders import FeatureEncoder, ImageEncoder, MeanAndMax, SmallCNN
from bagwise.nn.encoders.chunks import on_cores
from bagwise.nn.encoders.evidence import SmoothAlongScan
from bagwise.nn.encoders.image import NORMS
from bagwise.nn.encoders.paper_cnn import PaperCNN, PaperEncoder, _first_conv
from bagwise.nn.precision import has_bfloat16


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def images(*shape):
    return 255 * torch.rand(shape)


def with_trained_norms(module, *, lowest_scale):
    for norm in (part for part in module.modules() if isinstance(part, NORMS)):
        norm.weight.data.uniform_(lowest_scale, 2)
        norm.bias.data.normal_(0, 0.3)
        norm.running_mean.normal_(0, 0.1)
        norm.running_var.uniform_(0.2, 1)
    return module.eval()


def output_and_gradients(function, x, module):
    output = function(x)
    mix = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return [output.detach(), *torch.autograd.grad((output * mix).sum(), list(module.parameters()))]


def assert_all_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert theirs.any()
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4 * theirs.abs().max().item())


@pytest.mark.parametrize("lowest_scale", [0.5, -2])
@pytest.mark.parametrize(
    ("side", "lit"),
    [
        (16, (0, 16, 0, 16)),
        (37, (0, 37, 0, 37)),
        (191, (0, 191, 0, 191)),
        (191, (40, 88, 43, 121)),
        (190, (3, 50, 150, 190)),
        (128, (61, 85, 8, 32)),
    ],
)
def test_the_papers_cnn_equals_the_plain_one(side, lit, lowest_scale):
    cnn = with_trained_norms(PaperCNN(3, side), lowest_scale=lowest_scale)
    top, bottom, left, right = lit
    x = torch.zeros(2, 3, side, side)
    x[..., top:bottom, left:right] = images(2, 3, bottom - top, right - left)

    def plain(x):
        x = x / 255
        for block in (block for block in cnn.blocks if not isinstance(block, Dropout)):
            x = block.norm(block.conv(x).relu())
            x = max_pool2d(x, 2) if x.shape[-1] > 1 else x
        return x

    expected = output_and_gradients(plain, x, cnn)
    assert expected[0][0].numel() == cnn.width
    assert_all_close(output_and_gradients(cnn, x, cnn), expected)
    with torch.no_grad():
        assert_all_close([cnn(x)], expected[:1])


@pytest.mark.parametrize("sides", [(21, 16), (9, 8, 11)])
def test_folded_batch_norm_equals_the_plain_one(sides):
    cnn = SmallCNN(2, [(4, 2, 1), (6, 1, 2), (5, 2, 1)], len(sides))
    with_trained_norms(cnn, lowest_scale=-2)
    x = images(3, 2, *sides)

    def plain(x):
        x = (x - 110) / 64
        for layer in cnn.layers:
            x = layer.norm(layer.conv(x)).relu()
        return x

    assert_all_close(output_and_gradients(cnn, x, cnn), output_and_gradients(plain, x, cnn))


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_chunks_and_recomputed_activations_change_no_gradient(dropout):
    cnn, x = with_trained_norms(PaperCNN(1, 32, dropout), lowest_scale=-2), images(7, 1, 32, 32)
    calls = []
    cnn.register_forward_pre_hook(lambda *_: calls.append(1))

    def trained(**limits):
        torch.manual_seed(2)
        calls.clear()
        encoder = ImageEncoder(cnn, nn.Flatten(), cnn.width, **limits).train()
        return output_and_gradients(lambda x: encoder(x).features, x, cnn), len(calls)

    kept, kept_calls = trained(chunk_pixels=3 * 32**2)
    recomputed, recomputed_calls = trained(chunk_pixels=3 * 32**2, stored_pixels=0)
    assert (kept_calls, recomputed_calls) == (3, 6)
    assert_all_close(recomputed, kept)
    if not dropout:
        assert_all_close(trained()[0], kept)


def test_statistics_are_measured_once_and_training_leaves_them():
    cnn, x = SmallCNN(1, [(4, 2, 1)]), images(12, 1, 16, 16)
    encoder, layer = ImageEncoder(cnn, MeanAndMax(), 8).train(), cnn.layers[0]
    encoder.start_from(x)
    encoder(x / 2)
    variance, mean = torch.var_mean(layer.conv((x - 110) / 64), dim=(0, 2, 3))
    assert_all_close([layer.norm.running_mean, layer.norm.running_var], [mean, variance])


def test_features_are_standardised_within_bounds():
    encoder = FeatureEncoder(2, 0, 0)
    encoder.start_from(torch.tensor([[1.0, 7], [5, 7]]))
    assert encoder(torch.tensor([[4.0, 7], [1e6, 8]])).features.tolist() == [[0.5, 0], [5, 1]]


def test_scores_are_smoothed_along_a_scan():
    scores, smooth = torch.tensor([[4.0], [0], [8], [0]]), SmoothAlongScan()
    assert smooth.eval()(scores).flatten().tolist() == [3, 3, 4, 2]
    assert smooth(scores[:1]).item() == 4


@pytest.mark.parametrize("kind", ["flip", "turn", "affine", "intensity", "colour"])
def test_augmentation_treats_a_bags_instances_alike(kind):
    bag = images(1, 3, 12, 12).byte().repeat(2, 1, 1, 1)
    original, changed = bag.clone(), [augment(bag, {kind}).float() for _ in range(8)]
    assert torch.equal(bag, original)
    assert any(not torch.equal(each, bag.float()) for each in changed)
    for each in changed:
        assert torch.equal(each[0], each[1])
        assert 0 <= each.min() <= each.max() <= 255.001


def test_dropout_drops_its_share_and_keeps_the_mean():
    x = torch.ones(50, 7, 31, 9)
    dropped = Dropout(0.3)(x)
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
    assert torch.equal(Dropout(0.3).eval()(x), x)


def test_a_large_batch_of_features_gives_what_its_parts_give():
    encoder, x = FeatureEncoder(512, 16, 0), torch.randn(600, 512)
    whole = output_and_gradients(lambda x: encoder(x).features, x, encoder)
    parts = output_and_gradients(lambda x: encoder.hidden(x.clamp(-5, 5)).relu(), x, encoder)
    assert_all_close(whole, parts)


@pytest.mark.parametrize("stored_pixels", [0, 3 * 32**2, 2**20])
def test_threads_change_no_gradient_and_no_dropout(stored_pixels, request):
    cnn, x = with_trained_norms(PaperCNN(1, 32, 0.3), lowest_scale=-2), images(17, 1, 32, 32)
    limits = {"chunk_pixels": 2 * 32**2, "stored_pixels": stored_pixels}
    encoder, seen = ImageEncoder(cnn, nn.Flatten(), cnn.width, **limits).train(), set()
    cnn.register_forward_pre_hook(lambda *_: seen.add((get_ident(), torch.get_num_threads())))
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))

    def trained(threads, *, shared):
        torch.set_num_threads(threads)
        torch.manual_seed(2)
        seen.clear()
        encoder.shares_out_chunks = shared
        return output_and_gradients(lambda x: encoder(x).features, x, cnn)

    by_autograd, in_turn = trained(1, shared=False), trained(1, shared=True)
    assert all(map(torch.equal, trained(3, shared=True), in_turn))
    assert get_ident() not in dict(seen)
    assert {threads for _, threads in seen} == {1}
    assert torch.get_num_threads() == 3
    assert_all_close(in_turn, by_autograd)


def test_no_library_starts_threads_inside_the_cores_threads(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    (info,) = set(on_cores(lambda _: torch.__config__.parallel_info(), range(8)))
    assert set(re.findall(r"get_(?:num|max)_threads\(\) : (\d+)", info)) == {"1"}
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == 2


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="The CPU has no bfloat16")
def test_large_images_train_in_bfloat16_with_nearly_the_gradients_of_float32():
    images = torch.randint(256, (2, 3, 128, 128), dtype=torch.uint8)
    encoder = PaperEncoder(3, 128, dropout=0)
    encoder.start_from(images)

    def gradient(*, mixed):
        encoder.trains_in_bfloat16_on_cpu = mixed
        parts = torch.autograd.grad(encoder(images).features.sum(), list(encoder.parameters()))
        return torch.cat([part.flatten() for part in parts])

    exact, rounded = gradient(mixed=False), gradient(mixed=True)
    assert not torch.equal(exact, rounded)
    # In noise, rounding often changes which pixel is the largest of its four.
    assert torch.cosine_similarity(exact, rounded, dim=0) > 0.9


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="The CPU has no bfloat16")
@pytest.mark.parametrize("channels", [1, 3])
def test_the_papers_cnn_gives_nearly_the_same_features_in_bfloat16(channels):
    images = torch.zeros(2, channels, 128, 128, dtype=torch.uint8)
    images[..., 30:90, 41:100] = torch.randint(256, (2, channels, 60, 59))
    encoder = PaperEncoder(channels, 128, dropout=0).eval().requires_grad_(False)
    exact = encoder(images).features
    encoder.predicts_in_bfloat16 = True
    error = encoder(images).features - exact
    assert 0 < error.norm() < 0.02 * exact.norm()
    first = encoder.backbone.blocks[0].conv.bfloat16()
    x = images.to(torch.bfloat16, memory_format=torch.channels_last)
    torch.testing.assert_close(_first_conv(x, first.weight, first.bias), first(x))
