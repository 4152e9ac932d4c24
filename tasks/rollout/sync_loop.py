"""Runs plain environments with one batched policy call a step.

A slot whose episode ends takes the next one, until exactly the wanted episodes have run to their ends.
With two steppers, one steps while the policy thinks about the other.
Under a policy that keeps state of its own, the slots wait for each other instead, so episodes run in waves.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ...storage.batch import Array, Ints
from ...storage.errors import InputError, RunError
from ...storage.spaces import nest
from ..batches.spaces import unstack
from ..environments.simulator import Simulator
from ..policies.acting import Actor, TimeStep
from ..policies.policy import Policy
from ..support.attempts import RetriesSpentError, current_attempt
from ..support.heartbeat import heartbeat
from .callbacks import EpisodeCallbacks
from .costs import ACTING_CLOCK
from .loops import Rollout
from .policy_reports import PolicyReports
from .recipe import Recipe
from .recorder import Finished, Recorder
from .seeding import noise
from .stepper import Answer, Fault, LocalStepper, Request, Seen, Stepper, Steps

_NO_SLOTS = np.zeros(0, np.int64)


def run_episodes(recipe: Recipe, episodes: range, simulators: list[Simulator]) -> Rollout:
    """Run `episodes` in this process. Each of `simulators` runs one at a time."""
    stepper, finished = LocalStepper(recipe.environment, recipe.options, simulators), list[Finished]()
    recorder = Recorder(recipe, [episodes], simulators[0], len(simulators), finished.append)
    SyncLoop(recipe, recorder, [stepper], simulators).run()
    return {"": finished[0].batch}, finished[0].notes


@dataclass
class _Group:
    """The slots of one stepper, which share the policy's calls.

    Attributes:
        idle, starting: The slots that have no episode, and those whose reset has yet to be answered.
        ready: What the slots that need an action observe, in parts.
        now, chosen, actions: For the step under way: what the policy saw, its columns, and the actions sent.
    """

    stepper: Stepper
    idle: list[int]
    starting: set[int] = field(default_factory=set)
    ready: list[Seen] = field(default_factory=list)
    now: TimeStep | None = None
    chosen: dict[str, Array] = field(default_factory=dict)
    actions: Any = None

    @property
    def is_asked(self) -> bool:
        return self.now is not None or bool(self.starting)


class SyncLoop:
    """`simulators` are the steppers' instances, for callbacks, or none if those are in other processes."""

    def __init__(
        self, recipe: Recipe, recorder: Recorder, steppers: Sequence[Stepper], simulators: Sequence[Simulator]
    ) -> None:
        self._recipe, self._recorder = recipe, recorder
        self._groups = [_Group(stepper, list(stepper.slots)) for stepper in steppers]
        policy = Policy(recipe.policy, recorder.spaces)
        self._actor = Actor(policy, steppers[-1].slots[-1] + 1, recipe.action_transform)
        self._callbacks = EpisodeCallbacks(recipe.callbacks, simulators, policy) if recipe.callbacks else None
        self._policy_reports = PolicyReports(self._actor, recorder)
        self._failed_tries = Counter[int]()
        recorder.describe_acting = lambda: self._actor.summary

    @property
    def calls(self) -> int:
        """Of the policy, so far."""
        return self._actor.calls

    def run(self) -> None:
        with self._policy_reports.listening():
            while not self._recorder.is_done:
                for group in self._groups:
                    if group.is_asked:
                        self._take(group, group.stepper.receive())
                    self._ask(group)
        self._actor.forget()

    def _ask(self, group: _Group) -> None:
        """Give idle slots their next episodes, and the others their actions."""
        is_mid_wave = self._actor.in_waves and (group.ready or group.starting)
        seeds = {} if is_mid_wave or not group.idle else self._recorder.begin(group.idle)
        del group.idle[: len(seeds)]
        group.starting.update(seeds)
        # With no other group to think about meanwhile, a fuller call is worth the wait for a reset.
        if group.ready and not (group.starting and len(self._groups) == 1):
            self._choose(group)
        if group.is_asked:
            slots = _NO_SLOTS if group.now is None else group.now.slots
            group.stepper.send(Request(slots, group.actions, seeds, self._recorder.values(seeds) if seeds else {}))

    def _choose(self, group: _Group) -> None:
        seen, recorder = Seen.join(group.ready), self._recorder
        if len(group.ready) > 1:
            seen = seen.take(np.argsort(seen.slots))
        slots, time, group.ready = seen.slots, recorder.time[seen.slots], []
        draw = partial(noise, recorder.streams[slots], time)
        now = TimeStep(slots, time, seen.obs, seen.infos, draw, lambda row: recorder.locate(slots[row]))
        if self._recipe.records_errors and not self._actor.in_waves:
            answered, errors = self._actor.act_where_possible(now)
            self._policy_reports.share(group.stepper)
            for row, error in errors.items():
                self._give_up(group, int(slots[row]), str(error), now.take(np.array([row])), {})
            group.now, group.actions, group.chosen = answered or (None, None, {})
        else:
            group.now, (group.actions, group.chosen) = now, ACTING_CLOCK.act(self._actor, now)
            self._policy_reports.share(group.stepper)

    def _take(self, group: _Group, answer: Answer) -> None:
        self._recorder.note(answer)
        for slot, fault in answer.faults.items():
            if slot not in group.idle:
                self._handle(group, slot, fault)
        if answer.steps is not None:
            self._record_steps(group, answer.steps)
        if answer.starts is not None:
            self._record_starts(group, answer.starts)
        group.now = group.actions = None

    def _record_starts(self, group: _Group, starts: Seen) -> None:
        self._recorder.add_starts(starts)
        group.starting.difference_update(starts.slots.tolist())
        group.ready.append(starts)
        if self._callbacks:
            for slot, obs, info in zip(starts.slots.tolist(), self._as_given(starts), starts.infos, strict=True):
                self._callbacks.start(slot, self._recorder.number(slot), group.stepper.registry(slot), obs, info)

    def _record_steps(self, group: _Group, steps: Steps) -> None:
        assert group.now is not None
        now, chosen, seen = group.now, group.chosen, steps.seen
        rows: Ints | range = range(len(now.slots))
        if len(seen.slots) < len(now.slots):  # The others have failed.
            rows = np.searchsorted(now.slots, seen.slots)
            now, chosen = now.take(rows), {name: values[rows] for name, values in chosen.items()}
        columns = chosen | steps.rewards
        self._recorder.add_steps(seen.slots, {**now.obs, **columns}, seen.infos)
        self._actor.observe(now, columns)
        if self._callbacks:
            actions, rewards = unstack(group.actions), steps.rewards["reward"].tolist()
            for place, (slot, obs) in enumerate(zip(seen.slots.tolist(), self._as_given(seen), strict=True)):
                self._callbacks.step(slot, actions[rows[place]], obs, rewards[place], seen.infos[place])
        is_over = steps.terminated | steps.truncated
        if len(ended := np.flatnonzero(is_over)):
            self._end(group, seen.take(ended), steps.terminated[ended], steps.truncated[ended])
            seen = seen.take(np.flatnonzero(~is_over))
        if len(seen.slots):
            group.ready.append(seen)
        heartbeat(len(ended), len(is_over))

    def _end(self, group: _Group, last: Seen, terminated: Array, truncated: Array) -> None:
        slots = last.slots.tolist()
        for slot in slots:
            if self._callbacks:
                self._recorder.add_custom_metrics(slot, self._callbacks.end(slot), self._callbacks)
            if reports := group.stepper.take_reports(slot):
                self._recorder.add_reports(slot, reports)
        self._recorder.end(last.slots, last.obs, terminated, truncated)
        group.idle += slots

    def _as_given(self, seen: Seen) -> Sequence[Any]:
        if seen.given:
            return seen.given
        copies = {name: values.copy() for name, values in seen.obs.items()}  # A callback must not change the record.
        return unstack(nest(self._recorder.spaces["obs"], "obs", copies))

    def _handle(self, group: _Group, slot: int, fault: Fault) -> None:
        """Run a slot's episode again, store it as failed, or fail the task."""
        where, episode, attempt = self._recorder.locate(slot), self._recorder.number(slot), current_attempt()
        if fault.kind == "refused":
            raise InputError(f"at {where}: {fault.text}") from fault.error
        if fault.kind == "unfit":
            raise RunError(f"the environment's answer at {where} cannot be stored: {fault.text}") from fault.error
        message = f"the environment failed at {where}.\n{fault.text}"
        group.starting.discard(slot)
        others = (part.take(np.flatnonzero(part.slots != slot)) for part in group.ready)
        group.ready = [part for part in others if len(part.slots)]
        self._failed_tries[episode] += fault.kind != "lost"
        # A process may be killed through no fault of its episode, so even one that could be recorded runs again.
        retries = int(fault.kind == "crashed") if self._recipe.records_errors else attempt.retries
        if fault.kind == "lost" or self._failed_tries[episode] <= retries:
            if fault.kind != "lost" and not self._recipe.records_errors:
                attempt.on_retry(message)
            self._recorder.withdraw(slot)
            group.idle.append(slot)
        elif not self._recipe.records_errors:
            tries = attempt.earlier + self._failed_tries[episode]
            raise RetriesSpentError(message + (f"\nIt was tried {tries} times." if tries > 1 else "")) from fault.error
        elif group.now is not None and slot in group.now.slots:
            row = np.flatnonzero(group.now.slots == slot)
            chosen = {name: values[row] for name, values in group.chosen.items()}
            self._give_up(group, slot, message, group.now.take(row), chosen)
        else:
            self._give_up(group, slot, message, None, {})

    def _give_up(self, group: _Group, slot: int, message: str, now: TimeStep | None, chosen: dict[str, Array]) -> None:
        if reports := group.stepper.take_reports(slot):
            self._recorder.add_reports(slot, reports)
        self._recorder.end_as_failed(slot, message, now, chosen)
        group.idle.append(slot)
        heartbeat(1, 1)
