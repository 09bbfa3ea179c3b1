import os
import socket
import subprocess
import sys
import threading
import time
from functools import partial

import cv2
import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bagwise import BagwiseError
from bagwise.utils.parallel import cluster, cores, parallel_map
from tests.support.clusters import loopback_cluster


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 4)


@pytest.mark.parametrize("count", [0, 1, 2, 1000])
def test_results_come_in_order(count):
    assert list(parallel_map(lambda n: n * n, range(count), "")) == [n * n for n in range(count)]


def test_unordered_results_do_not_wait_for_a_slow_item(four_cores):
    released = threading.Event()
    results = parallel_map(lambda n: n or released.wait(30) * 0, range(3), "", ordered=False)
    assert {next(results), next(results)} == {1, 2}
    released.set()
    assert list(results) == [0]


def test_work_does_not_run_far_ahead_of_its_reader(four_cores):
    started = []
    results = parallel_map(started.append, range(5000), "")
    next(results)
    time.sleep(0.2)
    assert len(started) <= 64
    assert sum(1 for _ in results) == 4999


@pytest.mark.parametrize(("items", "share"), [(1, 4), (2, 2), (3, 1), (9, 1)])
def test_items_share_the_cores_with_every_pool(four_cores, items, share):
    import torch

    def threads(_=None):
        blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
        return {cores(), torch.get_num_threads(), cv2.getNumThreads(), max(blas)}

    before = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(4)
    cv2.setNumThreads(4)
    try:
        with threadpool_limits(4, user_api="blas"):
            assert list(parallel_map(threads, range(items), "")) == [{share}] * items
            assert threads() == {4}
    finally:
        torch.set_num_threads(before[0])
        cv2.setNumThreads(before[1])


def test_a_map_inside_a_full_one_starts_no_threads(four_cores):
    def inner(_):
        return set(parallel_map(lambda _: threading.get_ident(), range(8), "")) == {
            threading.get_ident()
        }

    assert all(parallel_map(inner, range(8), ""))


def test_an_error_in_the_work_reaches_the_caller(four_cores):
    with pytest.raises(ZeroDivisionError):
        list(parallel_map(lambda n: 1 / n, range(-5, 5), ""))


def test_no_thread_is_still_at_work_after_an_error(four_cores):
    all_started, finished = threading.Barrier(4), []

    def work(number):
        all_started.wait(30)
        time.sleep(0.1 / number)
        finished.append(number)

    with pytest.raises(ZeroDivisionError):
        list(parallel_map(work, range(4), ""))
    assert sorted(finished) == [1, 2, 3]


def test_a_dead_process_is_a_plain_error(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    with pytest.raises(BagwiseError, match="worker process died"):
        list(parallel_map(os._exit, [1, 1], "", prefer="processes"))


def test_an_address_without_a_scheduler_is_a_plain_error(monkeypatch):
    monkeypatch.setattr("bagwise.utils.parallel.dask.SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(BagwiseError, match="No Dask scheduler"), cluster(address):
            pass


def test_a_cluster_does_the_work_and_its_failures_are_plain_errors(monkeypatch):
    monkeypatch.setattr("bagwise.utils.parallel.dask.SECONDS_WITHOUT_WORKERS", 1)
    with loopback_cluster(workers=1, allowed_failures=0) as (address, workers):
        with cluster(address):
            assert list(parallel_map(lambda _: os.getpid(), [0], "")) == [workers[0].pid]
            assert list(parallel_map(partial(pow, 2), range(70), "")) == [2**n for n in range(70)]
            with pytest.raises(ZeroDivisionError):
                list(parallel_map(lambda n: 1 / n, [1, 0], ""))
        with pytest.raises(BagwiseError, match="kept dying"), cluster(address):
            list(parallel_map(os._exit, [1], ""))
        with pytest.raises(BagwiseError, match="no workers"), cluster(address):
            list(parallel_map(abs, [1], ""))


_KILLED_AT_WORK = """
import os, time
from bagwise.utils.parallel import parallel_map
def work(_):
    print(os.getpid(), flush=True)
    time.sleep(60)
list(parallel_map(work, [0, 1], "Sleeping", prefer="processes"))
"""


@pytest.mark.skipif(os.name != "posix" or cores() < 2, reason="needs POSIX and two cores")
def test_workers_end_with_a_killed_parent():
    with subprocess.Popen([sys.executable, "-c", _KILLED_AT_WORK], stdout=subprocess.PIPE) as run:
        workers = {int(run.stdout.readline()) for _ in range(2)}
        run.kill()
        # The pipe ends when the last process that holds it does.
        assert run.communicate(timeout=30)[0] == b""
    assert run.pid not in workers
