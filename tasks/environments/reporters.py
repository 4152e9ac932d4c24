"""Reporters, through which any part of an environment turns a private value into a metric.

A report goes to the registry of the environment that is running when it is made. So even a reporter
that several instances share, as a class attribute is, keeps their values apart.
"""

import copy
import enum
import re
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np

from ...storage.doubts import Doubt, Spoils
from ...storage.errors import InputError, RollbookWarning, suggest
from ..reducers import multi_episode, single_episode

Finder: TypeAlias = Callable[[], "MetricRegistry | None"]

# The outermost decides, so that a rollout hears an environment that enters a registry of its own.
_finders: ContextVar[tuple[Finder, ...]] = ContextVar("metric registries", default=())
_RESET = re.compile(r"_*(hard_?|soft_?)?reset", re.IGNORECASE)


class MetricScope(enum.Enum):
    """What a metric is for. Its name is the first part of the metric's."""

    PERFORMANCE = 1
    DEBUG = 2
    SAFETY = 3
    STATISTIC = 4


class MetricCore:
    """What a part of an environment needs of a reporter: to make it, and to report.

    Args:
        scope: A `MetricScope`, or its name.
        single_ep_aggregator: The name of a built-in, or a function of the list of one episode's values.
        multi_ep_aggregator: The same for the list of all episodes' values, or a list or dict of such.
            A function may return a dict, which gives a metric for each key.
    """

    def __init__(
        self,
        name: str,
        scope: MetricScope | str = MetricScope.PERFORMANCE,
        single_ep_aggregator: str | Callable[[Any], Any] = "mean",
        multi_ep_aggregator: Any = multi_episode.DEFAULT,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f"a reporter's name must be some text, but it is {name!r}.")
        scope_name = str(getattr(scope, "name", scope)).upper()
        if scope_name not in MetricScope.__members__:
            raise InputError(f"reporter {name}: {scope!r} is no scope. {suggest(scope_name, MetricScope.__members__)}")
        self._key = f"{scope_name}/{name}"
        try:
            self._single = single_episode.checked(single_ep_aggregator)
            self._multi = multi_episode.checked(multi_ep_aggregator)
        except ValueError as error:
            raise InputError(f"reporter {self._key}: {error}") from None
        self._home = _running() or MetricRegistry()
        self._home._admit(self, is_new=True)

    def report(self, value: Any) -> None:
        """Buffer a copy of a value."""
        (_running() or self._home).hear(self, _copied(value))

    def _buffers(self) -> dict[str, list[Any]]:
        """Those of the registry that its reports have gone to."""
        running = _running()
        return (running if running and running.reporters.get(self._key) is self else self._home)._buffers

    def _episode_metric(self) -> dict[str, Any]:
        values = self._buffers().get(self._key, [])
        if not (stated := [place for place, value in enumerate(values) if value is not None]):
            return {}
        if callable(self._single):
            return {self._key: self._single(list(values))}
        with _naming(self._key, self._single):
            return {self._key: single_episode.apply(self._single, [values[at] for at in stated], np.array(stated))}


