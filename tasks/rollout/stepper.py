"""Steps plain environments, each in a slot of its own. A rollout asks the same of a stepper in any process."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, Literal, Protocol

import numpy as np

from ...storage.batch import Array, Bools, Ints
from ...storage.doubts import Doubt, Spoils
from ...storage.errors import InputError
from ..batches.spaces import stack, unstack
from ..environments.innermost import EARLY_ENDINGS, LATE_ENDINGS
from ..environments.reporters import MetricRegistry, direct_reports
from ..environments.simulator import DEFAULT_MAX_STEPS, Simulator
from ..environments.spec import EnvironmentSpec
from ..support.heartbeat import heartbeat
from ..usercode.code import user_traceback
from .recipe import reset_with, with_values
from .report_buffer import EpisodeReports, episode_reports
from .scenarios import Values

_BUILD_SECONDS = 2.0

TIME_LIMIT = "no time limit"
NO_TIME_LIMIT = Doubt(
    TIME_LIMIT,
    f"the environment has no time limit, so episodes were truncated at the default of {DEFAULT_MAX_STEPS:,} steps. "
    "Set max_steps to choose the limit.",
    Spoils.DECISIONS,
)
GLOBAL_GENERATOR = Doubt(
    "global generator",
    "the environment or policy draws from a global random generator, so episodes may not repeat from their "
    "seeds. An environment should use self.np_random, or else run with num_envs: 1; a policy should return a "
    "distribution and leave the sampling to Rollbook.",
    Spoils.NOTHING,
)


@dataclass(slots=True)
class Request:
    """Step the ascending `slots`, each with its row of `actions`. Reset the slots in `seeds`, with any `values`."""

    slots: Ints
    actions: Any = None
    seeds: Mapping[int, int] = field(default_factory=dict)
    values: Mapping[int, Values] = field(default_factory=dict)


@dataclass(slots=True)
class Seen:
    """What some ascending slots observe, one a row.

    Attributes:
        given: The observations as the environments gave them, if these are in this process.
    """

    slots: Ints
    obs: dict[str, Array]
    infos: list[Any]
    given: Sequence[Any] = ()

    def take(self, rows: Ints) -> "Seen":
        obs = {name: values[rows] for name, values in self.obs.items()}
        return Seen(self.slots[rows], obs, [self.infos[row] for row in rows.tolist()])

    @staticmethod
    def join(parts: Sequence["Seen"]) -> "Seen":
        """The parts' rows, one part after another."""
        if len(parts) == 1:
            return parts[0]
        obs = {name: np.concatenate([part.obs[name] for part in parts]) for name in parts[0].obs}
        infos = [info for part in parts for info in part.infos]
        return Seen(np.concatenate([part.slots for part in parts]), obs, infos)


@dataclass(slots=True)
class Steps:
    """The steps that were made. `rewards` has `reward`, and `raw_reward` if the environments have wrappers."""

    seen: Seen
    rewards: dict[str, Array]
    terminated: Bools
    truncated: Bools


@dataclass(frozen=True)
class Fault:
    """Why a slot has no answer. A slot is `lost` if it only shared a process with one that crashed or hung.

    Attributes:
        error: The exception, if it was raised in this process.
    """

    kind: Literal["raised", "refused", "unfit", "crashed", "hung", "lost"]
    text: str = ""
    error: BaseException | None = None


@dataclass(slots=True)
class Answer:
    """A slot that was asked is in one of `steps`, `starts` and `faults`.

    Attributes:
        doubts: Each with the slot whose episode raised it.
        seconds, cpu_seconds: What the environments took.
    """

    steps: Steps | None = None
    starts: Seen | None = None
    faults: dict[int, Fault] = field(default_factory=dict)
    doubts: list[tuple[int, Doubt]] = field(default_factory=list)
    seconds: float = 0.0
    cpu_seconds: float = 0.0


class Stepper(Protocol):
    """Each `send` is followed by one `receive`. A slow reset may be answered by a later one."""

    @property
    def slots(self) -> Sequence[int]: ...

    def send(self, request: Request) -> None: ...

    def receive(self) -> Answer: ...

    def registry(self, slot: int) -> MetricRegistry:
        """Where a callback's or the policy's reports about a slot's episode go."""

    def take_reports(self, slot: int) -> EpisodeReports:
        """All reports on a slot's episode, once it is over."""


