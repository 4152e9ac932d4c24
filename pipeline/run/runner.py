"""Brings a store up to date with a job: check, produce, then reduce and estimate."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ...storage.errors import InputError, RollbookError, RunError, suggest
from ...storage.manifest import Manifest, dataset_versions
from ...storage.names import belongs, members, owners
from ...storage.store import Store
from ...tasks.policies.policy import PolicySpec
from ..decide.evidence import upheld
from ..decide.gates import Judge
from ..decide.looks import FirstLooks
from ..decide.overall import overall_rows
from ..engine.graph import Plan
from ..engine.session import Options, Session
from ..job.datasets import DatasetSection
from ..job.job import Job, load_job
from ..job.segments import resolve_by
from ..maintenance.repairs import Repairs
from ..results.outcomes import GateResult, StopResult
from ..results.runs import RunResult
from ..results.sources import Sources
from ..stages.estimates import Estimate
from ..stages.metrics import Metrics
from ..stages.proxies import with_proxies
from ..stages.stored import Stored
from ..stages.subsets import produce_subsets
from .records import record_end, record_refusal, record_start
from .studies import metric_refusals, recorded_stops, studies_for

if TYPE_CHECKING:
    from ...tasks.rollout.recipe import Recipe

_SECTIONS = ("datasets.", "estimates.", "metrics.", "require.", "stop.")


class Producer(Protocol):
    """Makes one of a job's datasets. Building one is cheap, runs no user code and writes nothing."""

    @property
    def recipe(self) -> "Recipe | None":
        """How its episodes are simulated, if this run may simulate them."""

    def check(self, targets: Sequence[PolicySpec]) -> Plan[None]:
        """Refuse bad input before any work starts. Does nothing if there is no work."""

    def produce(self) -> Plan[list[Manifest]]:
        """Store what is missing, and publish the dataset, or one for each of its members."""


@dataclass(frozen=True)
class Refused:
    """A checkpoint whose producer could not be built. It fails its check, and the others go on."""

    error: InputError
    recipe = None

    def check(self, targets: Sequence[PolicySpec]) -> Plan[None]:
        yield []
        raise self.error

    def produce(self) -> Plan[list[Manifest]]:
        yield []
        raise self.error


@dataclass
class _Made:
    """A run's datasets by name, the recipes by producer, the failures by job key, and how each stopping rule ended."""

    manifests: dict[str, Manifest] = field(default_factory=dict)
    recipes: dict[str, "Recipe | None"] = field(default_factory=dict)
    errors: dict[str, RollbookError] = field(default_factory=dict)
    stops: dict[str, StopResult] = field(default_factory=dict)
    producers: Mapping[str, Producer] = field(default_factory=dict)


def open_session(job: Job, folder: Path, options: Options, store: str | Path | None = None) -> Session:
    """`store`, relative to the working folder, replaces the job's."""
    if store is not None:
        opened = Store.at(store, must_exist=options.reprocess)
    elif job.store is not None:
        opened = Store.at(job.store, folder=folder, must_exist=options.reprocess)
    else:
        raise InputError("store: this key is required, unless --store is given.")
    session = Session(opened, folder, options)
    session.needs = replace(session.needs, timeout=None if options.reprocess else job.timeout, retries=job.retries)
    return session


def open_run(job: Any, options: Options, store: str | Path | None = None) -> tuple[Job, Session]:
    """Reads a job file or mapping in order to run it. If it is refused, its store remembers that."""
    try:
        checked, folder = load_job(job)
        return checked, open_session(checked, folder, options, store)
    except InputError as error:
        record_refusal(job, store, error, options.run_id)
        raise


