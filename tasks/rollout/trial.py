"""The first few steps of one episode. They time a simulator, and show whether another process gives the same."""

import copy
import statistics
import time
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ...storage.batch import Array
from ...storage.errors import RollbookError
from ..policies.acting import Actor, TimeStep
from .replay import ABSOLUTE, RELATIVE, compare
from .scenarios import Values
from .seeding import noise, noise_streams
from .stepper import Answer, LocalStepper, Request, Seen

_FEWEST_STEPS, _MOST_STEPS, _SECONDS = 3, 8, 0.02

# The rewards and the last observation; none if the simulator failed.
Outcome = dict[str, Array]


@dataclass(frozen=True)
class Trial:
    """The seconds are those of a usual step."""

    seed: int
    values: Values = field(default_factory=dict)
    actions: list[Any] = field(default_factory=list)
    outcome: Outcome = field(default_factory=dict)
    has_ended: bool = False
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    infos: list[Any] = field(default_factory=list)

    @staticmethod
    def run(stepper: LocalStepper, actor: Actor, seed: int, values: Values, noise_seed: int) -> "Trial | None":
        """None if the simulator or the policy fails. The rollout will meet that too, and name it."""
        slots, deadline = np.array([stepper.slots[0]]), time.perf_counter() + _SECONDS
        seen, streams = Trial(seed, values)._start(stepper), noise_streams(noise_seed, slots)
        actions: list[Any] = []
        answers: list[Answer] = []
        while seen is not None and len(answers) < (_MOST_STEPS if time.perf_counter() < deadline else _FEWEST_STEPS):
            clock = np.array([len(answers)])
            now = TimeStep(slots, clock, seen.obs, seen.infos, partial(noise, streams, clock), str)
            try:
                action, columns = actor.act(now)
            except RollbookError:
                return None
            actions.append(copy.deepcopy(action))  # Some environments change their action in place.
            answers.append(stepper.ask(Request(slots, action)))
            if (steps := answers[-1].steps) is None:
                return None
            actor.observe(now, columns | steps.rewards)
            seen = None if steps.terminated[0] or steps.truncated[0] else steps.seen
        if not answers:
            return None
        cpu_seconds = statistics.median_low(answer.cpu_seconds for answer in answers)
        # On a busy machine, any one step may wait for a core.
        waits = sorted(max(answer.seconds - answer.cpu_seconds, 0) for answer in answers)
        seconds = cpu_seconds + waits[len(waits) // 4]
        infos = steps.seen.infos if steps else []
        return Trial(seed, values, actions, _outcome(answers), seen is None, seconds, cpu_seconds, infos)

    def _start(self, stepper: LocalStepper) -> Seen | None:
        slot = stepper.slots[0]
        return stepper.ask(Request(np.zeros(0, np.int64), seeds={slot: self.seed}, values={slot: self.values})).starts

    def portable(self) -> "Trial":
        """Infos may hold anything."""
        return replace(self, infos=[])

    def repeat(self, stepper: LocalStepper) -> Outcome:
        slots = np.array([stepper.slots[0]])
        self._start(stepper)
        answers: list[Answer] = []
        for action in copy.deepcopy(self.actions):
            answers.append(stepper.ask(Request(slots, action)))
            if (steps := answers[-1].steps) is None:
                return {}
            if steps.terminated[0] or steps.truncated[0]:
                break
        return _outcome(answers)


def are_alike(one: Outcome, other: Outcome) -> bool:
    if one.keys() != other.keys() or any(one[name].shape != other[name].shape for name in one):
        return False
    return not any(compare(0, name, one[name], other[name], ABSOLUTE, RELATIVE) for name in one)


def _outcome(answers: list[Answer]) -> Outcome:
    steps = [answer.steps for answer in answers if answer.steps]
    return {"reward": np.concatenate([step.rewards["reward"] for step in steps]), **steps[-1].seen.obs}
