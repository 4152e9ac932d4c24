"""Games in which the agents take turns."""

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from toys import assert_same_episodes

import rollbook as rb

pytestmark = pytest.mark.filterwarnings("error::rollbook.RollbookWarning")

GAME = "pettingzoo:classic/tictactoe-v3"
MASKED = {"factory": "random", "action_mask": "obs.action_mask"}


def lowest(obs):
    return obs["action_mask"].argmax(axis=1)


def test_tic_tac_toe_between_masked_players_equals_a_plain_loop():
    players = {"player_1": MASKED, "player_2": {"object": lowest, "action_mask": "obs.action_mask"}}
    data = rb.rollout(GAME, players, episodes=20)
    env, outcomes = pettingzoo.make("aec", "classic/tictactoe-v3"), set()
    for number in range(20):
        stored = {name: own[number] for name, own in data.items()}
        seen, rewards = {name: [] for name in stored}, {name: [] for name in stored}
        env.reset()
        for name in env.agent_iter():
            obs, reward, terminated, _, _ = env.last()
            seen[name].append(obs["observation"])
            rewards[name].append(reward)
            if terminated:
                env.step(None)
            elif name == "player_1":
                move = len(seen[name]) - 1
                assert stored[name]["log_prob"][move] == pytest.approx(-np.log(obs["action_mask"].sum()))
                env.step(stored[name]["action"][move])
            else:
                env.step(obs["action_mask"].argmax())
        for name, episode in stored.items():
            np.testing.assert_array_equal(episode["obs.observation"], seen[name][:-1])
            np.testing.assert_array_equal(episode["final_obs.observation"], seen[name][-1])
            assert (episode["reward"].tolist(), bool(episode["terminated"])) == (rewards[name][1:], True)
        outcomes.add(sum(rewards["player_1"]))
    assert outcomes >= {-1, 1}
    again = rb.rollout(GAME, players, episodes=20, num_envs=3, episodes_per_shard=7)
    for name in data:
        assert_same_episodes(data[name], again[name])


def test_a_player_without_the_mask_is_told_so():
    with pytest.warns(rb.RollbookWarning, match="player_2 made moves.*`action_mask: obs.action_mask`"):
        rb.rollout(GAME, {"player_1": MASKED, "player_2": "random"}, episodes=5)


def test_max_steps_counts_an_agents_own_moves():
    for data in rb.rollout(GAME, MASKED, episodes=1, max_steps=2).values():
        batch = data.load()
        assert (batch.length.tolist(), batch["truncated"].all()) == ([2], True)
        assert (batch["final_obs.observation"].sum(axis=(1, 2, 3)) == 4).all()


class Bids(pettingzoo.AECEnv):
    """`a` moves twice, and then `b` once. Each move pays `a` 1 and `b` 10. With `folds`, a's first action 0 ends it."""

    possible_agents = ["a", "b"]

    def __init__(self, folds=False, leaks=False):
        self.folds, self.leaks, self.games = folds, leaks, 0

    def observation_space(self, agent):
        return spaces.Discrete(1000)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.moves + self.leaks * self.games

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves, self.games = ["a", "b"], "a", 0, self.games + 1
        self.rewards, self._cumulative_rewards = dict.fromkeys("ab", 0), dict.fromkeys("ab", 0)
        self.terminations, self.truncations = dict.fromkeys("ab", False), dict.fromkeys("ab", False)
        self.infos = {name: {"moves": 0} for name in "ab"}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.moves += 1
        self._cumulative_rewards[self.agent_selection], self.rewards = 0, {"a": 1, "b": 10}
        self._accumulate_rewards()
        self.terminations = dict.fromkeys("ab", self.moves == 6 or (self.folds and self.moves == 1 and action == 0))
        self.infos = {name: {"moves": self.moves} for name in "ab"}
        self.agent_selection = "aab"[self.moves % 3]


def test_a_move_holds_all_that_is_paid_until_the_next_and_the_first_also_what_came_before():
    paid_before = []

    def recalls(inputs):
        paid_before.append(inputs["paid"][0])
        return np.zeros(len(inputs["paid"]), int)

    recalls.views = {"paid": rb.ViewRequirement("reward", -1)}
    data = rb.rollout(Bids, {"a": recalls, "b": "random"}, episodes=1, check=False)
    a, b = data["a"][0], data["b"][0]
    assert (a["tick"].tolist(), a["reward"].tolist(), paid_before[-4:]) == ([0, 1, 3, 4], [1, 2, 1, 2], [0, 1, 2, 1])
    assert (b["tick"].tolist(), b["reward"].tolist(), b["info.moves"].tolist()) == ([2, 5], [50, 10], [5, 6])


def test_games_in_which_an_agent_never_moves_are_a_doubt():
    with pytest.warns(rb.RollbookWarning, match="ended before b had a move"):
        data = rb.rollout(lambda: Bids(folds=True), "random", episodes=12)
    assert 0 < len(data["b"]) < len(data["a"]) == 12


def test_the_spot_check_finds_a_game_that_carries_state():
    with pytest.warns(rb.RollbookWarning, match="carries state"):
        rb.rollout(lambda: Bids(leaks=True), "random", episodes=6, num_envs=1, fresh_env=False)


def test_a_policy_that_waits_for_its_reset_is_told_that_agents_have_none():
    class Counting:
        moves = 0

        def reset(self):
            self.moves = 0

        def __call__(self, obs):
            self.moves += 1
            return np.array([np.flatnonzero(mask)[self.moves % mask.sum()] for mask in obs["action_mask"]])

    with pytest.warns(rb.RollbookWarning, match=r"with several agents its reset\(\) is never called"):
        rb.rollout("pettingzoo:classic/tictactoe-v3", Counting(), episodes=6, num_envs=2)
