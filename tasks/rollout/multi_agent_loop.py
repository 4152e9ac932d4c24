"""Steps environments with PettingZoo's parallel API, with one batched policy call an agent a tick.

An agent's episode runs from the tick when it appears in `env.agents` to the one that ends it or removes it.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ...storage.batch import Batch
from ...storage.doubts import Doubt, Spoils
from ...storage.errors import InputError, RollbookError, RunError
from ...storage.notes import Notes, merged, noted
from ..batches.spaces import stack, unstack
from ..environments.reporters import direct_reports
from ..environments.simulator import Simulator
from ..policies.acting import Actor, TimeStep
from ..policies.policy import Policy
from ..support.heartbeat import heartbeat
from ..usercode.code import user_traceback
from .buffer import RolloutBuffer
from .costs import ACTING_CLOCK
from .loops import Rollout
from .recipe import Recipe
from .report_buffer import ReportBuffer, episode_reports
from .seeding import agent_seed, noise, noise_streams
from .stepper import NO_TIME_LIMIT

MAX_AGENTS = 1024

IDLE_REWARD = Doubt(
    "idle reward",
    "the environment rewarded agents on ticks when they did not act, before they joined or after they "
    "left. Those rewards belong to no step, so they are not stored or counted in returns. If they do not belong to "
    "the score, say `accept: [idle_reward]`.",
    Spoils.DECISIONS,
)
_POLICY_REPORTERS = Doubt(
    "policy's reporters",
    "with several agents, a policy's reporters are not recorded. Return the values beside the actions instead.",
    Spoils.NOTHING,
)


@dataclass
class _Life:
    """One agent's running episode: its number on the agent's buffer, and what it acts on next."""

    number: int
    obs: Any
    info: Mapping[str, Any]
    time: int = 0


@dataclass
class World:
    """One environment's running episode, numbered within the shard.

    Attributes:
        answer: What `step` last returned.
        agent_episodes: For each agent's episode within it, the agent, that episode's number and its first tick.
    """

    slot: int
    episode: int
    tick: int = 0
    lives: dict[Any, _Life] = field(default_factory=dict)
    actions: dict[Any, Any] = field(default_factory=dict)
    answer: Sequence[Mapping[Any, Any]] = ()
    agent_episodes: list[tuple["_Agent", int, int]] = field(default_factory=list)


class _Agent:
    """An agent in all of a shard's episodes. `joined` has the environment episode of each of its own."""

    def __init__(self, recipe: Recipe, episodes: range, simulator: Simulator, agent: Any, width: int) -> None:
        self.spaces = simulator.agent_spaces(agent)
        policy = Policy(recipe.policy_of(str(agent)), self.spaces)
        self.actor = Actor(policy, width, recipe.action_transform, can_wait=False)
        self.streams = noise_streams(agent_seed(recipe.seed, str(agent)), np.arange(episodes.start, episodes.stop))
        self.buffer, self.reports = RolloutBuffer(), ReportBuffer(range(episodes.start, sys.maxsize))
        self.joined: list[int] = []


def run_agents(recipe: Recipe, episodes: range, simulators: list[Simulator]) -> Rollout:
    """Each agent's share of `episodes`. Each of `simulators` runs one at a time."""
    return AgentLoop(recipe, episodes, simulators).run()


