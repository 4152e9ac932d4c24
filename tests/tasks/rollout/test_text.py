"""Text as observations and actions, and the example of an agent behind a server."""

import runpy
import shutil
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rollbook as rb

pytestmark = pytest.mark.filterwarnings("error::rollbook.RollbookWarning")

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "language_agent"
TEXTS = ["", " naïve 🙂 ", "007", "=1+1", "two\nlines", "nul\0", "long " * 200]


class Echo(gymnasium.Env):
    """Pays for saying back what it says, which is each of TEXTS in turn, from the seed's."""

    observation_space = spaces.Dict(said=spaces.Text(1000), place=spaces.Box(0, 9, ()))
    action_space = spaces.Text(1000)

    def reset(self, *, seed=None, options=None):
        self.place, self.time = seed % len(TEXTS), 0
        return self.obs(), {}

    def obs(self):
        return {"said": TEXTS[self.place], "place": np.float32(self.place)}

    def step(self, action):
        reward = self.reward(action)
        self.place, self.time = (self.place + 1) % len(TEXTS), self.time + 1
        return self.obs(), reward, False, self.time == 3, {}

    def reward(self, action):
        return float(type(action) is str and action == TEXTS[self.place])


class Quiz(Echo):
    action_space = spaces.Discrete(2)

    def reward(self, action):
        return float(action == len(TEXTS[self.place]) % 2)


def echo(obs):
    assert all(type(text) is str for text in obs["said"])
    return list(obs["said"])


def test_text_reaches_the_policy_the_environment_and_the_store_unchanged():
    data = rb.rollout(Echo, echo, seeds=list(range(7)), episodes_per_shard=4, num_envs=2)
    for seed, episode in enumerate(data):
        said = [TEXTS[(seed + time) % len(TEXTS)] for time in range(4)]
        assert episode["obs.said"].tolist() == episode["action"].tolist() == said[:3]
        assert episode["final_obs.said"] == said[3]
        assert episode["reward"].sum() == 3
        assert "log_prob" not in episode
    assert data.to_pandas()["action"].tolist()[:3] == TEXTS[:3]


def test_exported_text_can_be_imported_again(folder):
    data = rb.rollout(Echo, echo, seeds=[1, 2], episodes_per_shard=2)
    again = rb.import_logs(rb.export(data, "echo.parquet")).to_pandas()
    assert again["action"].tolist() == again["obs.said"].tolist() == [*TEXTS[1:4], *TEXTS[2:5]]


def test_text_has_views_and_chunks():
    class Late:
        views = {"last": rb.ViewRequirement("obs.said", -1)}

        def __call__(self, views):
            return [[text, f"{text}!"] for text in views["last"]]

    [episode] = rb.rollout(Echo, {"object": Late(), "chunk": 2}, seeds=[1])
    assert episode["action"].tolist() == ["", "!", TEXTS[2]]


def test_a_target_reads_text():
    data = rb.rollout(Quiz, "random", episodes=200, episodes_per_shard=100)
    result = rb.estimate(data, lambda obs: [len(text) % 2 for text in obs["said"]], gamma=1)
    low, high = result["pdis"]["interval"]
    assert low < 3 < high


@pytest.mark.parametrize(
    ("policy", "message"),
    [(lambda obs: [None] * len(obs["said"]), "list of str"), (lambda obs: "one", "shape"), ("random", "need bounds")],
)
def test_an_action_that_is_no_text_is_refused(policy, message):
    with pytest.raises(rb.InputError, match=message):
        rb.rollout(Echo, policy, episodes=2)


def test_the_example_asks_a_server_for_many_episodes_at_once(folder, monkeypatch):
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("runs"))
    token, in_flight, together = "open-sesame-4417", [], threading.Event()

    class Server(runpy.run_path("server.py")["Server"]):
        def answer(self, prompt, seed):
            in_flight.append(prompt)
            if len(in_flight) > 1:
                together.set()
            together.wait(0.2)
            in_flight.pop()
            return super().answer(prompt, seed)

    monkeypatch.setenv("AGENT_TOKEN", token)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server(0, token) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        job = Path("job.yaml").read_text().replace("8123", str(server.server_port)).replace(": 40", ": 8")
        results = []
        try:
            for version in ("model-v1", "model-v1", "model-v2"):
                Path("job.yaml").write_text(job.replace("model-v1", version))
                results.append(rb.run("job.yaml"))
        finally:
            server.shutdown()
    assert together.is_set()
    assert [result["work"]["rollout"]["computed"] for result in results] == [1, 0, 1]
    assert 0 < results[0]["datasets"]["agent"]["metrics"]["PERFORMANCE/success_mean"] <= 1
    assert rb.open_dataset("runs/language_agent", "agent")[0]["action"][0].startswith("I say ")
    assert not [path for path in Path("runs").rglob("*") if path.is_file() and token.encode() in path.read_bytes()]
