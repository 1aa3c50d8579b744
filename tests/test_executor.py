"""Dask, with a real scheduler and two worker processes on loopback."""

import os
import shutil
import signal
import threading
import time
from contextlib import contextmanager

import dask
import pytest
from distributed import Client, LocalCluster

import benchtool
from tests.faults import digest_workspace
from tests.fork_server import start_fork_server
from tests.sources import demo_table
from tests.tasks import generate_corpus

SETTINGS = {"epochs": 3}
DASK_CONFIG = {
    "distributed.worker.multiprocessing-method": "forkserver",
    # By default, each process samples its stacks every 10 ms and checks its event loop every 20 ms.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}

pytestmark = pytest.mark.usefixtures("cache_opensmile_outputs")


@pytest.fixture(scope="module")
def cluster():
    start_fork_server()
    with (
        dask.config.set(DASK_CONFIG),
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        yield client


@contextmanager
def kill_one_worker(client, directory, pattern):
    """An executor, one of whose workers is killed at the first file like `pattern` and before the last."""
    client.wait_for_workers(2)
    worker_pid, file_count_at_kill = next(iter(client.run(os.getpid).values())), []

    def kill():
        deadline = time.monotonic() + 120
        while not (paths := list(directory.glob(pattern))) and time.monotonic() < deadline:
            time.sleep(0.03)
        os.kill(worker_pid, signal.SIGKILL)
        file_count_at_kill.append(len(paths))

    threading.Thread(target=kill, daemon=True).start()
    yield benchtool.Executor(scheduler=client.scheduler.address)
    assert 0 < file_count_at_kill[0] < len(list(directory.glob(pattern)))


def test_cluster_fits_equal_local_ones_after_worker_loss(cluster, tmp_path):
    def evaluate(name, executor=None):
        corpus = generate_corpus(tmp_path / name, 60, official=False)
        return benchtool.evaluate(corpus, "mmci", seeds=[1, 2], settings=SETTINGS, executor=executor).figures

    with kill_one_worker(cluster, tmp_path, "remote/runs/*/*/*/metrics.json") as executor:
        remote = evaluate("remote", executor)
    assert remote == evaluate("local")


def test_cluster_cuts_and_features_equal_local_ones(cluster, tmp_path, workdir, tiny_encoders, monkeypatch):
    monkeypatch.setattr("benchtool.executor.ITEMS_PER_TASK", 5)  # Two full tasks and a partial one.
    table = demo_table(tmp_path / "clips.csv", 12)

    def clean_and_extract(executor=None):
        cleaned = benchtool.clean(
            benchtool.prepare(table, workdir=workdir), drop=[], executor=executor
        ).corpus
        benchtool.extract(cleaned, settings=tiny_encoders, syntax=True, executor=executor)
        return {
            name: content for name, content in digest_workspace(workdir).items() if ".partial-" not in name
        }

    # `**` matches the staging directory during the cut and the dataset directory after it.
    with kill_one_worker(cluster, workdir, "datasets/*/**/video/d*.mp4") as executor:
        remote = clean_and_extract(executor)
    shutil.rmtree(workdir)
    assert remote == clean_and_extract()


def test_cluster_trials_equal_resumed_local_ones(cluster, tmp_path):
    def tune(name, trials, executor=None):
        corpus = generate_corpus(tmp_path / name, 40)
        return benchtool.tune(corpus, "linear", trials=trials, settings=SETTINGS, executor=executor).trials

    tune("local", 9)
    assert tune("remote", 11, benchtool.Executor(scheduler=cluster.scheduler.address)) == tune("local", 11)


def test_worker_error_is_reported_as_message(workdir, run):
    generate_corpus(workdir)
    result = run("evaluate", "toy", "--model", "mcib", "--set", "heads=7", "--jobs", "2", status=1)
    assert "does not divide" in result.stderr


@pytest.mark.parametrize("backend", ["cluster", "forked", "spawned"])
def test_model_from_file_gives_equal_fits_on_each_backend(backend, cluster, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "from benchtool.models.baselines import Linear\nclass Mine(Linear): pass"
    )

    def evaluate(name, executor):
        corpus = generate_corpus(tmp_path / name, 60, official=False)
        return benchtool.evaluate(
            corpus, f"{tmp_path}/mine.py:Mine", settings=SETTINGS, executor=executor
        ).predictions()

    serial = evaluate("serial", benchtool.Executor(1))
    if backend == "spawned":
        monkeypatch.setattr("benchtool.executor.can_fork", lambda: False)
    assert evaluate(
        backend, benchtool.Executor(2, cluster.scheduler.address if backend == "cluster" else None)
    ).equals(serial)
