"""Restarts, folds and bootstrap draws give the same results on every joblib backend."""

import itertools
import os
from types import SimpleNamespace

import joblib
import pytest
from dask.distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal

import catglm
from catglm import parallel

pytestmark = pytest.mark.filterwarnings("ignore::catglm.CatglmWarning")


def fit_model(method, n_jobs):
    data = catglm.datasets.german_credit()
    return catglm.logit("y ~ purpose + savings*housing + age", data).fit(
        method=method, n_jobs=n_jobs
    )


WORKLOADS = {
    "grasp": lambda n_jobs: fit_model(catglm.Grasp(restarts=8), n_jobs).proximity("purpose"),
    "binarize": lambda n_jobs: fit_model(catglm.Binarize(restarts=6), n_jobs).proximity("purpose"),
    "fuse": lambda n_jobs: fit_model(catglm.Fuse("cv"), n_jobs).path,
    "stability": lambda n_jobs: fit_model(catglm.Grasp(2), 1).stability(5, n_jobs=n_jobs)[
        "purpose"
    ],
}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # The scheduler serves health checks over HTTP even with no dashboard.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, scheduler_kwargs=scheduler, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("name", WORKLOADS)
def test_two_processes_equal_one(name, monkeypatch):
    monkeypatch.setattr(parallel, "DISPATCH_SECONDS", 0.0)
    assert_frame_equal(WORKLOADS[name](2), WORKLOADS[name](1), check_exact=True)


@pytest.mark.parametrize(("task_seconds", "local_count"), [(0.1, 20), (1.0, 1)])
def test_only_work_longer_than_the_dispatch_time_runs_in_workers(
    task_seconds, local_count, monkeypatch
):
    clock = SimpleNamespace(perf_counter=itertools.count(step=task_seconds).__next__)
    monkeypatch.setattr(parallel, "time", clock)
    results = parallel.Workers(2).map(lambda task: (task, os.getpid()), range(20), "Tasks")
    assert [task for task, _ in results] == list(range(20))
    assert sum(pid == os.getpid() for _, pid in results) == local_count


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_dask_cluster_equals_one_process(name, client):
    def count_tasks():
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    initial_count = count_tasks()
    with joblib.parallel_config(backend="dask", client=client):
        distributed_result = WORKLOADS[name](None)
    assert count_tasks() > initial_count
    assert_frame_equal(distributed_result, WORKLOADS[name](1), check_exact=True)