def producers_for(job: Job, session: Session) -> dict[str, Producer]:
    """Each dataset's producer. A sweep has one for each checkpoint, named `name/member`. A subset has none."""
    producers: dict[str, Producer] = {}
    for name, dataset in job.datasets.items():
        if dataset.subset is not None:
            continue
        if session.options.reprocess:
            producers[name] = Stored(name, session)
        elif dataset.source is not None:
            from ..stages.ingest.plan import imports_of

            producers |= imports_of(name, dataset, session)
        else:
            producers |= _simulations(name, dataset, session)
    if session.options.reprocess:
        stored = dataset_versions(session.store)
        producers |= {name: Stored(name, session) for name in job.confirmations if members(stored, name)}
    simulated = [name for name, producer in producers.items() if producer.recipe or isinstance(producer, Refused)]
    for name in session.options.force:
        if not members(simulated, name):
            raise InputError(f"--force: the job simulates no dataset {name!r}. {suggest(name, simulated)}")
    return producers


def _simulations(name: str, dataset: DatasetSection, session: Session) -> dict[str, Producer]:
    from ..job.sweeps import expand_sweep
    from ..stages.rollouts import Simulation

    producers: dict[str, Producer] = {}
    sweep: list[Simulation] = []
    peers: dict[tuple[str, ...], list[Simulation]] = {}
    for member, (section, tags) in expand_sweep(name, dataset, session.resolver, session.is_settled).items():
        try:
            simulation = Simulation(member, section, session, tags)
        except InputError as error:
            if member == name:
                raise
            producers[member] = Refused(error)
            continue
        if _are_settled(simulation.recipe.all_policies, session):
            simulation.is_forced = any(belongs(member, forced) for forced in session.options.force)
            simulation.sweep = sweep
            sweep.append(simulation)
            setting = (simulation.recipe.environment.key, *(tags[key] for key in dataset.grid or ()))
            simulation.peers = peers.setdefault(setting, [])
            simulation.peers.append(simulation)
            producers[member] = simulation
    return producers


def _are_settled(policies: Iterable[PolicySpec], session: Session) -> bool:
    """Whether a trainer has finished writing all that the policies read, apart from their source."""
    settled = []
    for code in (policy.code for policy in policies if policy.code):
        sources = {module.path for module in code.modules}
        settled += [session.is_settled(file.path) for file in code.files if file.path not in sources]
    return all(settled)


def run_job(job: Job, session: Session) -> RunResult:
    """Run all that can be run. A failure is raised at the end, with the rest as its `result`."""
    record_start(job, session)
    try:
        return _run_job(job, session)
    except RollbookError as error:
        if error.result is None:  # Refused before any work. A report must not pass older results off as current.
            refused = RunResult(run=session.run_id, errors={"job": str(error)})
            with suppress(RunError):
                record_end(job, session, refused, error.exit_status)
        raise


def _run_job(job: Job, session: Session) -> RunResult:
    metrics = Metrics(job.metrics, job.presets, session, job.datasets, job.units)
    estimates = {name: Estimate(name, section, session) for name, section in job.estimates.items()}
    estimates = {name: estimate for name, estimate in estimates.items() if _are_settled(estimate.policies, session)}
    made = _produce(job, estimates, metrics, session)
    manifests, errors = made.manifests, made.errors
    recipes = {name: made.recipes[owner] for name in manifests for owner in owners(name) if owner in made.recipes}
    subsets, failures = produce_subsets(job.datasets, manifests, session)
    manifests, errors = manifests | subsets, errors | failures

    looks = FirstLooks(session.store, recipes)
    for name in job.gated_estimates & estimates.keys():
        own = [manifests[dataset] for dataset in members(manifests, estimates[name].section.dataset)]
        # Each is asked, since asking records the look.
        if [each for each in own if looks.has_grown(f"estimates.{name}", [each])]:
            estimates[name].section = estimates[name].section.model_copy(update={"intervals": "anytime"})
    sources, failures = _measure(manifests, recipes, estimates, metrics, session, is_whole=not errors)
    errors |= failures
    errors |= _adjust_by_proxies(job, sources, session, is_whole=not errors)
    stops = {name: upheld(stop, sources) for name, stop in made.stops.items()}
    gates: list[GateResult] = []
    splits = {name: resolve_by(section.by) for name, section in job.estimates.items()}
    ended, is_waiting = list(stops.values()), bool(session.waiting)
    summarize, replay = lambda own: session.finish(metrics.summarize(own)), partial(_change_since, made, session)
    judge = Judge(sources, summarize, replay, looks, splits, ended, is_waiting)
    for number, gate in enumerate(() if errors else job.require):
        try:
            gates += judge.outcomes(gate)
        except RollbookError as error:
            errors[f"require.{number}"] = error
    result = RunResult(
        run=session.run_id,
        datasets=sources.summaries,
        overall=None if errors else overall_rows(sources, ended) or None,
        estimates=dict(sources.estimates),
        stop=stops if job.stop else None,
        require=gates,
        errors={where: str(error) for where, error in errors.items()},
        **_how_it_went(session),
    )
    try:
        status = _combined(errors, None).exit_status if errors else 0 if result.passed else 3
        result = result.replace(run=record_end(job, session, result, status))
    except RunError as error:  # A full disk must not hide the result, or an earlier failure.
        errors["record"] = error
    if errors:
        raise _combined(errors, result)
    return result


