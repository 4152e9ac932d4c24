"""What a run would compute and what it would reuse.

The run's own plans are driven, so the answer cannot drift from what a run does. They see a store
that keeps writes in memory, and a scheduler that gives only values that are stored already.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from ...storage.errors import RollbookError
from ...storage.manifest import Manifest
from ...storage.names import belongs, members
from ...storage.objects import Objects, Stat
from ...storage.store import Store
from ...tasks.rollout.recipe import Recipe
from ...tasks.support.heartbeat import Listener
from ..engine.graph import Done, Plan, Work, perform
from ..engine.schedulers.base import Needs
from ..engine.session import Options, Session
from ..job.job import Job
from ..job.stop import confirmation_name
from ..stages.estimates import Estimate
from ..stages.metrics import Metrics
from ..stages.rollouts import Simulation
from ..stages.subsets import produce_subsets
from .runner import Producer, open_session, producers_for
from .studies import studies_for
from .study import Study

T = TypeVar("T")
_Found: TypeAlias = tuple[dict[str, Any], list[Manifest], Recipe | None]


class _WouldCompute(RollbookError):
    """A plan has asked for something that is not stored."""


@dataclass(frozen=True)
class _Scratch:
    """Reads through to the real objects, and changes none of them."""

    real: Objects
    written: dict[str, bytes] = field(default_factory=dict)

    def get(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        return self.written[path][start:stop] if path in self.written else self.real.get(path, start, stop)

    def create(self, path: str, data: bytes, *, durable: bool = True) -> bool:
        return self.written.setdefault(path, data) is data

    def list(self, folder: str) -> list[Stat]:
        own = {path: Stat(path, len(data), 0) for path, data in self.written.items() if path.startswith(f"{folder}/")}
        return [stat for _, stat in sorted((own | {stat.path: stat for stat in self.real.list(folder)}).items())]

    def delete(self, path: str) -> None:
        self.written.pop(path, None)


class _ScratchStore(Store):
    @cached_property
    def objects(self) -> Objects:
        return _Scratch(Store(self.location).objects)


class _StoredOnly:
    simulators = 1

    def describe(self) -> dict[str, Any]:
        return {}

    def execute(self, groups: Sequence[Sequence[Work]], listener: Listener, needs: Needs) -> dict[str, Done]:
        def outcome(work: Work) -> Done:
            return perform(work) if work.only_reads else work.stored() or Done(error=_WouldCompute())

        return {work.key: outcome(work) for group in groups for work in group}

    def close(self) -> None:
        pass


def dry_run_job(job: Job, folder: Path, options: Options, store: str | None = None) -> dict[str, Any]:
    """Each dataset's episodes and metrics, and each estimate, as "compute" or "reuse"."""
    location = open_session(job, folder, options, store).store.location
    with Session(_ScratchStore(location), folder, options) as session:
        session.started = _StoredOnly()
        return _decisions(job, session)


def _decisions(job: Job, session: Session) -> dict[str, Any]:
    metrics = Metrics(job.metrics, job.presets, session, job.datasets, job.units)
    estimates = {name: Estimate(name, section, session) for name, section in job.estimates.items()}
    answer: dict[str, Any] = {"store": session.store.location, "datasets": {}, "estimates": {}}
    producers, studied = producers_for(job, session), dict[str, _Found]()
    for study in studies_for(job, producers, metrics, session):
        studied |= _studied(study, session)
    found = {name: studied.get(name) or (*_episodes(each, session), each.recipe) for name, each in producers.items()}
    found |= studied
    known = {manifest.name: manifest for _, manifests, _ in found.values() for manifest in manifests}
    subsets, _ = produce_subsets(job.datasets, known, session)
    for name in (name for name, section in job.datasets.items() if section.subset is not None):
        manifests = [subsets[member] for member in members(subsets, name)]
        found[name] = {"episodes": "reuse" if manifests else "compute", "subset": True}, manifests, None
    for name, (episodes, manifests, recipe) in found.items():
        summaries = [metrics.summarize(manifest, recipe) for manifest in manifests]
        answer["datasets"][name] = episodes | {"metrics": _decision(summaries, session)}
        for label, estimate in estimates.items():
            wanted = estimate.section.dataset
            if belongs(name, wanted) or belongs(wanted, name):
                used = {label + m.name.removeprefix(wanted): m for m in manifests if belongs(m.name, wanted)}
                plans = [estimate.estimate(manifest, member, dry_run=True) for member, manifest in used.items()]
                answer["estimates"][label + name[len(wanted) :]] = _decision(plans, session)
    return answer


def _episodes(producer: Producer, session: Session) -> tuple[dict[str, Any], list[Manifest]]:
    """What becomes of a dataset's episodes, and its manifests if they can be known without work."""
    if isinstance(producer, Simulation):
        missing = producer.section.count if producer.is_forced else sum(map(len, producer.missing()))
        manifests = [] if missing else _attempt(producer.produce(), session) or []
        counts = {"simulate": missing, "reuse": producer.section.count - missing}
        return {"episodes": "compute" if missing else "reuse", **counts}, manifests
    manifests = _attempt(_checked_and_produced(producer), session) or []
    return {"episodes": "reuse" if manifests else "compute"}, manifests


def _studied(study: Study, session: Session) -> dict[str, _Found]:
    """Where the stored episodes do not end a study, only the most that it could simulate is known."""

    def drive(plans: Mapping[str, Plan[Any]]) -> tuple[dict[str, Any], dict[str, RollbookError]]:
        return {name: session.finish(plan) for name, plan in plans.items()}, {}

    simulations = {simulation.name: simulation for simulation in study.candidates.values()}
    with suppress(_WouldCompute):
        if not any(simulation.is_forced for simulation in simulations.values()):
            finished = study.run(drive, simulations, checks=False)
            recipes = {name: simulation.recipe for name, simulation in simulations.items()} | finished.recipes
            return {
                name: ({"episodes": "reuse", "simulate": 0, "reuse": own[0].recipe["episodes"]}, own, recipes[name])
                for name, own in finished.produced.items()
            }
    counts = {confirmation_name(study.name): (study.section.confirm, 0)} if study.section.confirm else {}
    for candidate, simulation in study.candidates.items():
        simulation.count = most = study.most(candidate)
        missing = most if simulation.is_forced else sum(map(len, simulation.missing()))
        counts[simulation.name] = missing, most - missing
    return {
        name: ({"episodes": "compute", "simulate": missing, "reuse": stored, "at_most": True}, [], None)
        for name, (missing, stored) in counts.items()
    }


def _checked_and_produced(producer: Producer) -> Plan[list[Manifest]]:
    yield from producer.check([])
    return (yield from producer.produce())


def _attempt(plan: Plan[T], session: Session) -> T | None:
    try:
        return session.finish(plan)
    except _WouldCompute:
        return None


def _decision(plans: Sequence[Plan[Any]], session: Session) -> str:
    return "reuse" if plans and all(_attempt(plan, session) is not None for plan in plans) else "compute"
