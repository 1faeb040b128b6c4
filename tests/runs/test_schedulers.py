"""Every way of running gives the same numbers, and unfit workers are reported first."""

import os
import subprocess
from contextlib import contextmanager

import dask
import pytest
from distributed import Client, LocalCluster, Security
from running import assert_identical, run
from services import need, need_root

import cellpost

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def clusters():
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as one,
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as two,
    ):
        yield one, two


@pytest.mark.parametrize("model", ["published", "calibrated", "counts", "bfimpute"])
def test_threads_and_worker_processes_give_identical_numbers(model, tiny, clusters, tmp_path):
    counts = cellpost.simulate_scrna(cells=90, genes=120, groups=2, dropout=0).counts

    def job(name, **options):
        if model in ("published", "calibrated"):
            return cellpost.quantify(tiny.molecules, tmp_path / name, codebook=tiny.codebook, model=model, **options)
        return cellpost.impute(counts, tmp_path / name, model=model, sweeps=12, rank=4, **options)

    with dask.config.set({"cellpost.partition-entries": 1}):
        expected = job("thread", workers=1)
        assert len(expected.parts) == 3
        assert_identical(job("threads", workers=2), expected)
        assert_identical(job("worker", scheduler=clusters[0].scheduler_address), expected)
        with Client(clusters[1]) as client:
            assert_identical(job("workers"), expected)
            assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@contextmanager
def foreign_worker(*prefix, **environment):
    with LocalCluster(n_workers=0, **LOOPBACK) as cluster:
        options = ["--no-nanny", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--nthreads", "1"]
        command = [*prefix, "dask", "worker", cluster.scheduler_address, *options]
        worker = subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.DEVNULL)
        try:
            yield cluster.scheduler_address
        finally:
            worker.kill()
            worker.wait()


def test_a_worker_of_another_version_is_reported(quantify, tmp_path):
    (tmp_path / "cellpost-9.9.dist-info").mkdir()
    (tmp_path / "cellpost-9.9.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: cellpost\nVersion: 9.9\n")
    with foreign_worker(PYTHONPATH=str(tmp_path)) as address, pytest.raises(cellpost.InputError, match="cellpost 9.9"):
        quantify(tmp_path / "out", scheduler=address)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("hidden", ["input", "output"])
def test_a_worker_without_the_files_is_reported(experiment, tmp_path, hidden):
    need_root()
    folder = experiment.folder if hidden == "input" else tmp_path
    private_view = need("unshare"), "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', str(folder)
    with foreign_worker(*private_view) as address:
        assert f"cannot see the {hidden}" in run(
            *experiment.command(tmp_path / "out"), "--scheduler", address, status=2
        )
    assert not (tmp_path / "out").exists()


def test_tls_comes_from_dask_configuration(quantify, tmp_path):
    security = Security.temporary()
    for name, content in (("cert", security.tls_ca_file), ("key", security.tls_client_key)):
        (tmp_path / name).write_text(content)
    files = {"cert": str(tmp_path / "cert"), "key": str(tmp_path / "key")}
    settings = {"distributed.comm.tls.ca-file": files["cert"], "distributed.comm.require-encryption": True}
    settings |= {f"distributed.comm.tls.client.{name}": file for name, file in files.items()}
    with LocalCluster(n_workers=1, security=security, **LOOPBACK) as cluster:
        assert cluster.scheduler_address.startswith("tls://")
        with dask.config.set(settings):
            assert_identical(quantify(tmp_path / "out", scheduler=cluster.scheduler_address), quantify(workers=1))


def test_a_run_that_cannot_fit_says_so_with_both_numbers(quantify, tmp_path):
    with pytest.raises(cellpost.InputError, match=r"needs about [\d.]+ .iB .* a worker has 10.00 kiB"):
        quantify(tmp_path / "out", memory="10KiB")
    assert not (tmp_path / "out").exists()
