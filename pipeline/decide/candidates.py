"""What a name stands for in a comparison: one policy, or a method with its training runs."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fnmatch import fnmatchcase

import numpy as np

from ...storage.design_names import METHOD, RUN, STEP, TASK
from ...storage.errors import InputError, suggest
from ...storage.manifest import Manifest
from ...storage.names import family
from ...tasks.statistics.sample import Sample
from ..results.sources import Sources

DECLINED = "false"


@dataclass(frozen=True)
class Roles:
    """Which of a sweep's captures, or a table's columns, has each role. `unit` is the run. None goes by name."""

    step: str | None = None
    unit: str | None = None
    task: str | None = None
    method: str | None = None

    def of(self, tags: Mapping[str, str]) -> "Roles":
        """The roles among these tags. None then means that no tag has the role."""
        free = [tag for tag in tags if tag not in (self.step, self.unit, self.task, self.method)]

        def find(given: str | None, usual: re.Pattern[str]) -> str | None:
            if given == DECLINED:
                return None
            return given if given in tags else next(filter(usual.fullmatch, free), None)

        return Roles(find(self.step, STEP), find(self.unit, RUN), find(self.task, TASK), find(self.method, METHOD))

    def check(self, manifests: Sequence[Manifest]) -> None:
        """Refuses a role that could have no effect on these datasets. A `unit` may yet be a column."""
        known = {tag for manifest in manifests for tag in manifest.tags}
        named = [tag for tag in (self.step, self.unit, self.task, self.method) if tag not in (None, DECLINED)]
        if len(set(named)) < len(named):
            raise InputError(
                f"--step, --unit, --task and --method need different names, but got {', '.join(map(str, named))}."
            )
        for option, tag in (("--step", self.step), ("--task", self.task)):
            if tag is not None and tag != DECLINED and tag not in known:
                advice = suggest(tag, known) if known else "They have no captures or tags at all."
                raise InputError(f"{option}: none of these datasets has a capture or tag {tag!r}. {advice}")
        if self.step in known and all(step_number(manifest, self.step) is None for manifest in manifests):
            raise InputError(f"--step: the values of {self.step!r} are not numbers, so they cannot order checkpoints.")


@dataclass(frozen=True)
class Candidate:
    """One thing to compare.

    Attributes:
        tasks: For each task, the last checkpoint of each training run. A policy has one of each.
        checkpoints: The steps of those checkpoints, if they have any.
        is_pinned: Whether its name says which checkpoint it is.
        members: All its datasets, with the earlier checkpoints.
        roles: As the user gave them.
    """

    name: str
    tasks: Mapping[str, tuple[Manifest, ...]]
    warnings: tuple[str, ...] = ()
    checkpoints: tuple[float, ...] = ()
    is_pinned: bool = False
    members: tuple[Manifest, ...] = ()
    roles: Roles = field(default_factory=Roles)

    def on(self, tasks: Collection[str]) -> "Candidate":
        return replace(self, tasks={task: runs for task, runs in self.tasks.items() if task in tasks})

    def at_each_checkpoint(self) -> dict[float, "Candidate"]:
        """In order. Only those that all its tasks have, or a curve would move with the mix of tasks."""
        steps: dict[float, list[Manifest]] = {}
        for manifest in self.members:
            if (step := step_number(manifest, self.roles.of(manifest.tags).step)) is not None:
                steps.setdefault(step, []).append(manifest)
        found = {step: candidate_of(self.name, steps[step], self.roles).on(self.tasks) for step in sorted(steps)}
        return {step: own for step, own in found.items() if own.tasks.keys() == self.tasks.keys()}

    @property
    def manifests(self) -> list[Manifest]:
        return [manifest for runs in self.tasks.values() for manifest in runs]

    @property
    def is_method(self) -> bool:
        return len(self.manifests) > 1

    @property
    def unit(self) -> str:
        return "training seed" if self.is_method else "episode"


def scores_by_task(sources: Sources, candidate: Candidate, metric: str) -> dict[str, Sample]:
    """For each task, one value for each training run. Runs with the same seed share a unit across the tasks."""
    numbers: dict[str, int] = {}
    found = {}
    for task, runs in candidate.tasks.items():
        seeds = (run.tags.get(candidate.roles.of(run.tags).unit or "", "") for run in runs)
        units = np.array([numbers.setdefault(seed, len(numbers)) for seed in seeds])
        found[task] = replace(Sample.of_runs([sources.sample(run, metric) for run in runs]), units=units)
    return found


def opponents(manifest: Manifest) -> str:
    """The policies that were given to a game's other agents, as text that differs if they do. Empty if none were."""
    agents, named = manifest.recipe.get("agents", ()), manifest.recipe.get("policies") or {}

    def entry(agent: str) -> str | None:
        return agent if agent in named else next((key for key in named if fnmatchcase(agent, key)), None)

    others = set(map(entry, agents)) - {entry(agent_of(manifest))}
    policies = {key or "": named[key] if key else manifest.recipe.get("policy") for key in others}
    return json.dumps(policies, sort_keys=True) if policies else ""


