"""Steps a list of plain environments with one batched policy call a step.

A slot whose episode ends takes the next one, until exactly the wanted episodes have run to their ends.
Under a policy that keeps state of its own, the slots wait for each other instead, so episodes run in waves.
"""

import math
import time as clock
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, Ints
from ...storage.doubts import Doubt, Spoils
from ...storage.errors import InputError, RunError
from ...storage.notes import Notes, noted
from ..batches.spaces import stack, unstack
from ..environments.innermost import same_rewards, wrapper_doubts
from ..environments.reporters import MetricRegistry, direct_reports
from ..environments.simulator import DEFAULT_MAX_STEPS, Simulator
from ..policies.acting import Actor, TimeStep
from ..policies.policy import Policy
from ..support.attempts import SOME_EPISODE, Attempt, Whereabouts, current_attempt
from ..support.heartbeat import heartbeat
from ..usercode.code import user_traceback
from .buffer import RolloutBuffer
from .callbacks import EpisodeCallbacks
from .costs import ACTING_CLOCK, FULLEST_BATCH
from .failures import Failures, one_value, with_filler_unmasked, zeros
from .loops import Rollout
from .recipe import Recipe
from .report_buffer import ReportBuffer
from .seeding import noise, noise_streams

_BUILD_SECONDS = 2.0

TIME_LIMIT = "no time limit"
NO_TIME_LIMIT = Doubt(
    TIME_LIMIT,
    f"the environment has no time limit, so episodes were truncated at the default of {DEFAULT_MAX_STEPS:,} steps. "
    "Set max_steps to choose the limit.",
    Spoils.DECISIONS,
)


def run_episodes(recipe: Recipe, episodes: range, simulators: list[Simulator]) -> Rollout:
    """Run `episodes`. `simulators` holds the first instance and gains the others; the caller closes them."""
    attempt = current_attempt()
    # A process that dies cannot say which of its episodes was at fault. After that, they run one at a time.
    one_by_one = attempt.is_last or bool(attempt.lost)
    if not one_by_one:
        add_simulators(recipe, len(episodes), simulators)
        if recipe.records_errors:
            attempt.announce(Whereabouts(expendable=SOME_EPISODE))
    try:
        batch, notes = _Loop(recipe, episodes, simulators, attempt if one_by_one else None).run()
    finally:
        if one_by_one or recipe.records_errors:
            attempt.announce(Whereabouts())
    return {"": simulators[0].amend(batch)}, notes


def add_simulators(recipe: Recipe, episodes: int, simulators: list[Simulator]) -> None:
    """More environments make the policy call cheaper a step, but each takes time to build."""
    width = recipe.num_envs or _even_width(episodes, max(4 * math.sqrt(episodes), recipe.full_batch))
    for spec in recipe.all_policies:
        if (model := spec.load()) is not None:
            width = min(width, model.most_rows or width, spec.batch_size or width)
    deadline = math.inf if recipe.num_envs else clock.thread_time() + _BUILD_SECONDS
    while len(simulators) < min(width, episodes) and not simulators[0].alone and clock.thread_time() < deadline:
        another = recipe.environment.make()
        if another.core is simulators[0].core:  # A factory that hands out one instance.
            break
        simulators.append(another)
        heartbeat()
    recipe.widths.append(len(simulators))


def _even_width(episodes: int, wanted: float) -> int:
    """A width near `wanted` that divides the episodes evenly. Equally long ones then leave no batch half empty."""
    rounds = max(int(episodes / wanted), math.ceil(episodes / FULLEST_BATCH))
    return math.ceil(episodes / rounds)


