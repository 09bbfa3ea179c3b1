from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagwise import BagwiseError, load_model, make_model
from bagwise.models import VGPMIL, warm_start
from bagwise.utils import state as storage
from bagwise.utils.state import read_state, write_state
from tests.support.centroid import Centroid, planted_bags

RELEASED = Path(__file__).parents[1] / "released" / "0.2.0"
BAGS, Y, _ = planted_bags(12)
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


def test_a_changed_format_number_is_damage(written, tmp_path):
    content = written.read_bytes().replace(b'"format_version":"2"', b'"format_version":"1"')
    assert content != written.read_bytes()
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(BagwiseError, match="is damaged"):
        load_model(tmp_path / "model")


def test_a_subclass_is_not_loaded_as_its_parent(tmp_path):
    class Mine(VGPMIL):
        pass

    for model in (Mine(), Centroid()):
        model.fit(BAGS, Y).save(tmp_path / "model")
        with pytest.raises(BagwiseError, match=f"a class of its own, {type(model).__name__}"):
            load_model(tmp_path / "model")
        assert type(load_model(tmp_path / "model", type(model))) is type(model)


def test_settings_of_format_1_take_their_present_meaning():
    wildcat, maximum, att_gp, two_stage = (
        load_model(RELEASED / f"features-{name}.bagwise")
        for name in ("weighted-wildcat", "max", "att-gp", "2ss")
    )
    assert wildcat.alpha == wildcat.networks_[0].pooling.alpha == 0.6, "its `low_weight`"
    assert "alpha" in att_gp.get_params().keys() - maximum.get_params().keys()
    assert two_stage.history_ == two_stage.first_stage_.history_ != []


@pytest.mark.parametrize("name", ["2ss", "wildcat"])
def test_a_file_of_format_1_is_a_warm_start_and_is_read_once(name, monkeypatch):
    path, reads = RELEASED / f"features-{name}.bagwise", []
    source = load_model(path)
    warm_start._loaded.cache_clear()
    monkeypatch.setattr(warm_start, "load_model", lambda init: reads.append(1) or load_model(init))
    settings = source.architecture() | {"init": str(path), "epochs": 1, "learning_rate": 1e-9}
    tuned = make_model(name, **settings).fit(BAGS, Y)
    np.testing.assert_allclose(tuned.embed(BAGS[0]), source.embed(BAGS[0]), atol=1e-5)
    assert tuned.training_digests_ > source.training_digests_
    assert len(reads) == 1


def test_an_initial_model_that_was_saved_again_is_read_again(tmp_path):
    for width in (4, 5):
        make_model("max", width=width, epochs=1).fit(BAGS, Y).save(tmp_path / "model")
        assert warm_start.initial_model(str(tmp_path / "model")).width == width
