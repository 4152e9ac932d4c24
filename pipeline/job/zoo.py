"""Spells out a dataset whose policy is an RL Zoo run, with the environment that the run was trained in."""

import importlib.util
import re
from typing import Any

from ...storage.errors import InputError
from ...storage.extras import require
from .datasets import DatasetSection
from .environments import ATARI_WRAPPER, EnvironmentSection, WrapperSection
from .resolver import Resolver
from .zoo_runs import MINIGRID_IDS, ZooRun, nearby_run

_ROBOTICS = "gymnasium_robotics"
# The modules that RL Zoo imports, or once imported, by itself, by the ids that they register.
_REGISTERED_BY = {
    MINIGRID_IDS: "minigrid",
    r"^(Fetch|Hand(Reach|Manipulate)|(Point|Ant)Maze_|AdroitHand|FrankaKitchen)": _ROBOTICS,
    r"^donkey-": "gym_donkeycar",
    r"^RocketLander-": "rocket_lander_gym",
    r"^Panda": "panda_gym",
    r"BulletEnv-": "pybullet_envs_gymnasium",
    r"NoVel-": "rl_zoo3.import_envs",
    r"^(parking|highway|merge|roundabout|intersection|racetrack)-": "highway_env",
    r"^(exit|lane-keeping|two-way|u-turn|random-road)-": "highway_env",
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
        given = _own_environment(run, where)
    elif given.id is not None and any(name == ATARI_WRAPPER for name, _ in run.wrappers):
        given = _at_trained_pace(run, given, where)
    wrappers = _merged(run.wrappers, given.wrappers)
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


def _own_environment(run: ZooRun, where: str) -> EnvironmentSection:
    if run.env_id in ("Ant-v2", "Ant-v3"):
        raise InputError(
            f"{where}: the run was trained in {run.env_id}, which Gymnasium no longer has. Its 111 observations "
            "included contact forces, which Ant-v4 leaves out. `env: {id: Ant-v4, kwargs: {use_contact_forces: true}}` "
            "has the same spaces. But those forces were always 0 under MuJoCo 2.0 and 2.1, so a model from then "
            "needs a wrapper that sets them to 0."
        )
    name = current_id(run)
    imports = [module for module in _modules(run) if module != name.partition(":")[0]]
    return EnvironmentSection.model_validate({"id": name, "imports": imports} if imports else {"id": name})


def _at_trained_pace(run: ZooRun, given: EnvironmentSection, where: str) -> EnvironmentSection:
    """The job's Atari game, with the run's frame skip. The run's own wrapper takes the place of the preset."""
    import gymnasium

    require("ale_py", "atari", f"{where}.env")  # It registers the games.
    game, trained = str(given.id), gymnasium.registry.get(run.env_id)
    update: dict[str, Any] = {"id": game if ":" in game else f"ale_py:{game}", "preset": None}
    frameskip = run.env_kwargs.get("frameskip", trained and trained.kwargs.get("frameskip"))
    if frameskip is not None and not game.endswith(run.env_id):
        update["kwargs"] = {"frameskip": frameskip} | given.kwargs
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
    name = run.env_id
    if ":" in name:
        return name
    if run.is_atari:
        return f"ale_py:{name}"
    module = next(reversed(_modules(run)), None)
    if module == _ROBOTICS and importlib.util.find_spec(module):
        importlib.import_module(module)  # Only its registry says which versions it still has.
        return f"{module}:{_next_version(name)}"
    return f"{module}:{name}" if module else _next_version(name)


def _modules(run: ZooRun) -> list[str]:
    """What the Zoo had imported. Beside the run's own packages, a known module is needed only if it is installed."""
    known = [module for pattern, module in _REGISTERED_BY.items() if re.search(pattern, run.env_id)]
    if run.packages:
        known = [module for module in known if importlib.util.find_spec(module.partition(".")[0])]
    return list(dict.fromkeys([*known, *run.packages]))


def _next_version(name: str) -> str:
    import gymnasium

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
    is_mujoco = re.match(r"gymnasium(_robotics)?\.envs\.mujoco", str(entry)) is not None
    return "MujocoPy" in str(entry) or (is_mujoco and spec.version < 4)


def _task(env_id: str) -> str:
    """An id without its module and version."""
    return re.sub(r"^.*:|-v\d+$", "", env_id)