def _measure(
    manifests: dict[str, Manifest],
    recipes: Mapping[str, "Recipe | None"],
    estimates: Mapping[str, Estimate],
    metrics: Metrics,
    session: Session,
    *,
    is_whole: bool,
) -> tuple[Sources, dict[str, RollbookError]]:
    """The summaries and estimates, and the failures by job key. `is_whole` says that every dataset was made."""
    plans: dict[tuple[str, str], Plan[Any]] = {
        ("datasets", name): metrics.summarize(manifest, recipes.get(name)) for name, manifest in manifests.items()
    }
    errors: dict[str, RollbookError] = {}
    for name, estimate in estimates.items():
        wanted = estimate.section.dataset
        for dataset in members(manifests, wanted):
            member = name + dataset.removeprefix(wanted)
            plans["estimates", member] = estimate.estimate(manifests[dataset], member)
        if is_whole and not members(manifests, wanted) and not session.waiting:
            errors[f"estimates.{name}"] = InputError(f"there is no dataset {wanted!r}. {suggest(wanted, manifests)}")
    values, failures = session.drive(plans)
    summaries = {name: value for (section, name), value in values.items() if section == "datasets"}
    found = {own.name: own for (section, _), results in values.items() if section == "estimates" for own in results}
    errors |= {".".join(where): error for where, error in failures.items()}
    return Sources(session.store, manifests, summaries, found), errors


def _adjust_by_proxies(job: Job, sources: Sources, session: Session, *, is_whole: bool) -> dict[str, RollbookError]:
    """Replaces summaries, and returns the failures. If a dataset is lacking, its own failure says why."""
    errors: dict[str, RollbookError] = {}
    for name, plain in list(sources.summaries.items()):
        try:
            sources.summaries[name] = with_proxies(name, job.metrics, sources)
        except InputError as error:
            errors |= {f"datasets.{name}": error} if is_whole else {}
        for doubt in sources.summaries[name].doubts[len(plain.doubts) :]:
            session.warn(f"{name}: {doubt.text}")
    return errors


def _how_it_went(session: Session) -> dict[str, Any]:
    retries = sum(map(len, session.retried.values()))
    # The error of a task that never succeeded already says how often it was tried.
    if causes := [cause for key, causes in session.retried.items() if key not in session.failed for cause in causes]:
        lines = causes[0].splitlines()
        cause = lines[0] if len(lines) == 1 or "Traceback" not in causes[0] else f"{lines[0]} {lines[-1]}"
        session.warn(f"{len(causes):,} {'retry' if len(causes) == 1 else 'retries'} after: {cause}")
    if session.waiting:
        more = f" and {len(session.waiting) - 1:,} more" if len(session.waiting) > 1 else ""
        session.note(f"left for the next round, as it may still be being written: {session.waiting[0]}{more}")
    return {"work": session.work(), "retries": retries, "warnings": session.warnings, "waiting": session.waiting}


