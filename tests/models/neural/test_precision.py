import numpy as np
import pytest
import torch

import bagwise
from bagwise.nn.precision import has_bfloat16
from tests.support.memory import head, scan_of


@pytest.mark.parametrize("name", ["rsna_one_scan", "cq500_ct_295"])
def test_bfloat16_changes_no_call_and_moves_a_probability_little(real_data, name):
    (scan,) = bagwise.read_scans(real_data / "dicom" / name)
    model = bagwise.load_model("starter")
    exact = model.set_params(precision="float32").explain(scan)
    rounded = model.set_params(precision="bfloat16").explain(scan)
    assert rounded.prediction == exact.prediction
    assert rounded.probability == pytest.approx(exact.probability, abs=0.01)
    assert np.array_equal(rounded.scores, exact.scores) != has_bfloat16(torch.device("cpu"))


@pytest.mark.parametrize(("size", "default"), [(64, "float32"), (512, "bfloat16")])
def test_only_the_papers_cnn_at_its_full_size_takes_bfloat16_unasked(size, default):
    scans = [scan_of(head(seed)[0][4:6]) for seed in range(2)]
    settings = {"image_size": size, "epochs": 1, "validation_fraction": 0}
    model = bagwise.make_model("att-mil", task="ct", encoder="paper", **settings).fit(scans, [0, 1])
    unasked = model.embed(scans[0])
    for precision in ("float32", "bfloat16"):
        is_same = np.array_equal(model.set_params(precision=precision).embed(scans[0]), unasked)
        assert is_same == (precision == default or not has_bfloat16(torch.device("cpu")))
