"""A job's stopping rules, and the check that they and its gates name real metrics."""

from collections.abc import Mapping

from ...storage.errors import InputError, RollbookError
from ...storage.manifest import Manifest
from ...storage.names import belongs, family
from ..engine.graph import Plan
from ..engine.session import Session
from ..job.describing import describe
from ..job.job import Job
from ..results.outcomes import StopResult
from ..results.runs import newest_runs
from ..stages.metric_check import check_gate_metric
from ..stages.metrics import Metrics
from ..stages.rollouts import Simulation
from .study import Study


def studies_for(job: Job, producers: Mapping[str, object], metrics: Metrics, session: Session) -> list[Study]:
    if session.options.reprocess:
        return []
    return [Study(name, section, producers, metrics, session) for name, section in job.stop.items()]


def metric_refusals(
    job: Job, studies: list[Study], sound: Mapping[str, object], metrics: Metrics, session: Session
) -> dict[str, RollbookError]:
    """By job key, the rules and gates whose metric the `sound` producers will not give.

    Any other failure of a trial is left for the run itself to meet, where it stops only what depends on it.
    """
    simulations = {name: producer for name, producer in sound.items() if isinstance(producer, Simulation)}
    plans: dict[str, Plan[None]] = {f"stop.{study.name}": study.check(simulations) for study in studies}
    for number, gate in enumerate(job.require):
        named = [name for name in (gate.dataset, gate.gain_over) if gate.dataset and isinstance(name, str)]
        named += [raced for name, rule in job.confirmations.items() if name in named for raced in rule.datasets]
        own = [each for name, each in simulations.items() if any(belongs(name, n) or belongs(n, name) for n in named)]
        plans[f"require.{number}"] = _check_gate(str(gate.metric), own, metrics)
    _, errors = session.drive(plans)
    return {where: error for where, error in errors.items() if isinstance(error, InputError)}


def _check_gate(metric: str, simulations: list[Simulation], metrics: Metrics) -> Plan[None]:
    """One member stands for each sweep."""
    for simulation in {family(each.name): each for each in reversed(simulations)}.values():
        yield from check_gate_metric(metric, simulation, metrics)


def recorded_stops(job: Job, manifests: Mapping[str, Manifest], session: Session) -> dict[str, StopResult]:
    """For `reprocess`, which simulates nothing: how each rule ended in the run that stopped these very datasets."""
    found: dict[str, StopResult] = {}
    for run in newest_runs(session.store) if job.stop else ():
        same = {n for n, own in run.result.datasets.items() if n in manifests and own.version == manifests[n].version}
        for name, stop in (run.result.stop or {}).items():
            if same.issuperset(stop.finished) and run.job and run.job["stop"][name] == describe(job.stop.get(name)):
                found.setdefault(name, stop)
        if len(found) == len(job.stop):
            break
    for name in sorted(job.stop.keys() - found.keys()):
        session.warn(f"stop.{name} has not been run on these episodes, and only `rollbook run` applies it.")
    return found
