import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagwise import BagwiseError, load_model
from bagwise.utils import state as storage
from bagwise.utils.state import read_state, write_state

STATE = {
    "text": 'é "quoted"',
    "nested": [{"strided": np.arange(12.0).reshape(3, 4).T[::2]}, None, np.float32(0.5)],
    "scalar": np.array(True),
    "empty": np.zeros((0, 2), np.uint64),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    path = tmp_path_factory.mktemp("storage") / "model.bagwise"
    write_state(path, STATE)
    return path


def test_a_state_comes_back_as_it_was(written):
    state = read_state(written)
    np.testing.assert_equal(state, STATE)
    assert (state["scalar"].shape, state["empty"].dtype) == ((), np.uint64)


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_cut_or_changed_file_is_refused(written, where, cut):
    content, damaged = bytearray(written.read_bytes()), written.with_name("damaged")
    at = int(where * len(content))
    content[at] ^= 0x10
    damaged.write_bytes(content[:at] if cut else content)
    with pytest.raises(BagwiseError, match="is damaged or is not a bagwise model"):
        load_model(damaged)


def test_other_files_are_refused(tmp_path):
    (tmp_path / "labels.csv").write_text("scan,label\n1,0\n")
    with pytest.raises(BagwiseError, match=r"labels\.csv is damaged or is not a bagwise model"):
        load_model(tmp_path / "labels.csv")
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(BagwiseError, match="There is no model file"):
            load_model(path)


def test_a_newer_file_or_model_asks_for_an_upgrade(tmp_path, monkeypatch):
    write_state(tmp_path / "unknown", {"name": "not-yet-invented"})
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        write_state(tmp_path / "newer", STATE)
    for name in ("unknown", "newer"):
        with pytest.raises(BagwiseError, match=r"newer bagwise.*Upgrade"):
            load_model(tmp_path / name)


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    write_state(tmp_path / "model", {"first": 1})
    with pytest.raises(TypeError, match="set cannot be stored"):
        write_state(tmp_path / "model", {"second": {1}})
    assert read_state(tmp_path / "model") == {"first": 1}
    assert len(list(tmp_path.iterdir())) == 1