def add_simulators(spec: EnvironmentSpec, simulators: list[Simulator], width: int, *, is_exact: bool) -> None:
    """Build up to `width` in all. Unless `is_exact`, it stops once that has taken long."""
    deadline = math.inf if is_exact else _cpu_seconds(simulators) + _BUILD_SECONDS
    while len(simulators) < width and not simulators[0].alone and _cpu_seconds(simulators) < deadline:
        another = spec.make()
        if another.core is simulators[0].core:  # A factory that hands out one instance.
            break
        simulators.append(another)
        heartbeat()


def _cpu_seconds(simulators: Sequence[Simulator]) -> float:
    """This thread's, and those of any processes that run these simulators for it."""
    if not simulators[0].runs_elsewhere:
        return time.thread_time()
    return time.thread_time() + sum(simulator.core.cpu_seconds for simulator in simulators)


def global_generator_state() -> object:
    state = np.random.get_state(legacy=False)["state"]
    return state["key"].tobytes(), state["pos"]


class LocalStepper:
    """Steps instances in this process. It may replace those in `simulators`, which the caller closes.

    Args:
        first_slot: The number of the first instance's slot.
        calling: Its one element is set to the place of each instance before that is called.
    """

    def __init__(
        self,
        spec: EnvironmentSpec,
        options: Mapping[str, Any] | None,
        simulators: list[Simulator],
        first_slot: int = 0,
        calling: Any = None,
    ) -> None:
        self._spec, self._options, self._simulators = spec, options, simulators
        self.slots = range(first_slot, first_slot + len(simulators))
        self._calling = [-1] if calling is None else calling
        first = simulators[0]
        self._space, self._limit = first.spaces["obs"], first.limit or math.inf
        self._time = np.zeros(len(simulators), np.int64)
        self._spent: set[int] = set()  # The places whose instance must not be reset again.
        self._request = Request(self._time[:0])

    @property
    def first(self) -> Simulator:
        return self._simulators[0]

    @property
    def has_spent_instances(self) -> bool:
        return bool(self._spent)

    def send(self, request: Request) -> None:
        self._request = request

    def receive(self) -> Answer:
        return self.ask(self._request)

    def ask(self, request: Request) -> Answer:
        answer = Answer()
        began, cpu_began = time.perf_counter(), _cpu_seconds(self._simulators)
        with direct_reports(self._running_registry):
            if len(request.slots):
                self._step(request.slots - self.slots.start, unstack(request.actions), answer)
            if request.seeds:
                self._reset(request, answer)
        self._calling[0] = -1
        answer.seconds = time.perf_counter() - began
        answer.cpu_seconds = max(_cpu_seconds(self._simulators) - cpu_began, 0)
        return answer

    def registry(self, slot: int) -> MetricRegistry:
        return self._simulators[slot - self.slots.start].reporters

    def take_reports(self, slot: int) -> EpisodeReports:
        registry = self.registry(slot)
        return episode_reports(registry, registry.stop_recording()) if registry.reporters else {}

    def _running_registry(self) -> MetricRegistry:
        """Worked out when a reporter asks, so that no step pays for announcing its environment."""
        place = self._calling[0]
        registry: MetricRegistry = self._simulators[place].reporters
        registry.time = int(self._time[place])
        return registry

    def _step(self, places: Ints, actions: Sequence[Any], answer: Answer) -> None:
        simulators, calling, results = self._simulators, self._calling, []
        for place, action in zip(places.tolist(), actions, strict=True):
            calling[0] = place
            try:
                results.append(simulators[place].env.step(action))
            except (Exception, SystemExit) as error:
                self._fail(place, error, answer)
        if answer.faults:
            places = places[~np.isin(places + self.slots.start, list(answer.faults))]
        if (unpacked := self._checked(self._unpack_steps, results, places, answer)) is None:
            return
        given, obs, reward, terminated, truncated, infos = unpacked
        rewards = {"reward": reward}
        if simulators[0].watcher is not None:
            rewards["raw_reward"] = self._look_inside(places, terminated | truncated, answer)
        self._time[places] += 1
        if np.count_nonzero(at_limit := self._time[places] >= self._limit):  # Quicker than `any`, for few slots.
            truncated = truncated | at_limit
            if not simulators[0].has_own_limit:
                answer.doubts += [(self.slots[place], NO_TIME_LIMIT) for place in places[at_limit].tolist()]
        answer.steps = Steps(Seen(places + self.slots.start, obs, infos, given), rewards, terminated, truncated)

    def _look_inside(self, places: Ints, ended: Bools, answer: Answer) -> Array:
        """The innermost environments' rewards. Notes where a wrapper disagrees with one about the end."""
        rewards = []
        for place, has_ended in zip(places.tolist(), ended.tolist(), strict=True):
            watcher = self._simulators[place].watcher
            rewards.append(watcher.take_reward() if watcher else np.nan)
            if watcher and (not watcher.is_over if has_ended else watcher.terminated):
                answer.doubts.append((self.slots[place], EARLY_ENDINGS if has_ended else LATE_ENDINGS))
        return np.array(rewards)

    def _reset(self, request: Request, answer: Answer) -> None:
        places, results = [], []
        for slot, seed in sorted(request.seeds.items()):
            place = self._calling[0] = slot - self.slots.start
            try:
                results.append(self._start(place, seed, request.values.get(slot, {})))
                places.append(place)
            except (Exception, SystemExit) as error:
                self._fail(place, error, answer)
        started = np.array(places, np.int64)
        if (unpacked := self._checked(self._unpack_resets, results, started, answer)) is not None:
            given, obs, infos = unpacked
            answer.starts = Seen(started + self.slots.start, obs, infos, given)

    def _start(self, place: int, seed: int, values: Values) -> Any:
        if place in self._spent or self._spec.varied:
            self._spec.renew(self._simulators, place, values)
            self._spent.discard(place)
        if self._spec.fresh:
            self._spent.add(place)
        simulator, self._time[place] = self._simulators[place], 0
        simulator.reporters.stop_recording()
        simulator.reporters.reset_episode()
        try:
            result = reset_with(simulator.env, seed, with_values(self._options, values))
        finally:
            simulator.reporters.start_recording()
        if simulator.watcher is not None:  # Steps that a wrapper takes within `reset` are no part of the episode.
            simulator.watcher.take_reward()
        return result

    def _fail(self, place: int, error: BaseException, answer: Answer) -> None:
        if isinstance(error, InputError):  # Such as two reporters of one name.
            answer.faults[self.slots[place]] = Fault("refused", str(error), error)
        else:
            answer.faults[self.slots[place]] = Fault("raised", user_traceback(error), error)
        if not self._spec.borrowed:
            with suppress(Exception):  # One that has failed may be in any state.
                self._simulators[place].close()
            self._simulators[place] = replace(self._simulators[place], borrowed=True)  # Nobody is to close it again.
            self._spent.add(place)

    def _unpack_steps(self, results: Sequence[Any]) -> tuple[Any, ...]:
        given, reward, terminated, truncated, infos = _transpose(results, "obs, reward, terminated, truncated, info")
        rewards = _scalars(reward, np.float64)
        if np.count_nonzero(np.isnan(rewards)) and any(value is None for value in reward):
            raise ValueError("the reward is None")
        obs = stack(self._space, "obs", given)
        return given, obs, rewards, _scalars(terminated, bool), _scalars(truncated, bool), infos

    def _unpack_resets(self, results: Sequence[Any]) -> tuple[Any, ...]:
        given, infos = _transpose(results, "obs, info")
        return given, stack(self._space, "obs", given), infos

    def _checked(self, unpack: Callable[[Any], Any], results: Sequence[Any], places: Ints, answer: Answer) -> Any:
        """Unpack all results at once; if that fails, one by one to find the slot at fault. None if there are none."""
        try:
            return unpack(results) if results else None
        except (ValueError, TypeError, LookupError):
            for place, result in zip(places.tolist(), results, strict=True):
                try:
                    unpack([result])
                except (ValueError, TypeError, LookupError) as error:
                    answer.faults[self.slots[place]] = Fault("unfit", str(error), error)
                    return None
            raise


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
