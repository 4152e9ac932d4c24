"""Tasks whose values are known exactly, and a sampler of their episodes. They share no code with the estimators."""

from dataclasses import dataclass, replace

import gymnasium
import numpy as np

import rollbook as rb
from rollbook.storage.keys import content_key
from rollbook.storage.manifest import Manifest
from rollbook.storage.shard import write_shard
from rollbook.storage.spaces import discrete
from rollbook.storage.store import Store
from rollbook.testing import CliffWalkingWall


class TablePolicy:
    def __init__(self, probs):
        self.probs = np.asarray(probs)

    def __call__(self, obs):
        return rb.Categorical(probs=self.probs[obs])


def _choose(rng, probs):
    below = np.cumsum(probs, axis=1)
    return (below < rng.random((len(probs), 1)) * below[:, -1:]).sum(axis=1)


@dataclass(frozen=True)
class Task:
    """`moves` and `rewards` are [state, action, next state]. Entering a state that `ends` terminates."""

    moves: np.ndarray
    rewards: np.ndarray
    ends: np.ndarray
    starts: np.ndarray
    gamma: float
    limit: int | None = None

    def q(self, values):
        return np.einsum("san,san->sa", self.moves, self.rewards) + self.gamma * self.moves @ (values * ~self.ends)

    def values(self, policy):
        """[state] V, by backward induction under a time limit and otherwise by a linear solve."""
        reward = (policy * self.q(np.zeros(len(policy)))).sum(axis=1)
        chain = self.gamma * np.einsum("sa,san->sn", policy, self.moves) * ~self.ends
        if self.limit is None:
            return np.linalg.solve(np.eye(len(policy)) - chain, reward)
        values = np.zeros(len(policy))
        for _ in range(self.limit):
            values = reward + chain @ values
        return values

    def value(self, policy):
        return float(self.starts @ self.values(policy))

    def optimal(self, epsilon=0.0, prefer=0.0):
        """Among equally good actions, it takes the one of highest `prefer`."""
        policy = np.full(self.moves.shape[:2], 1 / self.moves.shape[1])
        for _ in range(20):
            q = self.q(replace(self, limit=None).values(policy))
            best = np.eye(policy.shape[1])[((q > q.max(axis=1, keepdims=True) - 1e-9) * (1 + prefer)).argmax(axis=1)]
            if np.array_equal(policy, best):
                break
            policy = best
        return (1 - epsilon) * policy + epsilon / policy.shape[1]

    def sample(self, policy, episodes, seed):
        rng = np.random.default_rng(seed)
        who, steps = np.arange(episodes), []
        state = rng.choice(len(self.starts), episodes, p=self.starts)
        final = state.copy()
        while len(who) and len(steps) != self.limit:
            action = _choose(rng, policy[state])
            final[who] = after = _choose(rng, self.moves[state, action])
            steps.append((who, state, action, self.rewards[state, action, after]))
            who, state = who[~self.ends[after]], after[~self.ends[after]]
        owner, *rows = map(np.concatenate, zip(*steps, strict=True))
        obs, action, reward = (column[np.argsort(owner, kind="stable")] for column in rows)
        columns = {"length": np.bincount(owner), "terminated": self.ends[final], "truncated": ~self.ends[final]}
        columns |= {"obs": obs, "action": action, "reward": reward, "final_obs": final}
        columns |= {"log_prob": np.log(policy[obs, action]), "action_probs": policy[obs]}
        return rb.Batch(columns, spaces={"obs": discrete(len(policy)), "action": discrete(policy.shape[1])})


def _from_outcomes(outcomes, starts, gamma, limit=None):
    """From Gymnasium's table: outcomes[state][action] lists (chance, next state, reward, terminated)."""
    moves = np.zeros((len(outcomes), len(outcomes[0]), len(outcomes)))
    rewards, ends = np.zeros_like(moves), np.zeros(len(moves), dtype=bool)
    for state, action in np.ndindex(moves.shape[:2]):
        for chance, after, reward, terminated in outcomes[state][action]:
            moves[state, action, after] += chance
            rewards[state, action, after] = reward
            ends[after] |= terminated
    return Task(moves, rewards, ends, np.asarray(starts, dtype=float), gamma, limit)


def cliff():
    def outcome(state, action):
        env = CliffWalkingWall()
        env._state = state
        return [(1.0, *env.step(action)[:3])]

    return _from_outcomes([[outcome(s, a) for a in range(4)] for s in range(48)], np.eye(48)[36], 0.99)


def toy_text(name, limit=None):
    env = gymnasium.make(name).unwrapped
    return _from_outcomes(env.P, env.initial_state_distrib, 0.99, limit)


def sepsis():
    """The task, and its expert's policy."""
    env = gymnasium.make("icu_sepsis:Sepsis/ICU-Sepsis-v2").unwrapped
    tables = env.dynamics
    task = Task(tables["tx_mat"], tables["r_mat"], np.arange(716) >= 713, tables["d_0"], 1.0)
    expert = env.expert_policy + task.ends[:, None]  # It has no rows for the states that end an episode.
    return task, expert / expert.sum(axis=1, keepdims=True)


def clicks(contexts=3, items=34, rate=0.0046):
    """One-step episodes with rare rewards. The last two states are no click and a click."""
    chance = np.random.default_rng(0).gamma(3, size=(contexts + 2, items))
    chance *= rate / chance[:contexts].mean()
    moves = np.zeros((contexts + 2, items, contexts + 2))
    moves[..., -2], moves[..., -1] = 1 - chance, chance
    ends = np.arange(contexts + 2) >= contexts
    return Task(moves, np.broadcast_to(np.eye(contexts + 2)[-1], moves.shape), ends, ~ends / contexts, 1.0)


def random_task(seed, states=4, actions=2, gamma=0.9, limit=None):
    """A task, a behavior and a target near it. Its last state ends an episode."""
    rng = np.random.default_rng(seed)
    moves, ends = rng.dirichlet(np.full(states, 2.0), (states, actions)), np.arange(states) == states - 1
    task = Task(moves, rng.normal(1, 1, moves.shape), ends, ~ends / (states - 1), gamma, limit)
    behavior, other = rng.dirichlet(np.full(actions, 5.0), (2, states))
    return task, behavior, (behavior + other) / 2


def stored(batch, folder, shard_size=None):
    """A batch as a dataset, in shards of `shard_size` episodes."""
    store, size = Store.at(folder), shard_size or len(batch)
    store.create()
    parts = (batch.select(slice(start, start + size)) for start in range(0, len(batch), size))
    entries = [write_shard(store, content_key(np.random.default_rng().random()), {"": part})[""] for part in parts]
    return rb.Dataset(store, Manifest.of("logged", {}, entries))