class MetricReporter(MetricCore):
    """A named value of an environment's, with the aggregators that summarize it."""

    def get_episode_metric(self) -> dict[str, Any]:
        """{"SCOPE/name": value} for the episode so far, or {} if nothing was reported."""
        return self._episode_metric()

    def get_multi_ep_metric(self, episodic: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
        """From {"SCOPE/name": [one value an episode]} to {"SCOPE/name_key": value}."""
        if self._key not in episodic:
            warnings.warn(f"{self._key} is not among the episodes' metrics.", RollbookWarning, stacklevel=2)
            return {}
        return _summary(self, episodic[self._key])

    def reset_episode(self) -> None:
        """Clear the buffer."""
        self._buffers().pop(self._key, None)


@dataclass
class Reports:
    """What one reporter said in an episode, and at which steps."""

    values: list[Any] = field(default_factory=list)
    times: list[int] = field(default_factory=list)


class MetricRegistry:
    """One environment's reporters. Those made inside `with registry:` belong to it from then on."""

    def __init__(self) -> None:
        self.reporters: dict[str, MetricCore] = {}
        self.time = 0  # The step that a rollout is taking.
        self._buffers: dict[str, list[Any]] = {}
        self._used: set[str] = set()
        # A rollout's own record, which stays whole if the environment clears a buffer in its last step.
        self._record: dict[str, Reports] | None = None

    def __enter__(self) -> Self:
        _finders.set((*_finders.get(), lambda: self))
        return self

    def __exit__(self, *exception: object) -> None:
        _finders.set(_finders.get()[:-1])

    def get_episode_metrics(self) -> dict[str, Any]:
        """Every reporter's `get_episode_metric`, as one dict."""
        with self:
            return {key: value for r in self.reporters.values() for key, value in r._episode_metric().items()}

    def get_multi_ep_metrics(self, episodes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Summarize a list of what `get_episode_metrics` returned."""
        values = {key: [episode[key] for episode in episodes if key in episode] for key in self.reporters}
        return {k: v for key, r in self.reporters.items() if values[key] for k, v in _summary(r, values[key]).items()}

    def reset_episode(self) -> None:
        """Clear every buffer."""
        if _running() not in (None, self):  # A registry made before the rollout that now hears its reporters.
            for key, reporter in self.reporters.items():
                reporter._buffers().pop(key, None)
        self._buffers.clear()
        self._used.clear()

    def running(self) -> AbstractContextManager[None]:
        """For a rollout: all that is made or reported inside is this environment's."""
        return direct_reports(lambda: self)

    def start_recording(self) -> None:
        """For a rollout, after `reset`: what that left in the buffers counts with the first step."""
        self.time = 0
        self._record = {key: Reports(list(values), [0] * len(values)) for key, values in self._buffers.items()}

    def stop_recording(self) -> dict[str, Reports]:
        """For a rollout, after the last step: the episode's reports."""
        record, self._record = self._record or {}, None
        return record

    def _admit(self, reporter: MetricCore, *, is_new: bool) -> None:
        """Give a name to `reporter`, unless another has been made or has spoken under it in this episode."""
        if reporter._key in self._used and not (is_new and _inside_reset()):
            raise InputError(
                f"two reporters in one environment are named {reporter._key}, and their values would be mixed. "
                "Give each its own name. Only a part that is rebuilt on reset may use its name again."
            )
        self.reporters[reporter._key] = reporter
        self._used.add(reporter._key)

    def hear(self, reporter: MetricCore, value: Any) -> None:
        """For a rollout, or a reporter: take one report."""
        key = reporter._key
        if self.reporters.get(key) is not reporter:
            self._admit(reporter, is_new=False)
        self._used.add(key)
        self._buffers.setdefault(key, []).append(value)
        if self._record is not None:
            reports = self._record.get(key) or self._record.setdefault(key, Reports())
            reports.values.append(value)
            reports.times.append(self.time)


def metric_registry() -> MetricRegistry:
    """The registry of the environment that is being made or run, or else a new one."""
    return _running() or MetricRegistry()


@contextmanager
def direct_reports(finder: Finder) -> Iterator[None]:
    """Have `finder` say which environment is running, if one is. Only reporters call it."""
    token = _finders.set((finder,))
    try:
        yield
    finally:
        _finders.reset(token)


@contextmanager
def unheard_reports(why: str) -> Iterator[set[Doubt]]:
    """For a rollout that cannot record reports: its doubts, which gain one once a reporter is made or used."""
    found: set[Doubt] = set()
    doubt = Doubt("reporters", f"the environment's reporters are not recorded: {why}", Spoils.NOTHING)
    with direct_reports(lambda: found.add(doubt)):
        yield found


def aggregators_of(reporter: MetricCore) -> tuple[Any, tuple[Any, ...]]:
    """Its single-episode aggregator and its multi-episode ones: names of built-ins, or functions."""
    return reporter._single, reporter._multi


def _running() -> MetricRegistry | None:
    return finders[0]() if (finders := _finders.get()) else None


def _inside_reset() -> bool:
    # Constructors often call `reset`, and outside a rollout nothing tells a registry that one has begun.
    return any(_RESET.match(frame.f_code.co_name) for frame, _ in traceback.walk_stack(None))


def _summary(reporter: MetricCore, values: Sequence[Any]) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for aggregator in reporter._multi:
        with nullcontext() if callable(aggregator) else _naming(reporter._key, aggregator):
            results |= multi_episode.apply(aggregator, values)
    return {f"{reporter._key}_{key}": value for key, value in results.items()}


@contextmanager
def _naming(key: str, built_in: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise InputError(f"reporter {key}: {built_in} needs numbers, or vectors of one shape: {error}") from None


def _copied(value: Any) -> Any:
    if isinstance(value, float | int | str | np.generic):
        return value
    if hasattr(value, "detach"):  # A torch tensor.
        value = value.detach().cpu().numpy()
    return value.copy() if isinstance(value, np.ndarray) else copy.deepcopy(value)
