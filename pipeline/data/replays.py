"""Finds the environment of a replay, and runs it. A store never decides what code is imported."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium

from ...storage.batch import Batch
from ...storage.errors import InputError, suggest
from ...storage.layout import TASK_COLUMN
from ...storage.manifest import Manifest, part_with
from ...storage.names import family
from ...tasks.batches.columns import decoded, sampling_weight_column
from ...tasks.environments.spec import EnvironmentSpec
from ...tasks.policies.policy import PolicySpec
from ...tasks.rollout.omission import stored_spaces
from ...tasks.rollout.recipe import Recipe
from ...tasks.rollout.replay import Mismatch, check_same_spaces, replay_episode
from ...tasks.rollout.scenarios import Values
from ...tasks.rollout.stepper import LocalStepper
from ...tasks.support.placeholders import strings
from ...tasks.support.secrets import HIDDEN
from ..job.base import validate
from ..job.datasets import DatasetSection
from ..job.describing import describe
from ..job.job import Job, load_job
from ..job.resolver import PATH_ARGUMENT, Resolver
from ..job.sweeps import expand_sweep
from ..results.origins import is_native
from ..results.sources import Sources
from .transcripts import text_at
from .video import check_video_path, recording

_LONGEST_LABEL = 120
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
    if isinstance(value, str):
        return bool(re.fullmatch(r"\w*|\{\w+\}", value))
    return isinstance(value, int | float | None)


class EnvironmentFinder:
    """The environment that the user gives, or their job's, or else the stored one if that is safe to build.

    With `as_stored`, a job gives the code, and the dataset gives back the plain arguments that it was made with.
    """

    def __init__(self, sources: Sources, job: Any, env: Any, *, as_stored: bool) -> None:
        if job is not None and env is not None:
            raise InputError("give either --job or --env, since each says where the environment comes from.")
        self._job: Job | None = None
        folder = Path.cwd()
        if job is not None:
            self._job, folder = load_job(job)
        self._env, self._as_stored, self._resolver = env, as_stored, Resolver(folder, sources.store)
        self._sweeps: dict[str, dict[str, tuple[DatasetSection, Any]]] = {}
        self.warnings: list[str] = []

    def recipe(self, manifest: Manifest) -> Recipe:
        """It holds the environment and what its resets are given, and no policy."""
        if obstacle := replay_obstacle(manifest):
            raise InputError(f"{manifest.name} cannot replay: {obstacle}")
        section = self._given_or_stored(manifest) if self._job is None else self._in_job(self._job, manifest)
        assert section.env is not None
        spec = section.env.resolve(self._resolver, "env", max_steps=None, fresh=False)
        recipe = Recipe(spec, PolicySpec(), reset_options=section.resolve_options(self._resolver, "reset_options"))
        return section.with_scenarios(recipe, self._resolver, f"datasets.{manifest.name}")

    def _given_or_stored(self, manifest: Manifest) -> DatasetSection:
        if not (is_self_contained(manifest) if (env := self._env) is None else _has_plain_options(manifest)):
            raise InputError(
                f"the environment of {manifest.name} needs code or files, and Rollbook never loads what a store names. "
                "Give the job that made it: --job JOB."
            )
        if env is None:
            stored = manifest.recipe["env"]
            env = {**stored, "kwargs": {k: v for k, v in stored.get("kwargs", {}).items() if k != "render_mode"}}
        options = {key: manifest.recipe.get(key) for key in ("reset_options", "vary")}
        return validate(DatasetSection, {"env": env, "policy": "random", "episodes": 1, **options})

    def _in_job(self, job: Job, manifest: Manifest) -> DatasetSection:
        name = _name_in_job(manifest)
        if (root := family(name)) in job.datasets and root not in self._sweeps:
            self._sweeps[root] = expand_sweep(root, job.datasets[root], self._resolver)
        sections = self._sweeps.get(root, {})
        if name not in sections or (env := (section := sections[name][0]).env) is None:
            raise InputError(f"the job simulates no {name!r}. {suggest(name, sections or job.datasets)}")
        if not self._as_stored:
            return section
        stored, options = manifest.recipe["env"], manifest.recipe.get("reset_options") or {}
        wrappers = list(env.wrappers)
        for place, (wrapper, own) in enumerate(zip(env.wrappers, stored.get("wrappers", ()), strict=False)):
            if describe(wrapper.factory) == own.get("factory"):
                arguments = self._restored(wrapper.kwargs, own.get("kwargs", {}), manifest)
                wrappers[place] = wrapper.model_copy(update={"kwargs": arguments})
        kwargs = self._restored(env.kwargs, stored.get("kwargs", {}), manifest)
        changes = {
            "env": env.model_copy(update={"kwargs": kwargs, "wrappers": wrappers}),
            "reset_options": self._restored(section.reset_options or {}, options, manifest) or None,
        }
        return section.model_copy(update=changes)

    def _restored(self, given: Mapping[str, Any], stored: Mapping[str, Any], manifest: Manifest) -> dict[str, Any]:
        """The job's arguments, with the dataset's own wherever those differ and can name no file."""
        now = describe(given)
        plain = {key: value for key, value in stored.items() if _is_plain(value) and not PATH_ARGUMENT.search(key)}
        changed = {key: value for key, value in plain.items() if key not in now or now[key] != value}
        added = [key for key in given if key not in stored]
        if differences := [*(f"{key}={value}" for key, value in changed.items()), *(f"no {key}" for key in added)]:
            self.warnings.append(
                f"The job has changed since version {manifest.version} of {manifest.name}, which replays as it was "
                f"made: with {', '.join(differences)}."
            )
        return {key: value for key, value in given.items() if key in stored} | changed


def _name_in_job(manifest: Manifest) -> str:
    """A subset has its parent's environment, and a race's confirmation has the winner's."""
    return str(manifest.layout.notes.get("confirms") or manifest.recipe.get("subset", {}).get("of") or manifest.name)


