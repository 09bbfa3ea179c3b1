"""An ensemble's networks in worker processes, against the same in turn."""

import pytest
import torch

from bagwise import make_model
from bagwise.models.neural.bleeds import recipe as bleed_recipe
from bagwise.training import checkpoint, trainer
from bagwise.utils.parallel import cores
from tests.support.memory import head_scans
from tests.support.training import assert_same_model, interrupt, watched_epochs

SCANS, Y = head_scans(range(6), slices=3)
# The pooling stages train in this process, after the encoders.
POOLING = [(member, epoch) for member in range(3) for epoch in range(2)]

pytestmark = pytest.mark.skipif(cores() < 2, reason="one core has no workers")


def tiny():
    return make_model(
        "bleed-net", members=3, epochs=2, steps_per_scan=1, image_size=64, device="cpu"
    )


@pytest.fixture(autouse=True)
def _one_thread_each(tmp_path, monkeypatch):
    monkeypatch.setenv("BAGWISE_CACHE", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def use_workers(monkeypatch):
    monkeypatch.setattr(bleed_recipe, "_STEPS_WORTH_WORKERS", 0)
    monkeypatch.setattr(trainer, "has_cores_for_workers", lambda _: True)


@pytest.mark.parametrize("after", [0, 3])
def test_workers_train_the_same_model_and_go_on_from_a_checkpoint(after, monkeypatch):
    in_turn = tiny().fit(SCANS, Y)
    interrupt(tiny(), SCANS, Y, after=after)
    use_workers(monkeypatch)
    torch.set_num_threads(2)
    with watched_epochs() as begun_here:
        assert_same_model(tiny().fit(SCANS, Y), in_turn)
    assert begun_here == ([(2, 1)] if after else []) + POOLING, "only a lone encoder trains here"


def test_the_epochs_that_workers_finished_are_kept(monkeypatch):
    in_turn, parallel_map, rounds = tiny().fit(SCANS, Y), trainer.parallel_map, []

    def one_round(*arguments, **options):
        if rounds:
            raise KeyboardInterrupt
        rounds.append(1)
        return parallel_map(*arguments, **options)

    with monkeypatch.context() as patch:
        use_workers(patch)
        patch.setattr(trainer, "parallel_map", one_round)
        patch.setattr(checkpoint, "_TRAINING_TO_SAVING", 0)
        with pytest.raises(KeyboardInterrupt):
            tiny().fit(SCANS, Y)
    with watched_epochs() as begun:
        assert_same_model(tiny().fit(SCANS, Y), in_turn)
    assert begun == [(0, 1), (1, 1), (2, 1), *POOLING]
