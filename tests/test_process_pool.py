import multiprocessing
import os
import time
from functools import partial

import pytest

from benchtool import Executor
from benchtool.errors import BenchtoolError
from benchtool.executor import can_fork, get_worker_index

pytestmark = pytest.mark.skipif(not can_fork(), reason="the tasks share objects by fork")


def test_workers_get_consecutive_gpu_indices_in_every_pool():
    def get_worker_number(barrier):
        barrier.wait(60)
        return get_worker_index()

    for _ in range(2):
        task = partial(get_worker_number, multiprocessing.get_context("fork").Barrier(2))
        assert sorted(Executor(2).run([task, task], "Test")) == [0, 1]


def test_dead_worker_raises_benchtool_error():
    with pytest.raises(BenchtoolError, match="A worker died"):
        Executor(2).run([partial(os._exit, 1), int], "Test")


def test_failed_task_terminates_running_tasks():
    def fail():
        raise BenchtoolError("invalid option")

    start_time = time.monotonic()
    with pytest.raises(BenchtoolError, match="invalid option"):
        Executor(2).run([partial(time.sleep, 120), fail], "Test")
    assert time.monotonic() - start_time < 60


@pytest.mark.parametrize(("jobs", "expected_concurrency"), [(None, [2, 3]), (2, [2, 2])])
def test_leftover_task_joins_last_round_unless_jobs_is_set(jobs, expected_concurrency, monkeypatch):
    """Each barrier opens only if that many tasks run at once. The counter detects any more."""
    monkeypatch.setattr("benchtool.executor.get_core_count", lambda: 2)
    context = multiprocessing.get_context("fork")
    running_count = context.Value("i")

    def count_running_tasks(barrier):
        with running_count.get_lock():
            running_count.value += 1
        barrier.wait(60)
        count = running_count.value
        barrier.wait(60)
        with running_count.get_lock():
            running_count.value -= 1
        barrier.wait(60)
        return count

    tasks = []
    for count in expected_concurrency:
        tasks += [partial(count_running_tasks, context.Barrier(count))] * count
    leftover_tasks = [int] * (5 - len(tasks))
    results = Executor(jobs).run(tasks + leftover_tasks, "Test")
    assert results[: len(tasks)] == [count for count in expected_concurrency for _ in range(count)]


def test_on_start_is_called_while_tasks_run():
    event = multiprocessing.get_context("fork").Event()
    assert Executor(2).run([partial(event.wait, 60)] * 2, "Test", on_start=event.set) == [True, True]
