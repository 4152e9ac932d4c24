import json
import signal
import threading
from contextlib import ExitStack
from pathlib import Path

import dask.config
import pytest
from distributed import Client, LocalCluster
from troubled import attempts, until, walk, write_job

import rollbook as rb
from rollbook.pipeline.engine.schedulers import connection
from rollbook.pipeline.engine.schedulers.cluster_file import read_cluster

ROOT = Path(__file__).parents[3]
IN_PROCESS = {"class": "distributed.LocalCluster", "options": {"processes": False}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "either `address`"),
        ("{address: 'tcp://127.0.0.1:1', class: a.B}", "either `address`"),
        ("{address: 'tcp://127.0.0.1:1', scale: 2}", "`scale` is for a cluster that `class` starts"),
        ("adress: 'tcp://127.0.0.1:1'", "Did you mean 'address'"),
        ("address: 'tcp://me:hunter2@127.0.0.1:1'", "no credentials"),
        ("{class: a.B, scale: 2, adapt: {}}", "not both"),
        ("{class: a.B, security: {tls_ca_file: ca.pem, tls_client_cert: c.pem}}", "ca.pem does not exist"),
        ("{address: 'tcp://127.0.0.1:1', security: {tls_ca_file: a, tls_client_cert: b}}", "Write tls://"),
        ("class: dask_nowhere.Cluster", "cannot import dask_nowhere.Cluster"),
        ("class: os.getcwd", "not a Dask cluster manager"),
        ("{class: distributed.LocalCluster, options: {n_workers: 0}}", "Add `scale:` or `adapt:`"),
        ("{class: distributed.LocalCluster, options: {processes: false, wrkers: 2}}", "wrkers"),
    ],
)
def test_a_wrong_cluster_file_is_bad_input(cli, folder, write, text, message):
    done = cli("run", write_job(folder), "--cluster", write("cluster.yaml", text))
    assert (done.returncode, message in done.stderr, "hunter2" in done.stderr) == (2, True, False), done.stderr
    assert not (folder / "store").exists()


def test_a_mistyped_cluster_is_refused_even_with_nothing_to_do(cli, folder):
    rb.run(job := write_job(folder))
    assert cli("run", job, "--cluster", "clutser.yaml").returncode == 2


def test_the_shipped_cluster_files_are_valid(write):
    for name in ("ca", "client", "client-key"):
        write(f"tls/{name}.pem", "")
    paths = [ROOT / "cluster.yaml", *ROOT.glob("examples/clusters/*.yaml")]
    assert len(paths) >= 4
    for path in paths:
        spec = read_cluster(write(path.name, path.read_text()))
        assert spec.address or spec.manager


def test_an_adaptive_cluster_grows_from_nothing(folder):
    job = write_job(folder)
    config = {"distributed": {"adaptive": {"interval": "50ms"}}}
    result = rb.run(job, cluster=IN_PROCESS | {"adapt": {"maximum": 2}, "config": config})
    assert result["datasets"] == rb.run(job, store="other")["datasets"]


def test_a_timeout_is_refused_where_it_would_end_the_driver(folder):
    with pytest.raises(rb.InputError, match="needs worker processes"):
        rb.run(write_job(folder, timeout=5), cluster=IN_PROCESS)


def test_a_cluster_with_no_workers_is_given_up_on(cli, folder, write):
    with LocalCluster(n_workers=0, dashboard_address="127.0.0.1:0") as empty:
        write("cluster.yaml", json.dumps({"address": empty.scheduler_address.removeprefix("tcp://"), "wait": 0.3}))
        done = cli("run", write_job(folder), "--cluster", "cluster.yaml")
    assert (done.returncode, "without a worker for 0.3 s" in done.stderr) == (1, True)


def test_losing_the_scheduler_is_a_failure_and_not_a_hang(folder):
    job = write_job(folder, {"a": walk(fault="wait", times=1)})
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    impatient = dask.config.set({"distributed.comm.timeouts.connect": "1s"})
    with impatient, LocalCluster(processes=False, host="127.0.0.1", **options) as cluster:

        def pull_the_plug():
            until(lambda: attempts(folder))
            cluster.loop.add_callback(cluster.scheduler.close)

        threading.Thread(target=pull_the_plug).start()
        with Client(cluster.scheduler_address, timeout=1, set_as_default=False) as client:
            try:
                with pytest.raises(rb.RunError, match="lost the cluster's scheduler"):
                    rb.run(job, cluster=client)
            finally:
                (folder / "go").touch()
    assert rb.run(job)["datasets"]["a"]["episodes"] == 12


@pytest.mark.parametrize(
    ("given", "bound"), [(None, "127.0.0.1:0"), (8787, "127.0.0.1:8787"), (":8787", "127.0.0.1:8787"), ("head:80",) * 2]
)
def test_a_batch_systems_dashboard_binds_to_loopback_unless_given_a_host(given, bound):
    class Batch:
        def __init__(self, scheduler_options=None): ...

    spec = read_cluster({"class": "a.B", "options": {"scheduler_options": {"dashboard_address": given}}})
    assert connection._on_loopback(Batch, spec) == {"scheduler_options": {"dashboard_address": bound}}


def test_loading_a_manager_leaves_ctrl_c_alone(write, monkeypatch):
    source = """
        import signal, sys
        signal.signal(signal.SIGINT, lambda *_: sys.exit())
        class Manager:
            def scale(self, count): ...
    """
    monkeypatch.syspath_prepend(write("grabbing.py", source).parent)
    connection.load_manager("grabbing.Manager")
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def test_a_sites_own_settings_are_kept():
    manager = connection.load_manager("dask_jobqueue.SLURMCluster")
    site = {
        "jobqueue.slurm.scheduler-options": {"interface": "ib0", "port": 8790, "dashboard_address": "head:80"},
        "jobqueue.slurm.job-script-prologue": ["module load python"],
        "distributed.comm.timeouts.connect": "90s",
    }
    spec = read_cluster({"class": "a.B", "options": {"scheduler_options": {"port": 1234}}})
    with dask.config.set(site), ExitStack() as exits:
        connection.configure(spec, exits)
        options = connection._on_loopback(manager, spec)
        assert dask.config.get("distributed.comm.timeouts.connect") == "90s"
        assert dask.config.get("distributed.worker.daemon") is False
    assert options["scheduler_options"] == {"interface": "ib0", "port": 1234, "dashboard_address": "head:80"}
    assert options["job_script_prologue"][-1] == "module load python"


def test_only_slurm_can_be_given_the_driver(cli, folder, write):
    done = cli("submit", write_job(folder), "--cluster", write("c.yaml", json.dumps(IN_PROCESS | {"driver": {}})))
    assert (done.returncode, "`driver` needs dask_jobqueue.SLURMCluster" in done.stderr) == (2, True)
