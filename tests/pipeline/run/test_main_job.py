import json
import subprocess
import sys
from pathlib import Path

import dask
import gymnasium as gym
import numpy as np
import pytest
from toys import Counter, assert_same_episodes

import rollbook as rb

pytestmark = pytest.mark.slow

CLUSTER = Path(__file__).resolve().parents[3] / "cluster.yaml"

POLICIES = """
    import numpy as np
    import rollbook as rb
    from helpers.gains import GAIN

    def linear(weights):
        w = GAIN * np.loadtxt(weights)
        return lambda obs: rb.Categorical(logits=np.stack([0 * obs[:, 0], obs @ w], axis=1))
"""
JOB = """
    store: runs
    datasets:
      baseline:
        env: CartPole-v1
        policy: {{factory: "policies:linear", kwargs: {{weights: best.txt}}}}
        episodes: {episodes}
        episodes_per_shard: 10
    {more}
"""


@pytest.fixture
def job(write):
    write("jöb one/policies.py", POLICIES)
    write("jöb one/helpers/gains.py", "GAIN = 1.0")
    write("jöb one/best.txt", "0 0 3 0.75")
    return lambda episodes=20, more="": write("jöb one/job.yaml", JOB.format(episodes=episodes, more=more))


def computed(result):
    return {kind: counts["computed"] for kind, counts in result["work"].items() if counts["computed"]}


def test_metrics_equal_a_plain_loop(job, cli):
    path = job(25, "metrics: {tilt: {of: obs, single_episode: abs_max, multi_episode: [max], scope: debug}}")
    done = cli("run", path, "--json")
    assert "25 of 25 episodes" in done.stderr
    summary = json.loads(done.stdout)["datasets"]["baseline"]
    episodes = list(rb.open_dataset(path.parent / "runs", "baseline"))
    returns = [episode["reward"].sum() for episode in episodes]
    assert (summary["episodes"], summary["steps"]) == (25, sum(len(episode["reward"]) for episode in episodes))
    assert summary["metrics"]["PERFORMANCE/return_mean"] == pytest.approx(np.mean(returns))
    assert summary["metrics"]["PERFORMANCE/return_std"] == pytest.approx(np.std(returns))
    assert summary["stderr"]["PERFORMANCE/return_mean"] == pytest.approx(np.std(returns, ddof=1) / 5)
    assert summary["metrics"]["DEBUG/tilt_max"] == np.abs(np.vstack([e["obs"] for e in episodes])).max(axis=0).tolist()
    for arguments in (["run", path], ["show", path.parent / "runs"], ["show", path.parent / "runs", "baseline"]):
        assert f"{np.mean(returns):.4g}" in cli(*arguments).stdout
    assert json.loads(cli("list", path.parent / "runs", "--json").stdout)["datasets"]["baseline"]["shards"] == 3


def test_only_missing_work_is_done(job, folder):
    first = rb.run(job())
    assert computed(first) == {"rollout": 2, "reduce": 2}
    again = rb.run(job())
    assert again["datasets"] == first["datasets"]
    assert computed(again) == {}
    assert again["work"]["rollout"]["reused"] == again["work"]["reduce"]["reused"] == 2
    assert computed(rb.run(job(25))) == {"rollout": 1, "reduce": 1}
    assert computed(rb.run(job(25, "metrics: {push: {of: action}}"))) == {"reduce": 3}
    for episodes in (13, 31):
        assert rb.run(job(episodes))["work"]["rollout"]["computed"] == (episodes > 25)
        rb.run(job(episodes), store=f"fresh{episodes}")
        assert_same_episodes(
            rb.open_dataset("jöb one/runs", "baseline"), rb.open_dataset(f"fresh{episodes}", "baseline")
        )
    assert len(rb.open_dataset("jöb one/runs", "baseline", version=1)) == 20
    (folder / "jöb one").rename("moved")
    assert computed(rb.run("moved/job.yaml")) == {}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("helpers/gains.py", "GAIN = 0.0"),
        ("best.txt", "0 0 0 0.00"),
        ("policies.py", POLICIES.replace("GAIN *", "0.00 *")),
    ],
)
def test_an_edit_of_the_same_size_takes_effect_at_once(job, write, name, text):
    rb.run(job())
    write(f"jöb one/{name}", text)
    result = rb.run(job())
    assert (result["work"]["rollout"]["computed"], result["datasets"]["baseline"]["version"]) == (2, 2)
    assert (rb.open_dataset("jöb one/runs", "baseline").load()["action_probs"] == 0.5).all()


def test_depends_on_covers_files_that_code_opens_itself(write):
    write(
        "own.py",
        """
        def make():
            action = int(open("data/a.txt").read())
            return lambda obs: [action] * len(obs)
        """,
    )
    for action in (0, 1):
        write("data/a.txt", str(action))
        data = rb.rollout("CartPole-v1", "own:make", episodes=1, store="runs", depends_on="data/*.txt")
        assert set(data[0]["action"]) == {action}


def test_live_objects_are_reused_only_on_the_users_word(folder):
    def actions(action, **options):
        return set(
            rb.rollout("CartPole-v1", lambda obs: np.full(len(obs), action), episodes=1, store="runs", **options)[0][
                "action"
            ]
        )

    assert [actions(0), actions(1), actions(0, key="v1")] == [{0}, {1}, {0}]
    with pytest.warns(rb.RollbookWarning, match="policy no longer gives.*Change `key`"):
        assert actions(1, key="v1") == {0}
    assert actions(1, key="v2") == {1}