def have_unlike_opponents(one: Manifest, other: Manifest) -> bool:
    """Whether the other agents were given other policies, or the files of those have changed."""
    keys = [manifest.layout.notes.get("opponents") for manifest in (one, other)]
    return opponents(one) != opponents(other) or (all(keys) and keys[0] != keys[1])


def select(name: str, manifests: Mapping[str, Manifest]) -> list[Manifest]:
    """A dataset, or the members of one that have all the given parts, as in `ppo/step=100`.

    A name that has been both a dataset and a sweep stands for whichever comes first in `manifests`.
    """
    root, *parts = re.split("[/,]", name)
    found = [
        m for m in manifests.values() if family(m.name) == root and set(parts) <= set(re.split("[/,]", m.name)[1:])
    ]
    if name in manifests and (parts or found[0].name == name):
        return [manifests[name]]
    if not (found := [manifest for manifest in found if manifest.name != name]):
        known = {*manifests, *map(family, manifests)}
        raise InputError(f"the store has no dataset {name!r}. {suggest(name, known)}")
    return found


def without_confirmations(manifests: Iterable[Manifest], named: Collection[str]) -> list[Manifest]:
    """The fresh episodes of a race's winner are no rival of their own, unless they are named."""
    return [each for each in manifests if "confirms" not in each.layout.notes or each.name in named]


def sweep_tags(manifest: Manifest) -> dict[str, str]:
    """The tags that stand in a sweep member's name, without those that the job's `tags` gave it."""
    member = f",{manifest.name.partition('/')[2].replace('/', ',')},"
    return {
        key: value
        for key, value in manifest.tags.items()
        if f",{key}={value}," in member or f",{key}={in_name(value)}," in member
    }


def in_name(tag: str) -> str:
    """A tag's value without the marks that divide a dataset's name."""
    return tag.replace("/", "%2F").replace(",", "%2C")


def step_number(manifest: Manifest, tag: str | None) -> float | None:
    return parse_step(manifest.tags.get(tag or "", ""))


def parse_step(text: str) -> float | None:
    """A checkpoint's step, from text such as 20000, 2e4, 20k or 0.5. A whole one is an `int`."""
    if not (match := re.fullmatch(r"(\d*\.?\d+(?:e[+-]?\d{1,2})?)([kKmM]?)", text)):
        return None
    step = Decimal(match[1]) * {"": 1, "k": 10**3, "m": 10**6}[match[2].lower()]
    return int(step) if step == int(step) else float(step)


def agent_of(manifest: Manifest) -> str:
    swept = tuple(f"{key}=" for key in sweep_tags(manifest))
    return "/".join(part for part in manifest.name.split("/")[1:] if not part.startswith(swept))


def _name_without(manifest: Manifest, tags: Collection[str | None]) -> str:
    parts = [f"{key}={in_name(value)}" for key, value in sweep_tags(manifest).items() if key not in tags]
    return "/".join(filter(None, [family(manifest.name), ",".join(parts), agent_of(manifest)]))


def contender(manifest: Manifest, roles: Roles, apart: Collection[str] | None = None) -> str:
    """The name of the policy or method that a dataset is a checkpoint, run or task of.

    `apart` has the tags that are shown elsewhere. By default that is the task.
    """
    found = roles.of(manifest.tags)
    step = None if step_number(manifest, found.step) is None else found.step
    return _name_without(manifest, [found.unit, step, *([found.task] if apart is None else apart)])