def replay_call(sources: Sources, manifest: Manifest, store: str, episode: int) -> str | None:
    """What a reader can paste to replay an episode: a command, or Python if the environment was a live object.

    It spells out whatever code it would run. `store` is the location as the user gave it.
    """
    if replay_obstacle(manifest):
        return None
    words = ["rollbook", "replay", store, manifest.name, "--version", str(manifest.version), "--episode", str(episode)]
    if is_self_contained(manifest):
        return shlex.join(words)
    if job := _job_file(sources, manifest):
        return shlex.join([*words, "--job", job])
    env = manifest.recipe["env"]
    is_whole = not any(re.fullmatch("<.*>", text) or HIDDEN in text for _, text in strings(env))
    if is_whole and _has_plain_options(manifest):
        return shlex.join([*words, "--env", json.dumps(env, ensure_ascii=False)])
    given = "env=your_environment" if _has_plain_options(manifest) else "job=your_job"
    return f"rb.replay({store!r}, {manifest.name!r}, version={manifest.version}, episode={episode}, {given})"


def _job_file(sources: Sources, manifest: Manifest) -> str | None:
    """That of the run which made the dataset, if it is still there. It is relative if it lies in this folder."""
    if (run := sources.runs.get(manifest.name)) is None or run.job_file is None:
        return None
    start = "" if sources.store.is_remote else sources.store.location
    path = Path(os.path.abspath(Path(start, run.job_file)))
    if not path.is_file():
        return None
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def replay_all(
    sources: Sources, planned: Sequence[tuple[Manifest, Recipe, Sequence[int]]], *, tolerance: float, video: Path | None
) -> list[dict[str, Any]]:
    """Each episode in a new instance. A video's name gains the member and the episode, if there are several."""
    if video is not None:
        check_video_path(video)
    for manifest, _, episodes in planned:
        for episode in episodes:
            sources.episode(manifest, episode, [])  # It refuses a number that the dataset lacks.
    outcomes, members = [], _file_labels([manifest.name for manifest, _, _ in planned])
    for (manifest, recipe, episodes), member in zip(planned, members, strict=True):
        overrides = _drawing_options(recipe.environment) if video and episodes else {}
        for episode in episodes:
            parts = [member, episode] if planned[1:] else [episode] if episodes[1:] else []
            path = video and video.with_stem("-".join(map(str, [video.stem, *parts])))
            batch = sources.episode(manifest, episode)
            values = _task_row(sources, manifest, recipe, batch) | _drawn_values(recipe, batch, episode)
            mismatch = _replay(recipe, manifest, batch, values, overrides, tolerance, path)
            about = {"dataset": manifest.name, "version": manifest.version, "episode": episode}
            about |= {"seed": batch["seed"][0], "steps": batch.steps, "return": batch["reward"].sum()}
            about |= {"weight": batch[column][0]} if (column := sampling_weight_column(manifest.layout)) else {}
            outcomes.append(about | {"first_difference": mismatch and vars(mismatch), "video": path and str(path)})
    return outcomes


def _replay(
    recipe: Recipe,
    manifest: Manifest,
    episode: Batch,
    values: Values,
    overrides: Mapping[str, str],
    tolerance: float,
    video: Path | None,
) -> Mismatch | None:
    """Whatever limit the job had, the episode is cut where it was."""
    spec = replace(recipe.environment.given(values), max_steps=episode.steps)
    with spec.opened(**overrides) as simulators:
        check_same_spaces(stored_spaces(simulators[0].spaces, manifest.recipe.get("omit", ())), episode.spaces)
        stepper = LocalStepper(replace(spec, varied={}), recipe.options, simulators)  # The instance has its values.
        with recording(simulators[0], video) if video else nullcontext(lambda: None) as film:
            return replay_episode(stepper, episode, values, tolerance=tolerance, on_answer=lambda answer: film())


def _file_labels(names: Sequence[str]) -> list[str]:
    """Members' names as parts of a file's name. If any would then be alike, all are numbered."""
    labels = [re.sub(r"[^\w.=,+-]+", "_", name.partition("/")[2])[:_LONGEST_LABEL] for name in names]
    are_distinct = len({label.casefold() for label in labels}) == len(labels)
    return labels if are_distinct else [f"{label}~{place}" for place, label in enumerate(labels, 1)]


def _task_row(sources: Sources, manifest: Manifest, recipe: Recipe, batch: Batch) -> dict[str, Any]:
    """By the episode's number in the whole dataset. If the list has changed since, by its task's name."""
    episode, tasks = int(batch.index[0]), recipe.scenarios.tasks
    if tasks is None or tasks.key == manifest.layout.notes.get("tasks", {}).get("key"):
        part = part_with(manifest.steady_parts(sources.store), episode)
        return dict(recipe.scenarios.row(int(part.numbers()[episode - part.first])))
    name = text_at(batch, TASK_COLUMN)
    if len(rows := [row for row in tasks.rows if tasks.is_named and str(row["task"]) == name]) != 1:
        raise InputError(
            f"the job's tasks have changed since {manifest.name} was made, and no one row is named as the task of "
            f"episode {episode}. Give a job with the tasks as they were."
        )
    return dict(rows[0])


def _drawn_values(recipe: Recipe, batch: Batch, episode: int) -> dict[str, Any]:
    values = {}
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
