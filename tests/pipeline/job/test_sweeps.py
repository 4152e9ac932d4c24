import json
import os
import time

import pytest

import rollbook as rb
from rollbook.pipeline.cli import background

JOB = """
    store: runs
    datasets:
      tries:
        env: {id: CartPole-v1, kwargs: {max_episode_steps: "{step}"}}
        policy:
          path: mödels [old]/{train_seed}/ckpt_{step}.pt2
        episodes: 2
    estimates:
      same: {dataset: tries, target: random, estimators: pdis}
"""


@pytest.fixture
def checkpoint(folder):
    torch = pytest.importorskip("torch")

    def checkpoint(train_seed, step):
        """It nearly always takes the action `train_seed`."""
        layer = torch.nn.Linear(4, 2)
        layer.weight.data.zero_()
        layer.bias.data = 30.0 * torch.eye(2)[train_seed]
        path = folder / "mödels [old]" / str(train_seed) / f"ckpt_{step}.pt2"
        path.parent.mkdir(parents=True, exist_ok=True)
        program = torch.export.export(layer, (torch.zeros(3, 4),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
        torch.export.save(program, path)
        return path

    return checkpoint


def test_each_checkpoint_is_a_dataset_and_a_bad_one_fails_alone(checkpoint, write, cli):
    job = write("job.yaml", JOB)
    assert "no file matches" in cli("run", job).stderr
    checkpoint(1, 3), checkpoint(0, 2)
    result = rb.run(job)
    assert list(result["estimates"]) == ["same/train_seed=0,step=2", "same/train_seed=1,step=3"]
    for name, entry in result["datasets"].items():
        assert rb.open_dataset("runs", name)[0]["action"].tolist() == [int(entry["tags"]["train_seed"])] * int(
            entry["tags"]["step"]
        )

    checkpoint(0, 10)
    write("mödels [old]/0/ckpt_4.pt2", "half a file")
    done = cli("run", job, "--json")
    result = json.loads(done.stdout)
    assert done.returncode == cli("status", "runs").returncode == 1
    assert "ckpt_4.pt2" in done.stderr
    assert list(result["datasets"]) == [f"tries/train_seed={s},step={k}" for s, k in ((0, 2), (0, 10), (1, 3))]
    assert list(result["errors"]) == ["datasets.tries/train_seed=0,step=4"]
    assert result["work"]["rollout"] == {"computed": 1, "reused": 2}


def test_a_sweep_of_nothing_but_bad_checkpoints_is_bad_input(write, cli):
    pytest.importorskip("torch")
    write("mödels [old]/0/ckpt_4.pt2", "half a file")
    assert cli("run", write("job.yaml", JOB)).returncode == 2


def test_watch_leaves_a_checkpoint_that_is_being_written_for_the_next_round(checkpoint, write, cli, monkeypatch):
    monkeypatch.setattr(background, "run_round", background._serve)
    job = write("job.yaml", JOB)

    def seen(*settled):
        for path in settled:
            os.utime(path, (0, time.time() - 7200))
        done = cli("watch", job, "--rounds", 1, "--settle", "1h", "--json")
        result = json.loads(done.stdout)
        steps = {name.rpartition("=")[2]: entry["steps"] for name, entry in result["datasets"].items()}
        return done.returncode, steps, result["waiting"], result["work"]["rollout"]["computed"]

    first = checkpoint(0, 2)
    assert seen() == (0, {}, [str(first)], 0)
    second = write("mödels [old]/0/ckpt_3.pt2", "half a file")
    assert seen(first) == (0, {"2": 4}, [str(second)], 1)
    assert seen(checkpoint(0, 3)) == (0, {"2": 4, "3": 6}, [], 1)


def test_watch_leaves_an_estimate_whose_target_is_being_written_for_the_next_round(checkpoint, write, cli, monkeypatch):
    monkeypatch.setattr(background, "run_round", background._serve)
    job = write(
        "job.yaml",
        """
        store: runs
        datasets:
          tries: {env: CartPole-v1, policy: random, episodes: 2}
        estimates:
          same: {dataset: tries, target: random, estimators: pdis}
          latest: {dataset: tries, target: "mödels [old]/0/ckpt_1.pt2", estimators: pdis}
        """,
    )

    def seen():
        done = cli("watch", job, "--rounds", 1, "--settle", "1h", "--json")
        result = json.loads(done.stdout)
        return done.returncode, list(result["datasets"]), list(result["estimates"]), result["waiting"]

    half = write("mödels [old]/0/ckpt_1.pt2", "half a file")
    assert seen() == (0, ["tries"], ["same"], [str(half)])
    os.utime(checkpoint(0, 1), (0, time.time() - 7200))
    assert seen() == (0, ["tries"], ["same", "latest"], [])