def test_a_torch_mlp_runs_on_threads_and_on_the_committed_cluster(write, cli):
    pytest.importorskip("torch")
    write(
        "networks.py",
        """
        import torch
        from torch import nn

        def mlp():
            torch.manual_seed(0)
            hidden = nn.Linear(4, 64), nn.Tanh(), nn.Dropout(), nn.Linear(64, 64), nn.Tanh()
            return nn.Sequential(*hidden, nn.Linear(64, 2))
        """,
    )
    path = write("job.yaml", "datasets: {a: {env: CartPole-v1, policy: 'networks:mlp', episodes: 2_000}}")
    assert cli("run", path, "--store", "threads").returncode == 0
    assert cli("run", path, "--store", "cluster", "--cluster", CLUSTER).returncode == 0
    threads, cluster = (rb.open_dataset(store, "a").load() for store in ("threads", "cluster"))
    # Rounding in a batched network can tip a rare action.
    assert len(threads) == len(cluster) == 2000
    assert (threads["length"] == cluster["length"]).mean() > 0.995


def test_the_xarray_view_is_lazy_and_spans_shards(job):
    rb.run(job(25))
    data = rb.open_dataset("jöb one/runs", "baseline")
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("it computed")):
        view = data.to_xarray()
    assert (view.sizes["episode"], view.sizes["step"], view["seed"].dims) == (25, data.steps, ("episode",))
    for name, values in data.load().columns.items():
        np.testing.assert_array_equal(view[name].values, values, strict=True)


@pytest.mark.parametrize("culprit", ["environment", "policy"])
def test_a_users_exception_names_the_episode_and_keeps_finished_shards(write, cli, folder, culprit):
    write(
        "faulty.py",
        f"""
        import os
        import numpy as np
        from toys import Counter

        def trip(part, seed):
            if part == {culprit!r} and seed == 105 and os.path.exists({str(folder / "broken")!r}):
                raise ZeroDivisionError("the user's own words")

        class Env(Counter):
            def reset(self, *, seed=None, options=None):
                return super().reset(seed=seed)[0] + seed, {{}}

            def step(self, action):
                trip("environment", self.seed)
                return super().step(action)

        def policy():
            return lambda obs: np.array([trip("policy", row[0]) or 0 for row in obs])
        """,
    )
    dataset = {"env": {"factory": "faulty:Env"}, "policy": "faulty:policy", "seeds": list(range(100, 164))}
    path = write("job.yaml", json.dumps({"store": "runs", "datasets": {"a": dataset}}))
    write("broken", "")
    done = cli("run", path)
    assert done.returncode == 1
    for words in ("episode 5 (seed 105)", "faulty.py", "in trip", "ZeroDivisionError: the user's own words"):
        assert words in done.stderr
    assert "loop.py" not in done.stderr
    kept = len(list(folder.glob("runs/shards/*")))
    (folder / "broken").unlink()
    result = rb.run(path)
    assert result["work"]["rollout"]["reused"] == kept >= 1
    assert result["datasets"]["a"]["episodes"] == 64


def test_heavy_libraries_load_only_when_needed(job, write):
    def loaded(*arguments):
        line = [sys.executable, "-X", "importtime", "-m", "rollbook", *arguments]
        trace = subprocess.run(line, capture_output=True, text=True, check=True).stderr
        return {row.split("|")[-1].strip() for row in trace.splitlines()}

    assert not loaded("--help") & {"numpy", "dask", "torch"}
    assert loaded("run", job()) & {"zarr", "torch"} == {"zarr"}
    assert not loaded("run", job()) & {"torch", "scipy", "distributed", "pyarrow", "pandas"}
    plain = write("plain.yaml", "{store: plain, datasets: {a: {env: CartPole-v1, policy: random, episodes: 2}}}")
    rb.run(plain)
    assert not loaded("run", plain) & {"torch", "zarr", "scipy", "distributed", "pyarrow", "pandas"}


def test_evaluate_needs_no_job_file(cli, folder):
    done = cli("evaluate", "CartPole-v1", "random", "--episodes", 5, "--max-steps", 3, "--json")
    [dataset] = json.loads(done.stdout)["datasets"].values()
    assert (dataset["steps"], dataset["metrics"]["STATISTIC/truncation_rate_mean"]) == (15, 1)
    assert not list(folder.iterdir())


def test_an_environment_registered_from_a_script_reaches_workers(client, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Scripted", Counter, raising=False)
    monkeypatch.setitem(gym.registry, "Scripted-v0", gym.envs.registration.EnvSpec("Scripted-v0", "__main__:Scripted"))
    assert rb.rollout("Scripted-v0", "random", episodes=1, cluster=client)[0]["reward"].tolist() == [1, 2, 3]


def test_an_edit_reloads_the_modules_that_share_it_and_no_others(write):
    write("apart.py", "def make():\n    return lambda obs: [0] * len(obs)")
    for name in ("first", "second"):
        write(f"{name}.py", "from common import ACTION\ndef make():\n    return lambda obs: [ACTION] * len(obs)")
    rb.rollout(Counter, "apart:make", episodes=1)
    apart = sys.modules["apart"]
    for action in (0, 1):
        write("common.py", f"ACTION = {action}")
        for name in ("first", "second"):
            assert set(rb.rollout(Counter, f"{name}:make", episodes=1)[0]["action"]) == {action}
    assert sys.modules["apart"] is apart
