"""Steps games in which the agents take turns, with PettingZoo's AEC API.

An agent's steps are its own moves. A move's reward is all that the agent is paid from then until its next turn,
and the observation after it is the one that the agent sees on that turn.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...storage.doubts import Doubt, Spoils
from ..environments.simulator import Simulator
from ..policies.acting import TimeStep
from .loops import Rollout
from .multi_agent_loop import AgentLoop, World
from .recipe import Recipe
from .stepper import NO_TIME_LIMIT

_NO_MOVE = (
    "some games ended before {agent} had a move. An episode needs a step, so those games and their rewards are left "
    "out of that agent's dataset, and its mean return is over the other games alone. Decide on an agent that "
    "always moves, or say `accept: [no_move]`."
)
_FORBIDDEN_MOVE = (
    "{agent} made moves that the game's action mask forbids, which PettingZoo's games count as a loss. "
    "Give its policy `action_mask: {column}`."
)


@dataclass(frozen=True)
class _Move:
    """A step whose reward is still to come. It was chosen in row `place` of `now`, and is stored in `row`."""

    now: TimeStep
    place: int
    row: int


@dataclass
class _Game:
    """By agent, its latest move, and what it has been paid that no step holds yet."""

    moves: dict[Any, _Move] = field(default_factory=dict)
    unbooked: dict[Any, float] = field(default_factory=lambda: defaultdict(float))


def no_move(agent: str) -> Doubt:
    return Doubt(f"no move of {agent}", _NO_MOVE.format(agent=agent), Spoils.DECISIONS)


def run_turns(recipe: Recipe, episodes: range, simulators: list[Simulator]) -> Rollout:
    """Each agent's share of `episodes`. Each of `simulators` runs one at a time."""
    return _TurnLoop(recipe, episodes, simulators).run()


class _TurnLoop(AgentLoop):
    """A tick is one move in each game, by the agent whose turn it is there."""

    def __init__(self, recipe: Recipe, episodes: range, simulators: list[Simulator]) -> None:
        super().__init__(recipe, episodes, simulators)
        self.games: dict[int, _Game] = {}  # By slot.

    def _open(self, world: World, answer: Any) -> None:
        self.games[world.slot] = _Game()
        self._next_turn(world)
        if not world.lives:
            raise ValueError("the game is over after reset")

    def _tick(self, worlds: Sequence[World]) -> None:
        to_move: dict[Any, list[World]] = {}
        for world in worlds:
            to_move.setdefault(self.simulators[world.slot].env.agent_selection, []).append(world)
        for name, where in to_move.items():
            agent = self.agents[name]
            now, columns = self._act(name, where)
            numbers = np.array([world.lives[name].number for world in where])
            rows = agent.buffer.add_step(numbers, now.time, {**now.obs, **columns})
            agent.actor.observe(now, columns)
            for place, world in enumerate(where):
                self.games[world.slot].moves[name] = _Move(now, place, rows[place])
                with self._blaming(world, name):
                    self._move(world, name)

    def _move(self, world: World, name: Any) -> None:
        simulator = self.simulators[world.slot]
        self._check_mask(world, name)
        simulator.reporters.time = world.tick
        with simulator.reporters.running():
            simulator.env.step(world.actions[name])
            for paid, reward in simulator.env.rewards.items():
                self.games[world.slot].unbooked[paid] += float(np.asarray(reward).item())
            world.tick += 1
            self._next_turn(world)
        if not world.lives:
            self._share_reports(world)

    def _check_mask(self, world: World, name: Any) -> None:
        life, action = world.lives[name], world.actions[name]
        for source, holder in (("obs", life.obs), ("info", life.info)):
            mask = np.asarray(holder.get("action_mask") if isinstance(holder, Mapping) else None)
            if mask.ndim == 1 and np.ndim(action) == 0 and 0 <= action < len(mask) and not mask[action]:
                text = _FORBIDDEN_MOVE.format(agent=name, column=f"{source}.action_mask")
                self.doubts.add(Doubt(f"forbidden moves of {name}", text, Spoils.NOTHING))

    def _next_turn(self, world: World) -> None:
        """Retire the agents that have ended, until one has a move or the game is over."""
        simulator = self.simulators[world.slot]
        env = simulator.env
        while env.agents:
            name = env.agent_selection
            obs, _, terminated, truncated, info = env.last()
            if terminated or truncated:
                self._retire(world, name, obs, info, terminated=bool(terminated), truncated=bool(truncated))
                env.step(None)
                if name in env.agents:
                    raise ValueError(f"step(None) did not remove {name}, which has ended. Call self._was_dead_step.")
            elif (life := world.lives.get(name)) is None:
                self._join(world, name, obs, info or {})
                return
            elif life.time + 1 == simulator.limit:
                self._cut_short(world)
                return
            else:
                self._book(world, name, info)
                life.obs, life.info, life.time = obs, info or {}, life.time + 1
                return
        for name in list(world.lives):  # The game removed these without a last turn.
            self._retire(world, name, None, None, terminated=False, truncated=True)

    def _cut_short(self, world: World) -> None:
        simulator = self.simulators[world.slot]
        env = simulator.env
        if not simulator.has_own_limit:
            self.doubts.add(NO_TIME_LIMIT)
        for name in list(world.lives):
            obs, terminated = env.observe(name) if name in env.agents else None, bool(env.terminations.get(name))
            self._retire(world, name, obs, env.infos.get(name), terminated=terminated, truncated=not terminated)

    def _retire(self, world: World, name: Any, obs: Any, info: Any, *, terminated: bool, truncated: bool) -> None:
        if name not in world.lives:
            self.doubts.add(replace(no_move(str(name)), spoils=Spoils.NOTHING))  # It spoils that agent's own.
            return
        self._book(world, name, info)
        self._leave(world, name, obs, terminated, truncated)

    def _book(self, world: World, name: Any, info: Any) -> None:
        """Complete the agent's latest move. Its first also holds what the agent was paid before it."""
        agent, game = self.agents[name], self.games[world.slot]
        move, reward = game.moves.pop(name), np.array([game.unbooked.pop(name, 0.0)])
        agent.buffer.steps.add("reward", np.array([move.row]), reward)
        if info:
            agent.buffer.steps.add_values("info", np.array([move.row]), [info])
        agent.actor.observe(move.now.take(np.array([move.place])), {"reward": reward})
