"""Spells out a dataset whose policy is an RL Zoo run, with the environment that the run was trained in."""

import re
from typing import Any

from ...storage.errors import InputError
from .datasets import DatasetSection
from .environments import ATARI_WRAPPER, EnvironmentSection, WrapperSection
from .resolver import Resolver
from .zoo_runs import ZooRun, nearby_run

# The modules that RL Zoo imports by itself, by the ids that they register.
_REGISTERED_BY = {
    r"^MiniGrid-": "minigrid",
    r"^Panda": "panda_gym",
    r"BulletEnv-": "pybullet_envs_gymnasium",
    r"NoVel-": "rl_zoo3.import_envs",
    r"^(parking|highway|merge|roundabout|intersection|racetrack)-": "highway_env",
}


def with_zoo_run(name: str, dataset: DatasetSection, resolver: Resolver) -> DatasetSection:
    """The dataset with all that its run recorded. One that has no run is returned as it is.

    A model's file stands for its run only if the dataset has no `env`.
    """
    policy = dataset.policy
    if policy is None or policy.path is None:
        return dataset
    where = f"datasets.{name}"
    path = resolver.existing(policy.path, f"{where}.policy.path") if dataset.env is None else resolver.path(policy.path)
    if not path.is_dir() and dataset.env is not None:
        return dataset
    if (run := ZooRun.find(path if path.is_dir() else path.parent)) is None:
        if dataset.env is not None:
            return dataset
        hint = nearby_run(path)
        raise InputError(f"{where}: `env` is required, unless the policy's `path` is in an RL Zoo run's folder.{hint}")
    env = _environment(run, dataset.env, where, resolver)
    return dataset.model_copy(update={"env": env, "policy": policy.from_run(run, names_model=not path.is_dir())})


def _environment(run: ZooRun, given: EnvironmentSection | None, where: str, resolver: Resolver) -> EnvironmentSection:
    """The job's own `env` wins. The run's wrappers go inside the job's, unless the job lists them too."""
    if given is None:
        given = EnvironmentSection.model_validate({"id": current_id(run)})
    trained = [(name, kwargs) for name, kwargs in run.wrappers if not (given.preset and name == ATARI_WRAPPER)]
    wrappers = _merged(trained, given.wrappers)
    if given.id is None:
        if added := [wrapper for wrapper in wrappers if wrapper not in given.wrappers]:
            resolver.warn(
                f"{where}: the run was trained under the wrapper {added[0].factory}, which is not added to an "
                "environment of your own. Unless that applies it already, list it under `wrappers`."
            )
        return given
    update: dict[str, Any] = {"wrappers": wrappers} if wrappers else {}
    if _task(given.id) == _task(run.env_id):
        update |= {"kwargs": run.env_kwargs | given.kwargs} if run.env_kwargs else {}
        if given.id == current_id(run) and not given.id.endswith(run.env_id):
            resolver.warn(
                f"{where}: the run was trained in {run.env_id}, which Gymnasium no longer has. It is evaluated in "
                f"{given.id}, where its score may differ."
            )
    return given.model_copy(update=update)


def _merged(trained: list[tuple[str, dict[str, Any]]], listed: list[WrapperSection]) -> list[WrapperSection]:
    """The job's wrappers, with each of the run's that they lack just outside the one that it wrapped in training."""
    merged, unmatched, place = list(listed), list(listed), 0
    for name, kwargs in trained:
        if own := next((wrapper for wrapper in unmatched if wrapper.factory == name), None):
            unmatched.remove(own)
            place = merged.index(own) + 1
        else:
            merged.insert(place, WrapperSection(factory=name, kwargs=kwargs))
            place += 1
    return merged


def current_id(run: ZooRun) -> str:
    """The run's id as a job writes it. If Gymnasium has retired that version, the next one that it has."""
    import gymnasium

    name = run.env_id
    if ":" in name:
        return name
    if run.is_atari:
        return f"ale_py:{name}"
    if packages := run.args.get("gym_packages"):
        return f"{packages[-1]}:{name}"
    if module := next((module for pattern, module in _REGISTERED_BY.items() if re.search(pattern, name)), None):
        return f"{module}:{name}"
    if (versioned := re.fullmatch(r"(.+)-v(\d+)", name)) is None:
        return name
    usable = [
        spec
        for spec in gymnasium.registry.values()
        if _task(spec.id) == versioned[1] and (spec.version or 0) >= int(versioned[2]) and not _is_retired(spec)
    ]
    return min(usable, key=lambda spec: spec.version or 0).id if usable else name


def _is_retired(spec: Any) -> bool:
    """MuJoCo's old versions stay registered, with a function that raises or with the abandoned mujoco-py."""
    entry = spec.entry_point
    if callable(entry):
        return str(getattr(entry, "__module__", "")) == "gymnasium.envs"
    return str(entry).startswith("gymnasium.envs.mujoco") and spec.version < 4


def _task(env_id: str) -> str:
    """An id without its module and version."""
    return re.sub(r"^.*:|-v\d+$", "", env_id)
