"""The baselines as models: several labels, large bags and the order of slices."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bagwise import load_model, make_model
from bagwise.models import AttMIL
from tests.support.centroid import planted_bags
from tests.support.memory import head_scans

BASELINES = ["transformer", "transmil", "clam", "dsmil", "dtfd"]


def test_abmil_is_att_mil():
    assert type(make_model("abmil")) is AttMIL


def two_findings(seed):
    bags, _, _ = planted_bags(64, shift=0, seed=seed)
    y = np.stack([np.arange(64) % 2, np.arange(64) // 2 % 2], axis=1)
    for bag, findings in zip(bags, y, strict=True):
        bag[[0, 1], [0, 1]] += 8 * findings
    return bags, y


@pytest.mark.parametrize(
    ("name", "settings"),
    [*((name, {}) for name in BASELINES), ("clam", {"branches": "multiple"})],
)
def test_learns_several_labels_with_blanks(name, settings):
    (bags, y), (new_bags, new_y) = two_findings(0), two_findings(1)
    with_blanks = y.astype(float)
    with_blanks[::7, 1] = np.nan
    model = make_model(name, epochs=15, learning_rate=0.02, width=32, members=1, **settings)
    probabilities = model.fit(bags, with_blanks).predict_proba(new_bags)
    assert roc_auc_score(new_y, probabilities, average=None).min() > 0.9


class LargestTensor(TorchDispatchMode):
    values = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        sizes = [leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        self.values = max([self.values, *sizes])
        return result


@pytest.mark.parametrize("name", BASELINES)
def test_a_bag_of_50000_needs_memory_in_proportion(name):
    rng = np.random.default_rng(0)
    bags = [rng.standard_normal((size, 4), np.float32) for size in (50_000, 3)]
    small = {"heads": 1, "landmarks": 8} if name.startswith("trans") else {}
    model = make_model(name, epochs=1, width=8, members=1, **small)
    with LargestTensor() as largest:
        prediction = model.fit(bags, [1, 0]).explain(bags[0])
    assert 50_000 < largest.values <= 256 * 50_000
    assert prediction.scores.shape == prediction.attention.shape == (50_000,)
    assert prediction.attention.sum() == pytest.approx(1, abs=1e-3)
    assert np.isfinite(prediction.scores).all()


def test_the_transformer_takes_slices_in_order_and_features_as_a_set(tmp_path):
    def is_ordered(model):
        model.save(tmp_path / "model")
        return load_model(tmp_path / "model").networks_[0].pooling.blocks[0].attention.ordered

    quick = {"epochs": 1, "members": 1}
    of_scans = make_model("transformer", task="ct", encoder="small", image_size=32, **quick)
    assert is_ordered(of_scans.fit(*head_scans(range(4), size=64, slices=3)))
    assert not is_ordered(make_model("transformer", **quick).fit(*planted_bags(8)[:2]))
