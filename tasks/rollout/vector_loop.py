"""Steps a native vector environment, which simulates all its slots in one call.

Its slots share one generator and reset themselves. Episodes are numbered as they start, and the
first N to start are run to their ends, since the first N to finish would favor short ones.
That is fair only if the slots are alike. Where they may not be, each gives equally many episodes.
"""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from ...storage.batch import Array, Batch, Bools, Ints
from ...storage.doubts import Doubt, Spoils
from ...storage.errors import InputError, RunError
from ...storage.notes import Notes, merged, noted
from ...storage.spaces import flatten, leaves, nest
from ..batches.spaces import cast, stack
from ..environments.innermost import same_rewards, wrapper_doubts
from ..environments.native import NativeSimulator
from ..environments.reporters import unheard_reports
from ..environments.simulator import DEFAULT_MAX_STEPS, Simulator
from ..policies.acting import Actor, TimeStep
from ..policies.policy import Policy
from ..support.heartbeat import heartbeat
from ..usercode.code import user_traceback
from .buffer import Columns, RolloutBuffer
from .costs import ACTING_CLOCK
from .loops import Rollout
from .recipe import Recipe
from .seeding import noise, noise_streams, reset_seeds
from .slots import equal_shares, start_names
from .stepper import NO_TIME_LIMIT

MAX_WIDTH = 8192
_IDLE = -1
_IGNORED_SEED = Doubt(
    "ignored seed",
    "the vector environment gives its slots the same starts whatever the seed, so every shard repeats them and the "
    "intervals may be too narrow. Have `reset` use its seed, or have the factory take `seed` and pass it on.",
    Spoils.DECISIONS,
)


