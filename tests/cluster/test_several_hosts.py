"""A scheduler, two workers, an S3 server and the driver, each on a host of its own."""

import json
import os
import shutil
import signal
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from hosts import Host, undisturbed
from s3_server import environment
from troubled import culprit, until, walk, write_job

pytestmark = pytest.mark.cluster

ADDRESSES = {name: f"10.0.0.{number}" for number, name in enumerate(["driver", "scheduler", "s3", "w1", "w2"], 1)}
SCHEDULER, ENDPOINT = f"tcp://{ADDRESSES['scheduler']}:8786", f"http://{ADDRESSES['s3']}:8333"

# SeaweedFS puts its sockets in /tmp, so it gets an empty one. The program itself may lie there, and is opened first.
SEAWEED = f"""
exec 3< "$0" && mount -t tmpfs none /tmp && cd /tmp &&
exec /proc/self/fd/3 server -dir=/tmp -ip={ADDRESSES["s3"]} -s3 -master.telemetry=false \\
    -master.volumeSizeLimitMB=64 -volume.max=32 -volume.minFreeSpace=0
"""

MAKE_BUCKET = """
import boto3, botocore.config
client = boto3.client("s3", "us-east-1", config=botocore.config.Config(retries={"max_attempts": 0}))
if not client.list_buckets()["Buckets"]:
    client.create_bucket(Bucket="runs")
client.put_object(Bucket="runs", Key="ready", Body=b"x" * 5000)
"""


@pytest.fixture
def site(folder):
    weed = shutil.which("weed")
    assert weed, "SeaweedFS is not on PATH"
    with ExitStack() as exits:
        switch = exits.enter_context(Host(folder))
        switch.run("ip", "link", "add", "switch", "up", "type", "bridge")
        hosts = {name: exits.enter_context(Host(folder)) for name in ADDRESSES}
        for name, host in hosts.items():
            host.join(switch, ADDRESSES[name])
            host.env |= environment(ENDPOINT)
        server = hosts["s3"].start("unshare", "--mount", "sh", "-c", SEAWEED, weed)
        hosts["scheduler"].dask("scheduler", host=ADDRESSES["scheduler"])
        workers = [hosts[w].dask("worker", SCHEDULER, "--nthreads", 1, host=ADDRESSES[w]) for w in ("w1", "w2")]
        server.says("Start Seaweed S3 API")
        until(lambda: hosts["driver"].run(sys.executable, "-c", MAKE_BUCKET, check=False).returncode == 0)
        for worker in workers:
            worker.says("Registered to")
        yield SimpleNamespace(switch=switch, server=server, **hosts)


def test_a_run_outlives_cut_links_and_can_be_stopped_while_s3_is_frozen(site, folder, write):
    def start(prefix, silence):
        write("cluster.yaml", json.dumps({"address": SCHEDULER, "silence": silence}))
        store = f"s3://runs/{prefix}"
        return site.driver.rollbook("run", job, "--cluster", "cluster.yaml", "--store", store, "--json")

    def cut_the_busy_worker():
        busy = culprit(folder)
        [name] = [name for name in ("w1", "w2") if busy in getattr(site, name).processes()]
        getattr(site, name).plug(site.switch, is_in=False)
        (folder / "go").touch()
        return name

    # A link that comes back in time costs nothing but the wait.
    job = write_job(folder, {"a": walk(fault="wait", times=1)})
    run = start("restored", "5m")
    name = cut_the_busy_worker()
    run.says(f"waiting for worker tcp://{ADDRESSES[name]}")
    getattr(site, name).plug(site.switch, is_in=True)
    expected = undisturbed(job)
    assert run.result()["datasets"] == expected

    # One that stays cut has its worker's task sent to the other.
    for file in ("go", "tally"):
        os.unlink(file)
    run = start("cut", "12s")
    name = cut_the_busy_worker()
    result = run.result()
    assert result["datasets"] == expected
    assert any(f"{ADDRESSES[name]}:" in text and "network was cut" in text for text in result["warnings"])
    getattr(site, name).plug(site.switch, is_in=True)
    site.driver.rollbook("verify", "s3://runs/cut").ends(0)

    site.server.process.send_signal(signal.SIGSTOP)
    run = start("frozen", "5m")
    until(lambda: ":8333" in site.driver.run("ss", "--tcp", "--numeric", "state", "established").stdout)
    run.process.terminate()
    run.ends(143)
