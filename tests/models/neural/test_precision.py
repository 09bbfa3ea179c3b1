import numpy as np
import pytest
import torch

import bagwise
from bagwise.nn.precision import has_bfloat16


@pytest.mark.parametrize("name", ["rsna_one_scan", "cq500_ct_295"])
def test_bfloat16_changes_no_call_and_moves_a_probability_little(real_data, name):
    (scan,) = bagwise.read_scans(real_data / "dicom" / name)
    model = bagwise.load_model("starter")
    exact = model.set_params(precision="float32").explain(scan)
    rounded = model.set_params(precision="bfloat16").explain(scan)
    assert rounded.prediction == exact.prediction
    assert rounded.probability == pytest.approx(exact.probability, abs=0.01)
    assert np.array_equal(rounded.scores, exact.scores) != has_bfloat16(torch.device("cpu"))