def native_width(recipe: Recipe, episodes: range) -> int:
    """Idle slots are still simulated at the end, so each should have several episodes to run."""
    return min(recipe.num_envs or min(MAX_WIDTH, max(len(episodes) // 8, 32)), len(episodes))


def native_seed(recipe: Recipe, episode: int) -> int:
    """The seed of a reset of all slots, after which the first slot runs `episode`."""
    return int(reset_seeds(recipe.seed, np.array([episode]))[0])


def run_native(recipe: Recipe, episodes: range, simulators: list[Simulator]) -> Rollout:
    """Run `episodes` in one vector environment of its own, so `simulators` is empty."""
    why = "vectorization: native cannot tell which episode a report is from. Remove it, or put the values in info."
    width, seed = native_width(recipe, episodes), native_seed(recipe, episodes.start)
    with unheard_reports(why) as unheard, closing(NativeSimulator(recipe.environment, width, seed)) as simulator:
        batch, notes = _NativeLoop(recipe, episodes, simulator).run()
        doubts = list(unheard)
        # Building the plain form takes time, and one shard's warning is the whole dataset's.
        if episodes.start == 0 and (differences := simulator.differences()):
            doubts.append(Doubt("native form", differences, Spoils.NOTHING))
        if simulator.ignores_seed():
            doubts.append(_IGNORED_SEED)
    return {"": batch}, merged(notes, noted(doubts))


class _NativeLoop:
    """`episode` and `time` have a row for every slot; an idle slot's steps are thrown away."""

    def __init__(self, recipe: Recipe, episodes: range, simulator: NativeSimulator) -> None:
        self.recipe, self.episodes, self.simulator, self.spaces = recipe, episodes, simulator, simulator.spaces
        env = simulator.env
        self.mode, self.ended_early, self.ended_late = simulator.autoreset_mode(), False, False
        self.actor = Actor(Policy(recipe.policy, self.spaces), env.num_envs, recipe.action_transform)
        self.has_limit = bool(recipe.environment.max_steps or simulator.has_own_limit)
        self.limit = recipe.environment.max_steps or (np.inf if self.has_limit else DEFAULT_MAX_STEPS)
        self.streams = noise_streams(recipe.seed, np.arange(episodes.start, episodes.stop))
        self.buffer, self.started, self.hit_limit = RolloutBuffer(), 0, False
        self.episode, self.time = np.full(env.num_envs, _IDLE), np.zeros(env.num_envs, np.int64)
        self.resetting = np.zeros(env.num_envs, dtype=bool)
        self.actions: dict[str, Array] = {}
        self.seed, self.obs = 0, self.actions
        self.slot_of_episode = np.zeros(len(episodes), np.int64)
        self.left = np.full(env.num_envs, len(episodes))  # How many more episodes each slot may start.
        if not simulator.has_alike_slots:
            self.left = equal_shares(len(episodes), env.num_envs, native_seed(recipe, episodes.start))

    def run(self) -> tuple[Batch, Notes]:
        while (live := np.flatnonzero(self.episode != _IDLE)).size or self.started < len(self.episodes):
            if live.size:
                self._step(live)
            else:  # The start of a wave, or every slot was cut off at max_steps and may never reset itself.
                self.seed = native_seed(self.recipe, self.episodes[self.started])
                obs, info = self._call(self.simulator.restart, self.seed)
                self.obs, self.resetting = self._columns(obs), np.zeros_like(self.resetting)
                self._begin(~self.resetting, info)
        batch = self.buffer.finish(self.spaces)
        if not self.simulator.has_alike_slots:
            seeds = self.recipe.reset_seeds(self.episodes)
            batch = batch.with_columns({"seed": start_names(batch, self.slot_of_episode, seeds)})
        changed_rewards = "raw_reward" in batch and not same_rewards(batch["reward"], batch["raw_reward"])
        doubts = wrapper_doubts(
            changed_rewards=changed_rewards, ended_early=self.ended_early, ended_late=self.ended_late
        )
        doubts += [NO_TIME_LIMIT] if self.hit_limit and not self.has_limit else []
        return batch, noted(doubts) | {"skipped": self.buffer.skipped, "acting": {"summary": self.actor.summary}}

    def _step(self, live: Ints) -> None:
        episode, time = self.episode[live], self.time[live]
        obs = {name: values.take(live, axis=0) for name, values in self.obs.items()}
        now = TimeStep(
            live, time, obs, (), partial(noise, self.streams[episode], time), lambda row: self._locate(live[row])
        )
        chosen, columns = ACTING_CLOCK.act(self.actor, now)
        for name, values in flatten(self.spaces["action"], "action", chosen):
            # Other slots repeat some valid action.
            self.actions.setdefault(name, np.repeat(values[:1], len(self.episode), axis=0))[live] = values
        actions = nest(self.spaces["action"], "action", {name: values.copy() for name, values in self.actions.items()})
        after, reward, terminated, truncated, info = self._call(self.simulator.step, actions, live)
        self.obs, done = self._columns(after), np.logical_or(terminated, truncated)
        columns["reward"] = np.asarray(reward)[live].astype(np.float64)
        if (raw_rewards := self.simulator.take_raw_rewards()) is not None:
            columns["raw_reward"] = raw_rewards[live]
            self.ended_early |= self.simulator.ended_early(np.asarray(terminated, bool))
            self.ended_late |= bool((self.simulator.terminated_inside() & ~done)[live].any())
        rows = self.buffer.add_step(episode, time, {**obs, **columns})
        self.actor.observe(now, columns)
        self.time += 1
        at_limit = self.time >= self.limit
        ended = live[(done | at_limit)[live]]
        shows_end = ended  # The slots whose observation is still that of the episode that has ended.
        if self.mode == AutoresetMode.SAME_STEP and done.any():
            shows_end, info = ended[~done[ended]], self._record_before_reset(info, live, rows, done[live])
        else:
            _record(self.buffer.steps, "info", info, live, rows)
        if len(ended):
            self._record_ends(shows_end, {name: values[shows_end] for name, values in self.obs.items()})
            self.buffer.episodes.add("terminated", self.episode[ended], np.asarray(terminated, bool)[ended])
            self.buffer.episodes.add("truncated", self.episode[ended], np.logical_or(truncated, at_limit)[ended])
        self.episode[ended] = _IDLE
        self.hit_limit |= bool(at_limit[ended].any())
        self._restart(done, info)
        heartbeat(len(ended), len(live))

    def _record_before_reset(self, info: Mapping[str, Any], live: Ints, rows: Ints, over: Bools) -> dict[str, Any]:
        """Record a step within which the slots `live[over]` were reset, and give the info that is about the resets."""
        info = dict(info)
        last_obs = info.pop("final_obs", info.pop("final_observation", None))  # The second is ManiSkill's name.
        # One that keeps nothing from before the reset, as Isaac Lab's, gives the step's own info.
        last_info = info.pop("final_info", info if last_obs is None else {})
        _record(self.buffer.steps, "info", last_info, live[over], rows[over])
        _record(self.buffer.steps, "info", info, live[~over], rows[~over])
        if last_obs is not None and over.any():
            self._record_ends(live[over], self._final_columns(last_obs, live[over]))
        return info

    def _record_ends(self, slots: Ints, obs: Mapping[str, Array]) -> None:
        for name, values in obs.items() if len(slots) else ():
            self.buffer.episodes.add(f"final_{name}", self.episode[slots], values)

    def _restart(self, done: Bools, info: Mapping[str, Any]) -> None:
        """Start episodes in the slots whose observation is now the first of one."""
        fresh = done
        if self.mode == AutoresetMode.NEXT_STEP:
            fresh, self.resetting = self.resetting, done
        elif self.mode == AutoresetMode.DISABLED and done.any():
            obs, info = self._call(self.simulator.env.reset_slots, done)
            self.obs = self._columns(obs)
            self.simulator.take_raw_rewards()
        if not self.actor.in_waves:
            self._begin(fresh, info)

    def _begin(self, fresh: Bools, info: Mapping[str, Any]) -> None:
        slots = np.flatnonzero(fresh & (self.left > 0))[: len(self.episodes) - self.started]
        self.episode[slots], self.time[slots] = np.arange(self.started, self.started + len(slots)), 0
        self.started += len(slots)
        self.left[slots] -= 1
        self.slot_of_episode[self.episode[slots]] = slots
        _record(self.buffer.episodes, "reset_info", info, slots, self.episode[slots])

    def _columns(self, obs: Any) -> dict[str, Array]:
        spaces = leaves(self.spaces["obs"], "obs")
        parts = flatten(self.spaces["obs"], "obs", obs)
        return {name: self._call(cast, spaces[name], name, np.asarray(values)) for name, values in parts}

    def _final_columns(self, final_obs: Any, slots: Ints) -> dict[str, Array]:
        """`final_obs` has an observation for each slot that ended, or is a whole batch as `obs` is."""
        is_whole_batch = isinstance(final_obs, Mapping) or (
            isinstance(final_obs, tuple) and self.spaces["obs"]["type"] == "Tuple"
        )
        if is_whole_batch:
            return {name: values[slots] for name, values in self._columns(final_obs).items()}
        return stack(self.spaces["obs"], "obs", [final_obs[slot] for slot in slots])

    def _call(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            where = f"episodes {self.episodes[0]} to {self.episodes[-1]} (seed {self.seed})"
            raise RunError(f"the vector environment failed in {where}.\n{user_traceback(error)}") from error

    def _locate(self, slot: int) -> str:
        return f"episode {self.episodes[self.episode[slot]]} (seed {self.seed}), step {self.time[slot]}"


def _record(columns: Columns, name: str, info: Mapping[str, Any], slots: Ints, rows: Ints) -> None:
    """Copy a vector info, where `_key` says which slots have `key`."""
    for key, values in info.items():
        if str(key).startswith("_") and (key[1:] in info or key in ("_final_obs", "_final_observation", "_final_info")):
            continue
        has = np.asarray(info[f"_{key}"])[slots] if f"_{key}" in info else slice(None)
        if not len(rows[has]):
            continue
        if isinstance(values, Mapping):
            _record(columns, f"{name}.{key}", values, slots[has], rows[has])
        elif not np.ndim(values):
            columns.add_values(f"{name}.{key}", rows[has], [values] * len(rows[has]))
        elif (chosen := np.asarray(values)[slots[has]]).dtype.kind in "biuf":
            columns.add(f"{name}.{key}", rows[has], chosen)
        else:
            columns.add_values(f"{name}.{key}", rows[has], chosen.tolist())