def curve_name(manifest: Manifest, roles: Roles) -> str:
    """The name that the checkpoints of a method share."""
    return _without_step(contender(manifest, roles), manifest, roles)


def _without_step(name: str, manifest: Manifest, roles: Roles) -> str:
    """Where the step is under `tags`, a `*` takes its place in the name, or else the place of the last number."""
    step, swept = roles.of(manifest.tags).step, sweep_tags(manifest)
    if step is None or step in swept:
        return name
    root, slash, member = name.partition("/")
    own = list(re.finditer(rf"(?<![\d.]){re.escape(manifest.tags[step])}(?!\.?\d)", root))
    if numbers := own or list(re.finditer(r"\d+", root)):
        root = f"{root[: numbers[-1].start()]}*{root[numbers[-1].end() :]}"
    others = [f"{key}={tag}" for key, tag in manifest.tags.items() if key != step and key not in swept]
    return " ".join([root + slash + member, *others])


def training_runs(members: Iterable[Manifest], roles: Roles) -> dict[str, list[Manifest]]:
    """Members that differ only in their step, in order of step, under their name without it."""
    runs: dict[str, list[tuple[float, Manifest]]] = {}
    for manifest in members:
        tag, name = roles.of(manifest.tags).step, manifest.name
        if (step := step_number(manifest, tag)) is not None:
            name = _without_step(_name_without(manifest, [tag]), manifest, roles)
        runs.setdefault(name, []).append((step or 0, manifest))
    return {name: [manifest for _, manifest in sorted(run, key=lambda pair: pair[0])] for name, run in runs.items()}


def without_left(sources: Sources, members: Sequence[Manifest]) -> Sequence[Manifest]:
    """Those that their job still has, if it has any. The others may be of an earlier policy."""
    return [each for each in members if not sources.has_left(each)] or members


def resolve_candidate(name: str, manifests: Mapping[str, Manifest], roles: Roles) -> Candidate:
    return candidate_of(name, select(name, manifests), roles)


def candidate_of(name: str, members: Sequence[Manifest], roles: Roles) -> Candidate:
    """Each run counts with its last checkpoint: picking its best would reward the noise."""
    warnings = []
    numbered = [m for m in members if step_number(m, roles.of(m.tags).step) is not None]
    if 0 < len(numbered) < len(members):
        odd = next(manifest.name for manifest in members if manifest not in numbered)
        warnings.append(f"{name}: members whose step is not a number, such as {odd}, are left out.")
    last = [run[-1] for run in training_runs(numbered or members, roles).values()]
    found = roles.of(last[0].tags)
    tasks: dict[str, dict[str, Manifest]] = {}
    for manifest in last:
        task, unit = (manifest.tags.get(tag or "", "") for tag in (found.task, found.unit))
        if (twin := tasks.setdefault(task, {}).setdefault(unit, manifest)) is not manifest:
            parts = re.split("[/,]", manifest.name)
            own = next((part for part in parts if part not in re.split("[/,]", twin.name)), parts[-1])
            raise InputError(
                f"{name} holds {twin.name} and {manifest.name}, which are not known to differ in training seed, "
                f"step or task. Choose one, as in {name}{',' if '/' in name else '/'}{own}, or say which capture "
                "is which with --unit, --step or --task."
            )
    if len(steps := {m.tags[found.step] for m in last if found.step and found.step in m.tags}) > len(tasks):
        warnings.append(f"{name}: its runs end at different checkpoints ({', '.join(sorted(steps)[:6])}).")
    if len(last) == len(tasks) and found.unit and f"{found.unit}=" not in name:
        warnings.append(f"{name} has one training seed, so this is about that one policy, and not about its method.")
    return Candidate(
        name,
        {task: tuple(runs.values()) for task, runs in sorted(tasks.items())},
        tuple(warnings),
        checkpoints=tuple(sorted({step for m in last if (step := step_number(m, found.step)) is not None})),
        is_pinned=f"{found.step}=" in name or name == last[0].name,
        members=tuple(members),
        roles=roles,
    )
