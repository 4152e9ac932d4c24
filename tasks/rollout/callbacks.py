"""Episode callbacks, called as RLlib calls its own."""

import copy
import dis
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...storage.batch import Batch
from ...storage.errors import InputError, RunError
from ...storage.notes import Notes
from ..environments.reporters import MetricRegistry
from ..environments.simulator import Simulator
from ..policies.policy import Policy
from ..reducers.summary import plain
from ..usercode.code import Code, user_traceback
from .buffer import Columns

HOOKS = ("on_episode_start", "on_episode_step", "on_episode_end", "on_train_result")
POLICY_ID = "default_policy"


@dataclass(eq=False)
class Episode:
    """A running episode. `custom_metrics` is stored when it ends; `user_data` and the rest are not."""

    episode_id: int
    length: int = 0
    total_reward: float = 0.0
    user_data: dict[str, Any] = field(default_factory=dict)
    custom_metrics: dict[str, Any] = field(default_factory=dict)
    hist_data: dict[str, Any] = field(default_factory=dict)
    media: dict[str, Any] = field(default_factory=dict)
    _obs: Any = None
    _info: Any = None
    _action: Any = None
    _reward: float = 0.0

    def last_info_for(self, agent_id: object = None) -> Any:
        """The info of the latest step, or of `reset` before the first."""
        return self._info

    def last_observation_for(self, agent_id: object = None) -> Any:
        return self._obs

    last_raw_obs_for = last_observation_for

    def last_action_for(self, agent_id: object = None) -> Any:
        """What the environment was last given."""
        return self._action

    def last_reward_for(self, agent_id: object = None) -> float:
        return self._reward


class DefaultCallbacks:
    """Override any of these. A method is given only the keywords that it accepts."""

    def on_episode_start(self, *, episode: Episode, **kwargs: Any) -> None:
        """After `reset`. The other keywords are `base_env`, `env_index`, `policies` and `worker`."""

    def on_episode_step(self, *, episode: Episode, **kwargs: Any) -> None:
        """After every step, the last included."""

    def on_episode_end(self, *, episode: Episode, **kwargs: Any) -> None:
        """After the last step, and before the environment is reset."""

    def on_train_result(self, *, result: dict[str, Any], **kwargs: Any) -> None:
        """With a dataset's summary, to which it may add. The other keyword is `trainer`, or `algorithm`."""


def load_hooks(code: Code) -> dict[str, Callable[..., None]]:
    """The methods that the user's class or object defines. Each takes any keywords."""
    return {name: _tolerant(method) for name, method in _methods(code).items()}


def _methods(code: Code) -> dict[str, Callable[..., None]]:
    callbacks = code.build()
    if callable(callbacks) and (isinstance(callbacks, type) or not any(hasattr(callbacks, name) for name in HOOKS)):
        callbacks = replace(code, kwargs={}).build()
    if not (methods := {name: getattr(callbacks, name) for name in HOOKS if hasattr(callbacks, name)}):
        raise InputError(f"{code.label} has none of the methods {', '.join(HOOKS)}.")
    return {
        name: method
        for name, method in methods.items()
        if getattr(method, "__func__", None) is not getattr(DefaultCallbacks, name)
    }


def _tolerant(method: Callable[..., None]) -> Callable[..., None]:
    parameters = inspect.signature(method).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return method
    return lambda **keywords: method(**{name: value for name, value in keywords.items() if name in parameters})


def train_result(code: Code, name: str, result: Mapping[str, Any]) -> Any:
    """A copy of `result`, as the user's `on_train_result` leaves it."""
    given, trainer = copy.deepcopy(dict(result)), SimpleNamespace(name=name, iteration=1, config={})
    if (hook := load_hooks(code).get("on_train_result")) is not None:
        try:
            hook(trainer=trainer, algorithm=trainer, result=given)
        except (Exception, SystemExit) as error:
            message = f"{code.label}: on_train_result failed. The episodes are stored.\n{user_traceback(error)}"
            raise RunError(message) from error
    return plain(given, f"{code.label}: on_train_result")


