"""What Rollbook asks of SLURM, with scripts in place of its commands. They heed what the manual pages say."""

import os
from types import SimpleNamespace

import pytest

from rollbook.pipeline.engine.schedulers import batch_queue, connection, slurm
from rollbook.pipeline.maintenance.status import record_queued, run_status
from rollbook.storage.store import Store

SQUEUE = """\
    #!/bin/sh
    [ -n "$SQUEUE_PARTITION$SQUEUE_STATES$SQUEUE_ACCOUNT" ] && exit 0
    case "$*" in
        *--clusters=east*) printf 'CLUSTER: east\\n7 PENDING (Priority)\\n' ;;
        *) echo '5 RUNNING (None)' ;;
    esac
"""


@pytest.fixture(autouse=True)
def commands(write, folder, monkeypatch):
    write("bin/squeue", SQUEUE).chmod(0o755)
    write("bin/sbatch", "#!/bin/sh\necho '7;east'").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"))  # So that no real command can be reached.
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_", "SQUEUE_"))]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("variable", ["SQUEUE_PARTITION", "SQUEUE_STATES", "SQUEUE_ACCOUNT"])
def test_a_users_filters_hide_no_job(monkeypatch, variable):
    monkeypatch.setenv(variable, "other")
    assert slurm.queued_jobs() == {"5": "RUNNING"}


@pytest.mark.parametrize("directive", ["-M east", "-Meast", "--clusters=east", "--qos=long --cluster east", None])
def test_workers_on_another_cluster_are_watched_and_cancelled_there(monkeypatch, directive):
    manager = connection.load_manager("dask_jobqueue.SLURMCluster")
    if directive is None:
        monkeypatch.setenv("SBATCH_CLUSTERS", "east")
    options = {"job_extra_directives": ["--mem=1G", "--cluster-constraint=big", directive or "--exclusive"]}
    job = batch_queue.with_site_settings(manager, options)["job_cls"]
    assert job.cancel_command == "scancel --clusters=east"
    cluster = SimpleNamespace(job_cls=job, workers={"w": SimpleNamespace(job_id="7")}, observed=set())
    watch = batch_queue.QueueWatch(cluster)
    watch._look()
    assert watch.explain_wait() == "SLURM shows 1 of its jobs as PENDING (Priority)."


def test_a_driver_queued_on_another_cluster_is_not_taken_for_lost(folder):
    store = Store.at(folder / "runs")
    store.create()
    record_queued(store, "20270101T000000.000000-abcdef", slurm.submit("", ["--clusters=east"]))
    status = run_status(store)
    assert (status["state"], status["slurm_job"]) == ("queued", "7")
