import pickle
import threading
from contextvars import Context

import pytest

from bagwise import load_model, make_model
from bagwise.training import recipes, trainer
from tests.support.centroid import planted_bags

BAGS, Y, _ = planted_bags(16)


def fit_and_listen(model):
    rows, lock = [], threading.Lock()

    def callback(row):
        with lock:  # It cannot be pickled, and nor can a TensorBoard writer.
            rows.append(row)

    return model.fit(BAGS, Y, callback=callback), rows


@pytest.mark.parametrize(("name", "settings"), [("max", {"members": 2}), ("2ss", {})])
def test_the_callback_gets_each_row_of_the_history_and_is_not_kept(name, settings, tmp_path):
    model, rows = fit_and_listen(make_model(name, epochs=3, **settings))
    assert rows == model.history_ != []
    model.save(tmp_path / "model")
    load_model(tmp_path / "model").fit(BAGS, Y)
    assert rows == model.fit(BAGS, Y).history_


def test_epochs_in_worker_processes_are_reported_here(monkeypatch):
    def as_in_workers(work, jobs, *_, **__):
        return [Context().run(pickle.loads(pickle.dumps(work)), job) for job in jobs]

    monkeypatch.setattr(trainer, "parallel_map", as_in_workers)
    monkeypatch.setattr(recipes.WholeBagRecipe, "prefers_workers", True)
    monkeypatch.setattr(trainer, "has_cores_for_workers", lambda _: True)
    model, rows = fit_and_listen(make_model("max", epochs=2, members=2))
    assert [row["epoch"] for row in rows] == [1, 1, 2, 2]
    assert sorted(rows, key=lambda row: row["member"]) == model.history_


def test_a_fit_that_the_callback_stopped_goes_on_after_that_epoch():
    def stop(row):
        if row["epoch"] == 1:
            raise KeyboardInterrupt

    model = make_model("max", epochs=3, members=1, width=5)
    with pytest.raises(KeyboardInterrupt):
        model.fit(BAGS, Y, callback=stop)
    assert [row["epoch"] for row in fit_and_listen(model)[1]] == [2, 3]
