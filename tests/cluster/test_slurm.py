"""The shipped SLURM example, on a real SLURM of one node with two pretended GPUs."""

import json
import os
import socket
import tempfile
import time
from pathlib import Path

import pytest
from hosts import Host, undisturbed
from ruamel.yaml import YAML
from troubled import attempts, culprit, until, walk, write_job

pytestmark = pytest.mark.cluster

EXAMPLE = Path(__file__).parents[2] / "examples/clusters/slurm.yaml"

SLURM_CONF = """
ClusterName=test
SlurmctldHost={name}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName=node NodeHostname={name} NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000 Gres=gpu:2
PartitionName=gpu Nodes=node Default=YES State=UP
"""

# What an administrator would put in /etc/dask.
SITE = """
jobqueue:
  slurm:
    interface: lo
    scheduler-options: {port: 8790}
    job-script-prologue: ["export SITE_PROLOGUE=ran"]
"""


@pytest.fixture
def node(folder, write):
    with tempfile.TemporaryDirectory(prefix="slurm") as short, Host(folder) as host:  # A socket's path must be short.
        home = Path(short)
        host.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # With only 127.0.0.1, getaddrinfo finds nothing.
        (home / "slurm.conf").write_text(SLURM_CONF.format(home=home, name=socket.gethostname().partition(".")[0]))
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (home / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        (home / "key").write_bytes(os.urandom(128))
        (home / "key").chmod(0o600)
        host.env |= {"SLURM_CONF": str(home / "slurm.conf"), "DASK_CONFIG": str(write("site.yaml", SITE))}
        files = [f"--{kind}-file={home / kind}" for kind in ("key", "pid", "seed")]
        host.start("munged", "--foreground", "--force", f"--socket={home}/munge", *files)
        until((home / "munge").exists)
        host.start("slurmctld", "-D", "-c")
        host.start("slurmd", "-D", "-N", "node")
        until(lambda: host.run("sinfo", "--noheader", "--format=%t", check=False).stdout.strip() == "idle")
        yield host


def jobs(node, states="pending,running"):
    return node.run("squeue", "--noheader", f"--states={states}", "--sort=i", "--format=%i").stdout.split()


def example(write, options=(), **keys):
    """The example with some keys changed. None removes one."""
    spec = YAML(typ="safe").load(EXAMPLE)
    spec["options"].update(options)
    return write("slurm.yaml", json.dumps({key: value for key, value in (spec | keys).items() if value is not None}))


def test_the_example_queues_its_driver_and_outlives_a_cancelled_worker(node, folder):
    job = write_job(folder, {"a": walk(fault="wait", times=1)})
    node.run("scontrol", "update", "PartitionName=gpu", "State=DOWN")
    withdrawn, submitted = (node.rollbook("submit", job, "--cluster", EXAMPLE, "--json").result() for _ in range(2))
    node.run("scancel", withdrawn["slurm_job"])
    assert "left the queue without starting" in node.rollbook("status", "store", withdrawn["run"]).ends(1)
    status = node.rollbook("status", "store", "--json").result()
    assert (status["run"], status["state"], status["slurm_state"][:7]) == (submitted["run"], "queued", "PENDING")
    assert not [process for process in node.processes() if "python" in process.name()]
    assert "gpu:" not in node.run("squeue", "--noheader", "--format=%b").stdout

    waiting = node.rollbook("status", "store", submitted["run"], "--wait", "--json")
    node.run("scontrol", "update", "PartitionName=gpu", "State=UP")
    worker = culprit(folder)
    variables = worker.environ()
    assert (variables["SITE_PROLOGUE"], variables["DASK_DISTRIBUTED__WORKER__DAEMON"]) == ("ran", "False")
    assert "tcp://127.0.0.1:8790" in worker.parent().cmdline()
    assert variables["SLURM_JOB_GPUS"] in ("0", "1")
    node.run("scancel", variables["SLURM_JOB_ID"])

    status = waiting.result()
    assert (status["state"], status["cluster"]["class"]) == ("finished", "dask_jobqueue.SLURMCluster")
    assert attempts(folder) == 2
    assert status["result"]["datasets"] == undisturbed(job)
    until(lambda: not jobs(node))
    assert "PERFORMANCE" in Path(submitted["log"]).read_text()


def test_a_fixed_number_of_jobs_is_kept_up_and_sigterm_cancels_them(node, folder, write):
    job = write_job(folder, {"a": walk(fault="wait")})
    node.run("scontrol", "update", "PartitionName=gpu", "State=DOWN")
    run = node.rollbook("run", job, "--cluster", example(write, adapt=None, scale=1))
    run.says("SLURM shows 1 of its jobs as PENDING (PartitionDown)")
    node.run("scancel", *jobs(node))  # Before it has started.
    node.run("scontrol", "update", "PartitionName=gpu", "State=UP")
    until(lambda: attempts(folder) == 1)
    node.run("scancel", *jobs(node))  # And in the middle of a task.
    until(lambda: attempts(folder) == 2)
    run.process.terminate()
    run.ends(143)
    until(lambda: not jobs(node))


def test_queued_jobs_keep_their_place_when_there_is_less_to_do(node, folder, write):
    job = write_job(folder, {"a": walk(24, fault="wait", pause=0.1) | {"num_envs": 2}})
    eager = {"maximum": 4, "wait_count": 1, "interval": "100ms", "target_duration": "10ms"}
    run = node.rollbook("run", job, "--cluster", example(write, adapt=eager), "--json")
    until(lambda: len(jobs(node, "running")) == 2 and len(jobs(node, "pending")) == 2)
    queued = jobs(node, "pending")
    until(lambda: len(list(folder.glob("store/shards/*"))) == 5)  # Only the cursed shard is left.
    time.sleep(2)  # Twenty chances to cancel them.
    ended = node.run("squeue", "--noheader", "--states=cancelled", "--format=%i %N").stdout.splitlines()
    assert not [row for row in ended if row.split()[0] in queued and "node" not in row]
    (folder / "go").touch()
    assert run.result()["datasets"]["a"]["episodes"] == 24
    until(lambda: not jobs(node))


def test_jobs_that_are_refused_or_cannot_start_a_worker_fail_the_run(node, folder, write):
    job = write_job(folder)
    for command, status in [("run", 1), ("submit", 2)]:
        run = node.rollbook(command, job, "--cluster", example(write, {"queue": "nowhere"}))
        run.ends(status)
        assert "invalid partition" in run.stderr.rpartition("error: cluster:")[2]
        assert "Traceback" not in run.stderr
    run = node.rollbook("run", job, "--cluster", example(write, {"job_script_prologue": ["exit 1"]}))
    run.ends(1)
    assert "ended before their workers joined" in run.stderr