def _check(
    producers: Mapping[str, Producer], estimates: Mapping[str, Estimate], session: Session
) -> dict[str, RollbookError]:
    """The failures that leave the other producers free to go on."""

    def targets(name: str) -> list[PolicySpec]:
        return [t for e in estimates.values() if belongs(name, e.section.dataset) for t in e.targets]

    _, errors = session.drive({name: producer.check(targets(name)) for name, producer in producers.items()})
    # One bad checkpoint must not stop the others, but any other bad input stops the job here.
    if refused := {f"datasets.{n}": e for n, e in errors.items() if isinstance(e, InputError) and "/" not in n}:
        raise _combined(refused, None)
    return errors


def _produce(job: Job, estimates: Mapping[str, Estimate], metrics: Metrics, session: Session) -> _Made:
    producers = producers_for(job, session)
    studies = studies_for(job, producers, metrics, session)
    errors = _check(producers, estimates, session)
    sound = {name: producer for name, producer in producers.items() if name not in errors}
    if refused := metric_refusals(job, studies, sound, metrics, session):
        raise _combined(refused, None)
    if sound and not session.store.exists():
        session.store.create()
        record_start(job, session)
    repairs = Repairs(session.store)
    made = _Made(recipes={name: producer.recipe for name, producer in producers.items()}, producers=producers)
    studied = {simulation.name for study in studies for simulation in study.candidates.values()}
    produced, failures = session.drive({name: each.produce() for name, each in sound.items() if name not in studied})
    for study in studies:
        finished = study.run(session.drive, sound)
        made.stops[study.name] = finished.result
        made.recipes |= finished.recipes
        produced, failures = produced | finished.produced, failures | finished.errors
    session.progress.close()
    in_order = (produced[name] for name in made.recipes if name in produced)
    made.manifests = {manifest.name: manifest for group in in_order for manifest in group}
    if session.options.reprocess:
        made.stops = recorded_stops(job, made.manifests, session)
    elif made.manifests:
        for warning in repairs.settle(list(made.manifests.values())):
            session.warn(warning)
    for name, manifest in made.manifests.items():
        for doubt in manifest.layout.doubts:
            session.warn(f"{name}: {doubt.text}")
    made.errors = {f"datasets.{n}": _as_member(n, error, made.manifests) for n, error in (errors | failures).items()}
    return made


def _change_since(made: _Made, session: Session, earlier: Manifest) -> str | None:
    if (producer := made.producers.get(earlier.name)) is None or producer.recipe is None:
        return None
    from ..stages.rollouts import Simulation

    return session.finish(producer.change_since(earlier)) if isinstance(producer, Simulation) else None


def _as_member(name: str, error: RollbookError, made: Mapping[str, Manifest]) -> RollbookError:
    """If other checkpoints of its sweep ran, the job is sound, and a bad one is a failure of the run."""
    sweep, _, member = name.partition("/")
    if not (member and isinstance(error, InputError) and members(made, sweep)):
        return error
    failure = RunError(str(error))
    failure.__cause__ = error.__cause__
    return failure


def _combined(errors: Mapping[str, RollbookError], result: RunResult | None) -> RollbookError:
    """One error with each distinct message once. It is bad input only if all of them are."""
    alike: dict[str, list[str]] = {}
    for where, error in errors.items():  # The members of a sweep often fail in the same words but for their names.
        alike.setdefault(str(error).replace(where, "") if "/" in where else str(error), []).append(where)
    lines = []
    for first, *others in alike.values():
        text = str(errors[first])
        lines.append(text if text.startswith(_SECTIONS) else f"{first}: {text}")
        if others:
            lines.append(f"The same goes for {others[0]}{f' and {len(others) - 1:,} more' if others[1:] else ''}.")
    worst = min(errors.values(), key=lambda error: error.exit_status)
    combined = type(worst)("\n".join(lines))
    combined.result, combined.__cause__ = result, worst.__cause__
    return combined
