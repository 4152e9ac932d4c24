"""What was stored once must open whole: from a released format, and from another stack of libraries."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from toys import assert_same_episodes

import rollbook as rb

FIXTURE = Path(__file__).resolve().parent.parent / "data" / "format-1"


@pytest.fixture
def released(folder):
    """A copy of the committed store. The expected values follow from the files in its `job` folder."""
    return shutil.copytree(FIXTURE, folder / "copy") / "store"


def test_format_1_rollouts_open_whole(released):
    assert [len(rb.open_dataset(released, "walks", version=version)) for version in (1, 2)] == [5, 4]
    data = rb.open_dataset(released, "walks", version=1)
    assert data.to_xarray()["obs.image"].values.dtype == np.uint8
    for episode in data:
        steps = np.arange(1, int(episode["seed"]) % 3 + 2)
        assert episode["reward"].tolist() == (episode["obs.t"] + 1).tolist() == steps.tolist()
        assert (episode["final_obs.image"] == 80 * steps[-1]).all()
        assert (episode["terminated"], episode["truncated"]) == (True, False)
        assert episode["log_prob"] == pytest.approx(stats.norm(0, 2).logpdf(episode["action"][:, 0]))
        assert episode["applied_action"].tolist() == episode["action"].clip(-1, 1).tolist()
        assert episode["info.late"][episode["has.info.late"]].tolist() == [0.5] * (len(steps) == 3)
        assert data.labels["reset_info.road"][episode["reset_info.road"]] == ["wet", "dry"][episode["seed"] % 2]
        assert episode["report.SAFETY/torque"].tolist() == [[t, -t] for t in steps]
        assert episode["episode.SAFETY/torque"].tolist() == [steps[-1], -1]
    agent = rb.open_dataset(released, "team/b").load()
    assert (agent["reward"].tolist(), agent["env_episode"].tolist()) == ([2, 2], [0, 1])


def test_format_1_logs_open_whole(released):
    log = rb.open_dataset(released, "logged").load()
    assert [log.labels["episode.id"][code] for code in log["episode.id"]] == ["u1", "u2", "u3"]
    assert (log["reward"].tolist(), log.finished.tolist()) == ([1, 2, 4, 8], [True, True, False])
    assert log["obs"].ravel().tolist() == [0.5, 1.5, 2.5, 3.5]
    assert [log.labels["action"][code] for code in log["action"]] == ["left", "right", "right", "left"]
    assert log["has.info.région"].tolist() == [True, True, True, False]


@pytest.mark.filterwarnings("ignore:.*unfinished")
def test_format_1_verifies_shows_and_reprocesses(released, cli):
    pdis = ((1 + 0.9 * 2 * 2) + 4) / 2
    assert cli("verify", released).returncode == 0
    assert json.loads(cli("show", released, "--json").stdout)["estimates"]["uniform"]["pdis"][
        "v_target"
    ] == pytest.approx(pdis)
    assert cli("report", released, "-o", "report.html").returncode == 0
    (released.parent / "job" / "things.py").unlink()
    result = rb.reprocess(released.parent / "job" / "job.yaml")
    assert result["estimates"]["uniform"]["pdis"]["v_target"] == pytest.approx(pdis)
    assert result["datasets"]["walks"]["metrics"]["SAFETY/torque_mean"] == [1.75, -1]


@pytest.mark.skipif("ROLLBOOK_OTHER_PYTHON" not in os.environ, reason="`make test-newest` runs this")
@pytest.mark.filterwarnings("ignore:.*unfinished")
@pytest.mark.parametrize("writes_here", [True, False])
def test_a_store_written_on_one_stack_opens_on_the_other(released, writes_here):
    writer, reader = (sys.executable, os.environ["ROLLBOOK_OTHER_PYTHON"])[:: 1 if writes_here else -1]
    job = released.parent / "job" / "job.yaml"

    def rollbook(python, *arguments):
        return subprocess.run([python, "-m", "rollbook", *arguments], check=True, capture_output=True).stdout

    written = json.loads(rollbook(writer, "run", job, "--store", "new", "--json"))
    shutil.rmtree("new/derived")
    rollbook(reader, "verify", "new")
    read = json.loads(rollbook(reader, "reprocess", job, "--store", "new", "--json"))
    for name, dataset in written["datasets"].items():
        assert read["datasets"][name]["metrics"] == dataset["metrics"]
    assert_same_episodes(rb.open_dataset("new", "logged"), rb.open_dataset(released, "logged"))
