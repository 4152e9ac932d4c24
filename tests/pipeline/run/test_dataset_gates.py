"""Gates on a dataset's metric, and on its gain over another dataset or an earlier version."""

import numpy as np
import pytest
import racers
from racers import payoff, racer
from scipy import stats

import rollbook as rb
from rollbook.tasks.rollout.seeding import reset_seeds


def checks(folder, datasets, *require):
    return rb.run({"store": str(folder / "runs"), "datasets": datasets, "require": list(require)})["require"]


def test_a_gain_is_judged_on_its_whole_interval(folder):
    old, new = np.array([[payoff(seed, skill) for seed in reset_seeds(0, np.arange(100)).tolist()] for skill in (0, 1)])
    low, high = stats.ttest_rel(new, old).confidence_interval()
    percent = 100 / old.mean()
    bounds = [
        ({"at_least": low - 0.1}, True),
        ({"at_least": low + 0.01}, False),
        ({"at_least": f"{(low - 0.1) * percent}%"}, True),
        ({"at_least": f"{(low + 0.01) * percent}%"}, False),
        ({"at_most": high + 0.1}, True),
        ({"at_most": high - 0.01}, False),
    ]
    gates = [{"dataset": "new", "gain_over": "old", "metric": "return"} | bound for bound, _ in bounds]
    found = checks(folder, {"old": racer(0, 100), "new": racer(1, 100)}, *gates)
    assert [check["passed"] for check in found] == [passes for _, passes in bounds]


def test_the_members_of_two_sweeps_are_matched(folder):
    datasets = {name: racer(0, 20) | {"grid": {"s": [1, 2]}, "seed": "{s}"} for name in ("old", "new")}
    found = checks(folder, datasets, {"dataset": "new", "gain_over": "old", "metric": "return", "at_least": 0})
    assert [check["check"] for check in found] == [
        f"new/s={s}: the gain in PERFORMANCE/return over old/s={s} is at least 0" for s in (1, 2)
    ]


def version_gate(folder, skill, episodes=40, version="previous", force=()):
    wanted = {"dataset": "main", "gain_over": {"version": version}, "metric": "return", "at_least": "-10%"}
    job = {"store": str(folder / "runs"), "datasets": {"main": racer(skill, episodes)}, "require": [wanted]}
    [gate] = rb.run(job, force=force)["require"]
    return gate["passed"], gate["held_to"]


def test_a_version_is_held_to_the_last_that_passed(folder, cli):
    assert version_gate(folder, 0) == (True, 0)
    assert version_gate(folder, -3) == (False, 1)
    assert version_gate(folder, -3, episodes=50) == (False, 1)
    assert version_gate(folder, -3, episodes=50, force="main") == (False, 1)
    cli("prune", "runs", "--delete")
    assert version_gate(folder, -2.9) == (False, 1)
    assert version_gate(folder, 1) == (True, 1)
    cli("prune", "runs", "--delete")
    assert version_gate(folder, 1) == (True, 1)
    assert version_gate(folder, -1) == (False, 6)


def test_naming_a_version_accepts_its_loss(folder):
    version_gate(folder, 0)
    assert version_gate(folder, -3) == (False, 1)
    assert version_gate(folder, -3, version=2) == version_gate(folder, -3) == (True, 2)
    assert version_gate(folder, -2.5) == (True, 2)


def test_an_accepted_loss_stays_accepted_when_its_episodes_are_raised(folder):
    version_gate(folder, 0)
    assert version_gate(folder, -3, version=2) == (True, 2)
    assert version_gate(folder, -3, episodes=60) == (True, 3)
    assert version_gate(folder, -6, episodes=60) == (False, 3)


def test_a_version_that_no_gate_judged_is_no_standard(folder):
    version_gate(folder, 0)
    rb.run({"store": "runs", "datasets": {"main": racer(-3, 40)}})
    assert version_gate(folder, -2.9) == (False, 1)


def test_a_plain_gate_takes_any_spelling_and_judges_the_interval(folder):
    names = ["return", "return_mean", "PERFORMANCE/return", "PERFORMANCE/return_mean"]
    mean = np.mean([payoff(seed, 0) for seed in reset_seeds(0, np.arange(20)).tolist()])
    close = [{"dataset": "a", "metric": name, "at_least": mean - 0.01} for name in names]
    clear = [{"dataset": "a", "metric": name, "at_least": -9} for name in ("return", "return_min", "luck", "success")]
    alone = [gate | {"judge": "value"} for gate in close]
    found = checks(folder, {"a": racer(0, 20, reports=True, has_success=True)}, *close, *clear, *alone)
    assert [check["passed"] for check in found] == [False] * 4 + [True] * 8


@pytest.mark.parametrize(
    ("metric", "steps"), [("retrun", 0), ("PERFORMANCE/return_maen", 0), ("success", 21), ("elephants", 1)]
)
def test_a_misspelt_metric_is_refused_before_any_episode_is_stored(folder, metric, steps):
    racers.STEPS.clear()
    with pytest.raises(rb.InputError, match=f"require.0: a has no '{metric}'"):
        checks(folder, {"a": racer(0)}, {"dataset": "a", "metric": metric, "at_least": 0})
    assert len(racers.STEPS) <= 1 + steps  # The first times the simulator.
    assert not (folder / "runs").exists()


GAME = """
    import gymnasium
    import numpy as np

    class Game:
        possible_agents = ["me", "rival"]
        observation_space = action_space = lambda self, agent: gymnasium.spaces.Discrete(9)

        def reset(self, seed=None, options=None):
            self.agents, self.luck = list(self.possible_agents), seed % 100 / 1000
            return dict.fromkeys(self.agents, 0), {}

        def step(self, actions):
            lead, self.agents = actions["me"] - actions["rival"] + self.luck, []
            each = lambda value: dict.fromkeys(self.possible_agents, value)
            return each(0), {"me": lead, "rival": -lead}, each(True), each(False), {}

    def player(weights):
        move = int(open(weights).read())
        return lambda obs: np.full(len(obs), move)
"""


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
def test_a_gain_over_a_version_is_withheld_once_the_opponent_has_changed(folder, write):
    write("game.py", GAME)
    policies = {name: {"factory": "game:player", "kwargs": {"weights": f"{name}.txt"}} for name in ("me", "rival")}
    dataset = {"env": {"factory": "game:Game"}, "policies": policies, "episodes": 200}
    wanted = {"dataset": "match/me", "gain_over": {"version": "previous"}, "metric": "return", "at_least": 0}

    def gate(me, rival):
        write("me.txt", str(me))
        write("rival.txt", str(rival))
        return checks(folder, {"match": dataset}, wanted)[0]

    assert gate(4, 4)["passed"]
    assert gate(5, 4)["passed"]
    worse = gate(3, 0)
    assert not worse["passed"]
    assert "another agent's policy has changed" in worse["found"]