class BaseEnv:
    """The environments that a task steps. A callback's `env_index` says which one is its episode's."""

    def __init__(self, simulators: Sequence[Simulator]) -> None:
        self._simulators = simulators

    @property
    def envs(self) -> list[Any]:
        if not self._simulators:
            raise RunError(
                "the environments are in other processes. Name `base_env` in the callback to keep them in this one."
            )
        return [simulator.env for simulator in self._simulators]

    @property
    def vector_env(self) -> "BaseEnv":
        return self

    def get_sub_environments(self) -> list[Any]:
        return self.envs

    get_unwrapped = get_sub_environments


def reaches_environments(code: Code) -> bool:
    """Whether an episode's callbacks may touch an environment, which must then be in their process."""
    callbacks = _methods(code)
    return any(_reads_environments(method) for name, method in callbacks.items() if name != "on_train_result")


def _reads_environments(method: Callable[..., None]) -> bool:
    if (compiled := getattr(method, "__code__", None)) is None:
        return True
    parameters = inspect.signature(method, follow_wrapped=False).parameters.values()
    ways = {"base_env", "worker", *(each.name for each in parameters if each.kind is each.VAR_KEYWORD)}
    used = {*compiled.co_cellvars}
    for instruction in dis.get_instructions(compiled):
        if "LOAD_FAST" in instruction.opname:
            used.update(instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval])
    return bool(ways & used) or "metric_registry" in compiled.co_names


class EpisodeCallbacks:
    """Calls the user's methods. `simulators` has each slot's instance, unless those are in other processes.

    Its notes have the topic "callbacks", where "on_train_result" says whether the class defines that.
    """

    def __init__(self, code: Code, simulators: Sequence[Simulator], policy: Policy) -> None:
        self._label, self._hooks = code.label, load_hooks(code)
        base_env, policies = BaseEnv(simulators), {POLICY_ID: policy.model and policy.model.function}
        worker = SimpleNamespace(worker_index=0, policy_map=policies, async_env=base_env)
        self._keywords = {"base_env": base_env, "policies": policies, "worker": worker}
        self._running: dict[int, tuple[Episode, MetricRegistry]] = {}

    def start(self, slot: int, number: int, registry: MetricRegistry, obs: Any, info: Any) -> None:
        self._running[slot] = Episode(number, _obs=obs, _info=info), registry
        self._call("on_episode_start", slot)

    def step(self, slot: int, action: Any, obs: Any, reward: float, info: Any) -> None:
        episode, registry = self._running[slot]
        episode._action, episode._obs, episode._reward, episode._info = action, obs, reward, info
        registry.time = episode.length
        episode.length += 1
        episode.total_reward += reward
        self._call("on_episode_step", slot)

    def end(self, slot: int) -> dict[str, Any]:
        """The episode's custom metrics."""
        self._call("on_episode_end", slot)
        return dict(self._running.pop(slot)[0].custom_metrics)

    def finish(self, metrics: Columns, batch: Batch, notes: Notes) -> tuple[Batch, Notes]:
        """`batch` and `notes` with the custom `metrics` added. The topic "custom metrics" lists their columns."""
        columns, labels = metrics.finish(np.arange(len(batch)))
        if taken := sorted(columns.keys() & batch.columns.keys()):
            raise InputError(f"{self._label}: a custom metric and a reporter would both be stored as {taken[0]}.")
        ours: Notes = {
            "skipped": {**notes.get("skipped", {}), **metrics.skipped},
            "callbacks": {"on_train_result": "on_train_result" in self._hooks},
            "custom metrics": {name: True for name in columns if not name.startswith("has.")},
        }
        return replace(batch.with_columns(columns), labels={**batch.labels, **labels}), notes | ours

    def _call(self, name: str, slot: int) -> None:
        if (hook := self._hooks.get(name)) is None:
            return
        episode, registry = self._running[slot]
        try:
            with registry.running():
                hook(episode=episode, env_index=slot, **self._keywords)
        except (Exception, SystemExit) as error:
            where = f"episode {episode.episode_id}, after {episode.length:,} steps"
            raise RunError(f"{self._label}: {name} failed in {where}.\n{user_traceback(error)}") from error