class _Loop:
    """The running episodes are rows of `slots`, `episode`, `time`, `infos` and the columns in `obs`.

    Attributes:
        attempt: Is told of each episode that begins, if they run one at a time.
        failures: None unless they are to be recorded.
        failed_resets: The slots whose episode failed in its reset, and has yet to be stored.
    """

    def __init__(self, recipe: Recipe, episodes: range, simulators: list[Simulator], attempt: Attempt | None) -> None:
        self.recipe, self.episodes, self.simulators, self.attempt = recipe, episodes, simulators, attempt
        first, width = simulators[0], len(simulators)
        self.spaces, self.limit = first.spaces, first.limit or math.inf
        policy = Policy(recipe.policy, self.spaces)
        self.actor = Actor(policy, width, recipe.action_transform)
        self.callbacks = EpisodeCallbacks(recipe.callbacks, simulators, policy, episodes) if recipe.callbacks else None
        # Nothing is done for reporters until there is one, unless a callback might make one unseen.
        self.reports = (
            ReportBuffer(episodes) if recipe.callbacks or any(s.reporters.reporters for s in simulators) else None
        )
        self.turn: tuple[list[int], list[Any]] | None = None  # The slots being called, and their answers so far.
        self.seeds: list[int] = recipe.reset_seeds(episodes).tolist()
        if recipe.seeds is None:
            self.seeds = list(map(first.reset_seed, episodes, self.seeds))
        self.streams = noise_streams(recipe.seed, np.arange(episodes.start, episodes.stop))
        self.buffer, self.hit_default_limit = RolloutBuffer(), False
        self.is_wrapped, self.ended_early, self.ended_late = first.watcher is not None, False, False
        self.slots, self.episode, self.time = (np.zeros(0, np.int64) for _ in range(3))
        self.started = 0
        self.failures = Failures(episodes, self.seeds) if recipe.records_errors else None
        self.failed_resets: list[int] = []
        self.obs: dict[str, Array] = {}
        self.infos: list[Any] = []

    def run(self) -> tuple[Batch, Notes]:
        with direct_reports(self._running_registry):
            while self.started < len(self.episodes):
                self._start_wave()
                while len(self.slots):
                    if self.failed_resets:
                        self._store_failed_resets()
                    else:
                        self._step()
        self.actor.forget()
        columns = {"seed": np.array(self.seeds, dtype=np.uint64), **(self.failures.columns if self.failures else {})}
        for name, values in columns.items():
            self.buffer.episodes.add(name, np.arange(len(self.seeds)), values)
        batch = self.buffer.finish(self.spaces)
        batch = with_filler_unmasked(batch) if self.failures else batch
        changed_rewards = self.is_wrapped and not same_rewards(batch["reward"], batch["raw_reward"])
        doubts = wrapper_doubts(
            changed_rewards=changed_rewards, ended_early=self.ended_early, ended_late=self.ended_late
        )
        doubts += [NO_TIME_LIMIT] if self.hit_default_limit else []
        doubts += self.failures.doubts if self.failures else []
        notes = noted(doubts) | {"skipped": self.buffer.skipped, "acting": {"summary": self.actor.summary}}
        if self.reports:
            batch, notes = self.reports.finish(batch, notes)
        return self.callbacks.finish(batch, notes) if self.callbacks else (batch, notes)

    def _start_wave(self) -> None:
        """Start an episode in every slot, while there are any."""
        count = min(len(self.simulators), len(self.episodes) - self.started)
        self.slots, self.time = np.arange(count), np.zeros(count, np.int64)
        self.episode = self.started + self.slots
        self.started += count
        self.obs, self.infos = self._reset(self.slots)

    def _take_raw_rewards(self, slots: list[int]) -> Array:
        watchers = (self.simulators[slot].watcher for slot in slots)
        return np.array([watcher.take_reward() if watcher else np.nan for watcher in watchers])

    def _running_registry(self) -> MetricRegistry | None:
        """Worked out when a reporter asks, so that no step pays for announcing its environment."""
        if self.turn is None:
            return None
        if self.reports is None:
            self.reports = ReportBuffer(self.episodes)
            for simulator in self.simulators:
                simulator.reporters.start_recording()
            self._tell_time()
        slots, results = self.turn
        return self.simulators[slots[len(results)]].reporters

    def _tell_time(self) -> None:
        for slot, time in zip(self.slots.tolist(), self.time.tolist(), strict=True):
            self.simulators[slot].reporters.time = time

    def _step(self) -> None:
        draw = partial(noise, self.streams[self.episode], self.time)
        now = TimeStep(self.slots, self.time, self.obs, self.infos, draw, self._locate)
        actions, columns = ACTING_CLOCK.act(self.actor, now)
        if self.reports:
            self._tell_time()
        simulators, slots, given = self.simulators, self.slots.tolist(), unstack(actions)
        results, failed = self._step_each(slots, given)
        obs, columns["reward"], terminated, truncated, infos = self._checked(self._unpack_steps, results)
        if self.is_wrapped:
            columns["raw_reward"] = self._take_raw_rewards(slots)
            watchers = (simulators[slot].watcher for slot in self.slots[terminated | truncated].tolist())
            self.ended_early |= any(not watcher.is_over for watcher in watchers if watcher)
            going_on = ~(terminated | truncated)
            going_on[failed] = False
            watchers = (simulators[slot].watcher for slot in self.slots[going_on].tolist())
            self.ended_late |= any(watcher.terminated for watcher in watchers if watcher)
        rows = self.buffer.add_step(self.episode, self.time, {**self.obs, **columns})
        if any(infos):
            self.buffer.steps.add_values("info", rows, infos)
        self.actor.observe(now, columns)
        if self.callbacks:
            for row, reward in enumerate(columns["reward"].tolist()):
                if row not in failed:
                    self.callbacks.step(slots[row], given[row], results[row][0], reward, results[row][4])
        self.obs, self.infos, self.time = obs, list(infos), self.time + 1
        at_limit = self.time >= self.limit
        is_over = terminated | truncated | at_limit
        if failed:
            at_limit[failed], is_over[failed] = False, True
        if len(ended := np.flatnonzero(is_over)):
            self.hit_default_limit |= not simulators[0].has_own_limit and bool(at_limit.any())
            self._end(ended, terminated[ended], (truncated | at_limit)[ended])
        heartbeat(len(ended), len(rows))

    def _step_each(self, slots: list[int], actions: Sequence[Any]) -> tuple[list[Any], list[int]]:
        """Each environment's answer, and the rows that failed. Those are given no reward, and stay as they were."""
        results: list[Any] = []
        failed, simulators = [], self.simulators
        self.turn = slots, results
        for slot, action in zip(slots, actions, strict=True):
            try:
                results.append(simulators[slot].env.step(action))
            except (Exception, SystemExit) as error:
                failed.append(row := len(results))
                self._record_or_raise(error, row)
                info = self.infos[row] if self.time[row] else {}
                results.append((one_value(self.spaces["obs"], self.obs, row), 0.0, False, False, info))
                self._take_raw_rewards([slot])
        self.turn = None
        return results, failed

    def _store_failed_resets(self) -> None:
        """A stored episode has at least one step, so one that never began gets a step of zeros."""
        rows, self.failed_resets = np.flatnonzero(np.isin(self.slots, self.failed_resets)), []
        columns = zeros(self.spaces["obs"], "obs", len(rows)) | zeros(self.spaces["action"], "action", len(rows))
        columns |= {name: np.zeros(len(rows)) for name in ["reward", *(["raw_reward"] if self.is_wrapped else [])]}
        self.buffer.add_step(self.episode[rows], self.time[rows], columns)
        self._end(rows, np.zeros(len(rows), bool), np.zeros(len(rows), bool))
        heartbeat(len(rows), len(rows))

    def _has_failed(self, episode: int) -> bool:
        return self.failures is not None and episode in self.failures

    def _replace(self, slot: int) -> None:
        """Give a slot a new instance, since one that has failed may be in any state."""
        if not self.simulators[slot].borrowed:
            with suppress(Exception):
                self.simulators[slot].close()
            self.simulators[slot] = self.recipe.environment.make()

    def _end(self, rows: Ints, terminated: Array, truncated: Array) -> None:
        """Close the episodes in `rows`, and give their slots to the next ones while there are any."""
        last = {f"final_{name}": values[rows] for name, values in self.obs.items()}
        for name, values in {"terminated": terminated, "truncated": truncated, **last}.items():
            self.buffer.episodes.add(name, self.episode[rows], values)
        if self.callbacks or self.reports or self.failures:
            for slot, episode in zip(self.slots[rows].tolist(), self.episode[rows].tolist(), strict=True):
                self._announce_end(slot, episode)
        waiting = 0 if self.actor.in_waves else len(self.episodes) - self.started
        refilled, idle = rows[:waiting], rows[waiting:]
        if len(refilled):
            self.episode[refilled] = np.arange(self.started, self.started + len(refilled))
            self.time[refilled] = 0
            self.started += len(refilled)
            obs, infos = self._reset(refilled)
            for name, values in obs.items():
                self.obs[name][refilled] = values
            for row, info in zip(refilled.tolist(), infos, strict=True):
                self.infos[row] = info
        if len(idle):
            kept = np.delete(np.arange(len(self.slots)), idle)
            self.slots, self.episode, self.time = self.slots[kept], self.episode[kept], self.time[kept]
            self.obs = {name: values[kept] for name, values in self.obs.items()}
            self.infos = [self.infos[row] for row in kept.tolist()]

    def _announce_end(self, slot: int, episode: int) -> None:
        if self.callbacks and not self._has_failed(episode):
            self.callbacks.end(slot, episode)
        if self.reports:
            registry = self.simulators[slot].reporters
            self.reports.add(episode, registry, registry.stop_recording())
        if self._has_failed(episode):
            self._replace(slot)

    def _reset(self, rows: Ints) -> tuple[dict[str, Array], list[Any]]:
        results: list[Any] = []
        slots, episodes = self.slots[rows].tolist(), self.episode[rows].tolist()
        self.turn = slots, results
        for slot, episode in zip(slots, episodes, strict=True):
            if self.attempt and not self._announce_attempt(self.attempt, episode):
                results.append(self._give_up(slot))
                continue
            try:
                if self.recipe.environment.fresh and episode >= len(self.simulators):
                    self.simulators[slot].close()
                    self.simulators[slot] = self.recipe.environment.make()
                if self.reports:
                    self.simulators[slot].reporters.reset_episode()
                results.append(self.recipe.reset(self.simulators[slot].env, self.seeds[episode]))
            except (Exception, SystemExit) as error:
                self._record_or_raise(error, rows[len(results)])
                results.append(self._give_up(slot))
        self.turn = None
        obs, infos = self._checked(self._unpack_resets, results, rows)
        if any(infos):
            self.buffer.episodes.add_values("reset_info", self.episode[rows], infos)
        self._announce_starts(slots, episodes, results)
        return obs, list(infos)

    def _announce_attempt(self, attempt: Attempt, episode: int) -> bool:
        """Whether to run the episode, which is not so if it has ended an earlier process."""
        number = self.episodes[episode]
        if self.failures is not None and number in attempt.lost:
            self.failures.add(episode, attempt.lost[number], attempt.lost[number].splitlines()[0])
            return False
        place = f"episode {number} (seed {self.seeds[episode]})"
        attempt.announce(Whereabouts(place, number if self.failures else None))
        return True

    def _give_up(self, slot: int) -> tuple[Any, Any]:
        """What stands in for the answer of a reset that failed."""
        self.failed_resets.append(slot)
        return one_value(self.spaces["obs"], zeros(self.spaces["obs"], "obs", 1), 0), {}

    def _announce_starts(self, slots: list[int], episodes: list[int], results: Sequence[Any]) -> None:
        if self.is_wrapped:
            self._take_raw_rewards(slots)  # Steps that a wrapper takes within `reset` are no part of the episode.
        if self.reports:
            for slot in slots:
                self.simulators[slot].reporters.start_recording()
        if self.callbacks:
            for slot, episode, result in zip(slots, episodes, results, strict=True):
                if not self._has_failed(episode):
                    self.callbacks.start(slot, episode, *result)

    def _unpack_steps(self, results: Sequence[Any]) -> tuple[Any, ...]:
        obs, reward, terminated, truncated, infos = _transpose(results, "obs, reward, terminated, truncated, info")
        rewards = _scalars(reward, np.float64)
        if np.isnan(rewards).any() and any(value is None for value in reward):
            raise ValueError("the reward is None")
        return (
            stack(self.spaces["obs"], "obs", obs),
            rewards,
            _scalars(terminated, bool),
            _scalars(truncated, bool),
            infos,
        )

    def _unpack_resets(self, results: Sequence[Any]) -> tuple[Any, ...]:
        obs, infos = _transpose(results, "obs, info")
        return stack(self.spaces["obs"], "obs", obs), infos

    def _checked(self, unpack: Any, results: Sequence[Any], rows: Ints | None = None) -> Any:
        """Unpack all results at once; if that fails, one by one to name the episode at fault."""
        try:
            return unpack(results)
        except (ValueError, TypeError, LookupError):
            for place, result in enumerate(results):
                try:
                    unpack([result])
                except (ValueError, TypeError, LookupError) as error:
                    where = self._locate(place if rows is None else rows[place])
                    raise RunError(f"the environment's answer at {where} cannot be stored: {error}") from error
            raise

    def _locate(self, row: int) -> str:
        episode = self.episode[row]
        return f"episode {self.episodes[episode]} (seed {self.seeds[episode]}), step {self.time[row]}"

    def _record_or_raise(self, error: BaseException, row: int) -> None:
        if isinstance(error, InputError):  # Such as two reporters of one name.
            raise InputError(f"at {self._locate(row)}: {error}") from error
        message = f"the environment failed at {self._locate(row)}.\n{user_traceback(error)}"
        if self.failures is None:
            raise RunError(message) from error
        self.failures.add(int(self.episode[row]), message, message.splitlines()[-1])


def _transpose(results: Sequence[Any], expected: str) -> tuple[Sequence[Any], ...]:
    count = expected.count(",") + 1
    if not isinstance(results[0], tuple | list) or set(map(len, results)) != {count}:
        raise ValueError(
            f"Gymnasium's interface returns ({expected}). The shimmy package adapts older Gym environments."
        )
    # `zip(*results)` would make an iterator for each, and so many objects set off the garbage collector.
    return tuple(list(map(itemgetter(part), results)) for part in range(count))


def _scalars(values: Sequence[Any], dtype: Any) -> Array:
    try:
        return np.array(values, dtype=dtype).reshape(len(values))
    except ValueError:  # Some are arrays of one element, and some are not.
        return np.array([np.asarray(value).item() for value in values], dtype=dtype)
