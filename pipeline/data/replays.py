"""Chooses the episodes and the environment of a replay. A store never decides what code is imported."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium

from ...storage.batch import Batch
from ...storage.errors import InputError, suggest
from ...storage.manifest import Manifest
from ...storage.names import family
from ...tasks.batches.columns import decoded
from ...tasks.environments.spec import EnvironmentSpec
from ...tasks.policies.policy import PolicySpec
from ...tasks.rollout.recipe import Recipe
from ...tasks.rollout.replay import replay_episode
from ...tasks.support.strict_json import strict_json
from ..job.base import validate
from ..job.datasets import DatasetSection
from ..job.job import load_job
from ..job.resolver import Resolver
from ..job.sweeps import expand_sweep
from ..results.origins import is_native
from ..results.sources import Sources
from .video import check_video_path, recording

_BUILT_IN = tuple(f"gymnasium.envs.{kind}" for kind in ("classic_control", "toy_text", "box2d", "mujoco"))


def replay_obstacle(manifest: Manifest) -> str | None:
    """Why a dataset cannot replay, if it cannot."""
    if "env" not in manifest.recipe:
        return "it was imported from a log, and has no environment."
    if is_native(manifest):
        return "with `vectorization: native`, episodes have no seeds of their own. Run it again without that key."
    if "env_episode" in manifest.layout.columns:
        return "it holds one agent of several, and replay takes environments with one agent."
    return None


def is_self_contained(manifest: Manifest) -> bool:
    """Whether the recipe names one of Gymnasium's own environments, with arguments that can name no file."""
    env = manifest.recipe.get("env")
    if not isinstance(env, Mapping) or not env.keys() <= {"id", "kwargs"}:
        return False
    spec, kwargs = gymnasium.registry.get(str(env.get("id"))), env.get("kwargs", {})
    if spec is None or not isinstance(spec.entry_point, str) or not spec.entry_point.startswith(_BUILT_IN):
        return False
    is_plain = isinstance(kwargs, Mapping) and "xml_file" not in kwargs and _is_plain(list(kwargs.values()))
    return is_plain and _has_plain_options(manifest)


def _has_plain_options(manifest: Manifest) -> bool:
    options = manifest.recipe.get("reset_options") or {}
    choices = [each.get("choice") for each in manifest.recipe.get("vary", {}).values()]
    is_plain = isinstance(options, Mapping) and _is_plain([*options.values(), choices])
    return is_plain and "tasks" not in manifest.recipe


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return (
        bool(re.fullmatch(r"\w*|\{\w+\}", value)) if isinstance(value, str) else isinstance(value, int | float | None)
    )


def find_environment(sources: Sources, manifest: Manifest, job: Any, env: Any) -> Recipe:
    """The one that the user gives, or their job's, or else the stored one if that is safe to build.

    The recipe holds that environment and what its resets are given, and no policy.
    """
    folder = Path.cwd()
    if env is None and job is not None:
        checked, folder = load_job(job)
        root, declared = family(manifest.name), checked.datasets
        sections = expand_sweep(root, declared[root], Resolver(folder, sources.store)) if root in declared else {}
        if manifest.name not in sections or sections[manifest.name][0].env is None:
            raise InputError(f"the job simulates no {manifest.name!r}. {suggest(manifest.name, sections or declared)}")
        section = sections[manifest.name][0]
    elif (env is not None and _has_plain_options(manifest)) or is_self_contained(manifest):
        if env is None:
            stored = manifest.recipe["env"]
            env = {**stored, "kwargs": {k: v for k, v in stored.get("kwargs", {}).items() if k != "render_mode"}}
        options = {key: manifest.recipe.get(key) for key in ("reset_options", "vary")}
        section = validate(DatasetSection, {"env": env, "policy": "random", "episodes": 1, **options})
    else:
        raise InputError(
            f"the environment of {manifest.name} needs code or files, and Rollbook never loads what a store names. "
            "Give the job that made it: --job JOB."
        )
    assert section.env is not None
    resolver = Resolver(folder, sources.store)
    spec = section.env.resolve(resolver, "env", max_steps=None, fresh=False)
    recipe = Recipe(spec, PolicySpec(), reset_options=section.resolve_options(resolver, "reset_options"))
    return section.with_scenarios(recipe, resolver, f"datasets.{manifest.name}")


def replay_episodes(
    sources: Sources,
    manifest: Manifest,
    recipe: Recipe,
    episodes: Sequence[int],
    *,
    tolerance: float,
    video: Path | None,
) -> dict[str, Any]:
    """Replay each in a new instance. With several, each one's video has its number added to the name."""
    if video is not None:
        check_video_path(video)
    spec = recipe.environment
    overrides = {} if video is None else _drawing_options(spec)
    batches = [sources.episode(manifest, episode) for episode in episodes]
    outcomes = []
    for episode, batch in zip(episodes, batches, strict=True):
        path = video.with_stem(f"{video.stem}-{episode}") if video and len(episodes) > 1 else video
        with ExitStack() as exits:
            values = _stored_values(recipe, batch, episode)
            [simulator] = exits.enter_context(spec.given(values).opened(**overrides))
            hooks: dict[str, Any] = (
                {} if path is None else {"on_state": exits.enter_context(recording(simulator, path))}
            )
            hooks |= {"reset_options": recipe.options_for(values), "omit": manifest.recipe.get("omit", ())}
            mismatch = replay_episode(simulator, batch, tolerance=tolerance, **hooks)
        about = {"episode": episode, "seed": batch["seed"][0], "steps": batch.steps, "return": batch["reward"].sum()}
        outcomes.append(about | {"first_difference": mismatch and vars(mismatch), "video": path and str(path)})
    matches = not any(outcome["first_difference"] for outcome in outcomes)
    return dict(strict_json({"dataset": manifest.name, "matches": matches, "episodes": outcomes}))


def _stored_values(recipe: Recipe, batch: Batch, episode: int) -> dict[str, Any]:
    """An episode's task, and the values that were drawn for it."""
    values = dict(recipe.scenarios.row(episode))
    for parameter in recipe.scenarios.parameters:
        if (column := f"episode.{parameter.name}") not in batch:
            raise InputError(f"the job varies {parameter.name}, and these episodes were made without it.")
        [value] = decoded(batch, column, batch[column]).tolist()
        if parameter.distribution == "choice" and value not in parameter.arguments:
            raise InputError(f"episode {episode} has {parameter.name} {value!r}, which is none of the job's choices.")
        values[parameter.name] = value
    return values


def _drawing_options(spec: EnvironmentSpec) -> dict[str, str]:
    """A factory that sets the render mode itself need not take it as an argument."""
    with spec.opened() as [simulator]:
        draws = simulator.draws_frames
    return {} if draws else {"render_mode": "rgb_array"}
