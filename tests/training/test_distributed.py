"""Two processes under torchrun or srun, on the loopback interface, against one."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from bagwise import load_model
from bagwise.io.features import write_bags
from bagwise.models.neural.bleeds.pooling_recipe import PoolingRecipe
from bagwise.models.neural.bleeds.recipe import BleedRecipe
from bagwise.training.processes import is_first_process, launched_processes
from bagwise.utils.parallel.threads import threads_at_most
from bagwise.workflows.train import train
from tests.support.centroid import planted_bags
from tests.support.distributed import FEATURES, bleed_net, fits
from tests.support.training import assert_same_model, weights

ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the loopback interface is named for Linux")
    folder, (bags, y, _) = tmp_path_factory.mktemp("torchrun"), planted_bags(30)
    ids = [f"bag-{number}" for number in range(30)]
    write_bags(folder / "bags.csv", ids, bags, columns={"label": list(map(str, y))})
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    subprocess.run(
        [*torchrun, *address, "-m", "tests.support.distributed", folder],
        cwd=Path(__file__).parents[2],
        env=os.environ | ON_LOOPBACK,
        check=True,
        timeout=240,
    )
    return folder


def assert_close(ours, theirs):
    for network, other in zip(weights(ours), weights(theirs), strict=True):
        for name, value in network.items():
            np.testing.assert_allclose(value, other[name], atol=1e-4, err_msg=name)
    for row, other in zip(ours.history_, theirs.history_, strict=True):
        assert row == pytest.approx(other, abs=1e-4)


@pytest.mark.parametrize("name", ["features", "one bag a step", "images"])
def test_two_processes_train_the_model_that_one_does(folder, name):
    model, bags, y = fits()[name]
    assert_close(load_model(folder / "0" / name), model.set_params(device="cpu").fit(bags, y))


@pytest.mark.parametrize("name", ["features", "one bag a step", "images"])
def test_both_processes_end_with_the_same_model(folder, name):
    assert_same_model(*(load_model(folder / rank / name) for rank in "01"))


def test_both_processes_learn_the_same_bleed_net(folder):
    """Each has crops of its own, and so batch statistics of its own. The first one's are saved."""
    first, second = (load_model(folder / rank / "bleed-net").networks_[0] for rank in "01")
    assert all(map(torch.equal, first.parameters(), second.parameters()))
    assert first.kl() > 0


def test_a_bleed_nets_step_is_that_of_one_process_with_both_batches(folder, monkeypatch):
    def for_two(plan_epoch):
        return lambda *given: plan_epoch(*given[:-1], processes=2)

    for recipe in (BleedRecipe, PoolingRecipe):
        monkeypatch.setattr(recipe, "plan_epoch", for_two(recipe.plan_epoch))
    with threads_at_most(1):  # As each of the two has, since rounding follows the threads.
        two, one = load_model(folder / "0" / "bleed-net"), bleed_net()
    encoders = [model.networks_[0].encoder for model in (two, one)]
    for ours, theirs in zip(*(encoder.parameters() for encoder in encoders), strict=True):
        np.testing.assert_allclose(ours.detach(), theirs.detach(), atol=1e-4)
    # Batch norm keeps the first process's statistics, and the later layers learn from those.
    assert not all(map(np.allclose, *(encoder.buffers() for encoder in encoders)))
    np.testing.assert_equal(two.weights_, load_model(folder / "1" / "bleed-net").weights_)


def test_one_process_writes_and_both_resume(folder):
    first, second = ({path.name for path in (folder / rank).iterdir()} for rank in "01")
    assert first - second == {"checkpointed", "trained", "trained.html", ".bagwise-manifest"}
    assert {(folder / rank / "resumed").read_text() for rank in "01"} == {"[(1, 1), (1, 2)]"}
    alone = train(folder / "bags.csv", folder / "alone", model="att-mil", settings=FEATURES)
    assert_close(load_model(folder / "0" / "trained"), alone.model)


def test_the_tasks_of_an_srun_train_one_model(folder):
    """With the variables that SLURM 22.05 sets for `srun -n 2` in an interactive job."""
    step = {
        **dict.fromkeys(["SLURM_NTASKS", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"], "2"),
        "SLURM_STEP_NUM_NODES": "1",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_NODEID": "0",
        "SLURM_JOB_NAME": "interactive",
        "MASTER_PORT": str(free_port()),
    }
    settings = [f"--set={name}={value}" for name, value in FEATURES.items()]
    command = [sys.executable, "-m", "bagwise", "train", folder / "bags.csv", "--model=att-mil"]
    tasks = [
        subprocess.Popen(
            [*command, *settings, "-o", folder / "srun"],
            env=os.environ | ON_LOOPBACK | step | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    printed = [task.communicate(timeout=120)[0] for task in tasks]
    assert [task.returncode for task in tasks] == [0, 0]
    assert [text.count("Trained") for text in printed] == [1, 0]
    assert_same_model(load_model(folder / "srun"), load_model(folder / "0" / "trained"))


@pytest.mark.parametrize(
    ("environment", "processes", "first"),
    [
        ({"RANK": 3}, (1, 1), True),
        ({"WORLD_SIZE": 8, "LOCAL_WORLD_SIZE": 4, "RANK": 4}, (2, 4), False),
        ({"SLURM_NTASKS": 8, "SLURM_PROCID": 0}, (1, 1), True),
        ({"SLURM_STEP_NUM_NODES": 2, "SLURM_STEP_NUM_TASKS": 8, "SLURM_PROCID": 5}, (2, 4), False),
    ],
)
def test_reads_what_the_launcher_started(environment, processes, first, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    assert (launched_processes(), is_first_process()) == (processes, first)