class AgentLoop:
    """On each tick, every agent that is there acts. `_open` and `_tick` are what a game of turns does otherwise."""

    def __init__(self, recipe: Recipe, episodes: range, simulators: list[Simulator]) -> None:
        self.recipe, self.episodes, self.simulators = recipe, episodes, simulators
        self.seeds: list[int] = recipe.reset_seeds(episodes).tolist()
        self.values = recipe.values(episodes)
        # Several of PettingZoo's own environments repeat from a seed only as a new instance.
        self.fresh = recipe.environment.fresh is not False and not simulators[0].borrowed
        self.agents: dict[Any, _Agent] = {}
        self.doubts: set[Doubt] = set()

    def run(self) -> tuple[dict[str, Batch], Notes]:
        waiting = iter(range(len(self.episodes)))
        worlds = [self._begin(slot, next(waiting)) for slot in range(len(self.simulators))]
        while worlds:
            steps = sum(len(world.lives) for world in worlds)
            self._tick(worlds)
            free = [world.slot for world in worlds if not world.lives]
            worlds = [world for world in worlds if world.lives]
            worlds += [self._begin(slot, episode) for slot, episode in zip(free, waiting, strict=False)]
            heartbeat(len(free), steps)
        groups: dict[str, Batch] = {}
        notes: Notes = {"acting": {str(name): self.agents[name].actor.summary for name in sorted(self.agents, key=str)}}
        for name in sorted(self.agents, key=str):
            groups[str(name)], own = self._finish(self.agents[name])
            notes = merged(own, notes)
        return groups, notes | noted(sorted(self.doubts, key=lambda doubt: doubt.code))

    def _begin(self, slot: int, episode: int) -> World:
        world = World(slot, episode)
        with self._blaming(world):
            if self.recipe.environment.varied or (self.fresh and episode >= len(self.simulators)):
                self.recipe.environment.renew(self.simulators, slot, self.values[episode])
            env, reporters = self.simulators[slot].env, self.simulators[slot].reporters
            reporters.reset_episode()
            with reporters.running():
                answer = self.recipe.reset(env, self.seeds[episode], self.values[episode])
            reporters.start_recording()
            if not env.agents:
                raise ValueError("env.agents is empty after reset")
            self._open(world, answer)
        return world

    def _open(self, world: World, answer: Any) -> None:
        for name, (obs, info) in self.simulators[world.slot].first_to_act(answer).items():
            self._join(world, name, obs, info)

    def _join(self, world: World, name: Any, obs: Any, info: Mapping[str, Any]) -> None:
        if name not in self.agents:
            if len(self.agents) == MAX_AGENTS:
                raise InputError(f"the environment has over {MAX_AGENTS:,} agents' names, which is the limit.")
            if str(name) in ("", *map(str, self.agents)):
                raise InputError(f"agent {name!r} cannot name a dataset: as text, it is empty or another agent's name.")
            self.agents[name] = _Agent(
                self.recipe, self.episodes, self.simulators[world.slot], name, len(self.simulators)
            )
        agent = self.agents[name]
        life = world.lives[name] = _Life(len(agent.joined), obs, info)
        agent.joined.append(world.episode)
        world.agent_episodes.append((agent, life.number, world.tick))
        if info:
            agent.buffer.episodes.add_values("reset_info", np.array([life.number]), [info])

    def _tick(self, worlds: Sequence[World]) -> None:
        present: dict[Any, list[World]] = {}
        for world in worlds:
            world.actions = dict.fromkeys(world.lives)
            for name in world.lives:
                present.setdefault(name, []).append(world)
        turns = [(name, where, *self._act(name, where)) for name, where in present.items()]
        for world in worlds:
            simulator = self.simulators[world.slot]
            simulator.reporters.time = world.tick
            with self._blaming(world), simulator.reporters.running():
                obs, rewards, terminations, truncations, infos = simulator.env.step(dict(world.actions))
                world.answer = obs, rewards, terminations, truncations, infos
        for name, where, now, columns in turns:
            self._record(name, where, now, columns)
        for world in worlds:
            with self._blaming(world):
                self._advance(world)

    def _act(self, name: Any, worlds: Sequence[World]) -> tuple[TimeStep, dict[str, Any]]:
        """Choose an agent's action in each of `worlds`. Gives what it saw, and the columns to store."""
        agent, lives = self.agents[name], [world.lives[name] for world in worlds]
        try:
            obs = stack(agent.spaces["obs"], "obs", [life.obs for life in lives])
        except (ValueError, TypeError, LookupError):
            for world, life in zip(worlds, lives, strict=True):
                with self._blaming(world, name):
                    stack(agent.spaces["obs"], "obs", [life.obs])
            raise
        ticks = np.array([world.tick for world in worlds])
        now = TimeStep(
            np.array([world.slot for world in worlds]),
            np.array([life.time for life in lives]),
            obs,
            [life.info for life in lives],
            partial(noise, agent.streams[[world.episode for world in worlds]], ticks),
            lambda row: self._locate(worlds[row], name),
        )
        with direct_reports(lambda: self.doubts.add(_POLICY_REPORTERS)):
            actions, columns = ACTING_CLOCK.act(agent.actor, now)
        for world, action in zip(worlds, unstack(actions), strict=True):
            world.actions[name] = action
        return now, columns | {"tick": ticks}

    def _record(self, name: Any, worlds: Sequence[World], now: TimeStep, columns: dict[str, Any]) -> None:
        agent, rewards, infos = self.agents[name], np.empty(len(worlds)), []
        for row, world in enumerate(worlds):
            with self._blaming(world, name):
                if name not in world.answer[1]:
                    raise ValueError("it acted, but step gave it no reward")
                rewards[row] = float(np.asarray(world.answer[1][name]).item())
                infos.append(world.answer[4].get(name) or {})
        columns["reward"] = rewards
        numbers = np.array([world.lives[name].number for world in worlds])
        rows = agent.buffer.add_step(numbers, now.time, {**now.obs, **columns})
        if any(infos):
            agent.buffer.steps.add_values("info", rows, infos)
        agent.actor.observe(now, columns)

    def _advance(self, world: World) -> None:
        """End the agents that this tick ended, and admit those that it brought."""
        simulator = self.simulators[world.slot]
        obs, rewards, terminations, truncations, infos = world.answer
        at_limit, listed = world.tick + 1 == simulator.limit, dict.fromkeys(simulator.env.agents)
        staying = [name for name in listed if not (terminations.get(name) or truncations.get(name))]
        if at_limit and staying and not simulator.has_own_limit:
            self.doubts.add(NO_TIME_LIMIT)
        active = dict.fromkeys(() if at_limit else staying)
        for name in [name for name in world.lives if name not in active]:
            terminated = bool(terminations.get(name))
            self._leave(
                world, name, obs.get(name), terminated, bool(truncations.get(name)) or at_limit or not terminated
            )
        world.tick += 1
        for name in active:
            if (life := world.lives.get(name)) is None:
                self._join(world, name, obs[name], infos.get(name) or {})
            else:
                life.obs, life.info, life.time = obs[name], infos.get(name) or {}, life.time + 1
        if any(np.any(reward) for name, reward in rewards.items() if name not in world.actions):
            self.doubts.add(IDLE_REWARD)
        if not active:
            self._share_reports(world)

    def _share_reports(self, world: World) -> None:
        """Reporters belong to the environment, so every agent's episode gets all that they said."""
        reporters = self.simulators[world.slot].reporters
        reports = episode_reports(reporters, reporters.stop_recording())
        for agent, number, first_tick in world.agent_episodes:
            agent.reports.add(number, reports, first_step=first_tick)

    def _leave(self, world: World, name: Any, last: Any, terminated: bool, truncated: bool) -> None:
        agent, row = self.agents[name], np.array([world.lives.pop(name).number])
        columns = {"terminated": np.array([terminated]), "truncated": np.array([truncated])}
        if last is not None:
            columns |= stack(agent.spaces["obs"], "final_obs", [last])
        for column, values in columns.items():
            agent.buffer.episodes.add(column, row, values)

    def _finish(self, agent: _Agent) -> tuple[Batch, Notes]:
        joined = np.array(agent.joined)
        origins = {"env_episode": joined + self.episodes.start, "seed": np.array(self.seeds, np.uint64)[joined]}
        batch = agent.buffer.finish(agent.spaces).with_columns(origins)
        batch, notes = agent.reports.finish(batch, {"skipped": agent.buffer.skipped})
        scenarios, seeds = self.recipe.scenarios, origins["seed"]
        batch, notes = scenarios.added_to(batch, origins["env_episode"], seeds), merged(notes, scenarios.notes)
        if (np.diff(joined) < 0).any():
            batch = replace(batch.select(np.argsort(joined, kind="stable")), positions=None)
        return batch, notes

    def _locate(self, world: World, name: Any = None) -> str:
        where = f"episode {self.episodes[world.episode]} (seed {self.seeds[world.episode]}), tick {world.tick}"
        return where if name is None else f"{where}, agent {name}"

    @contextmanager
    def _blaming(self, world: World, name: Any = None) -> Iterator[None]:
        try:
            yield
        except RollbookError:
            raise
        except (Exception, SystemExit) as error:
            raise RunError(
                f"the environment failed at {self._locate(world, name)}.\n{user_traceback(error)}"
            ) from error
