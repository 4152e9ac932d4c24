"""The rollout tasks: check a recipe before any work, and make shards from it."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from ...storage.batch import Batch
from ...storage.errors import RunError
from ...storage.notes import merged, noted
from ...storage.shard import Entry, describe_shard, read_shard, select_episodes, write_shard
from ...storage.store import Store
from ..environments.reporters import MetricRegistry
from ..environments.simulator import Simulator
from ..policies.policy import PolicySpec
from ..support.attempts import RetriesSpentError, current_attempt
from ..support.heartbeat import heartbeat
from ..support.timeout import timed
from ..usercode.guard import confirm_files
from .arrangement import local_width
from .checks import try_recipe
from .costs import ACTING_CLOCK, Costs, timing_full_collections
from .frames import FRAME_BYTES, Compressor
from .hosts.hiring import hosts_for, warm_up
from .hosts.launcher import current_machine
from .loops import Rollout, choose_loop
from .omission import without_omitted
from .recipe import Recipe
from .recorder import Recorder
from .spot_check.discrepancy import Discrepancy
from .spot_check.sample import Budget, Excerpts, StoredShard
from .spot_check.sides import check_sides
from .stepper import GLOBAL_GENERATOR, LocalStepper, Stepper, add_simulators, global_generator_state
from .sync_loop import SyncLoop
from .trial import Trial, are_alike
from .writer import ShardWriter

# Two Python loops on two threads only slow each other down, and would share any global state.
_SIMULATING = threading.Lock()

_MOST_WRITING_THREADS = 4


@dataclass(frozen=True)
class Produced:
    """A stored shard's groups, and its share of what making it took, if this run made it.

    Attributes:
        start_seconds, run_seconds: For loading the policy and the first environment, and for the rest.
        cpu_seconds: The share of `run_seconds` for which the loop's own thread was busy, less full garbage collections.
        build_seconds: About how much of `cpu_seconds` went to building the other environments.
        acting_seconds: And how much to choosing actions.
        stepping_seconds, stepping_cpu_seconds: What plain environments took, in whichever process.
        width: How many environments ran side by side; 0 for a native one.
        calls: About how many steps the batch took, each with one call of the policy.
    """

    entries: Mapping[str, Entry]
    start_seconds: float = 0.0
    run_seconds: float = 0.0
    cpu_seconds: float = 0.0
    build_seconds: float = 0.0
    acting_seconds: float = 0.0
    stepping_seconds: float = 0.0
    stepping_cpu_seconds: float = 0.0
    width: int = 0
    calls: int = 0

    def share(self, entries: Mapping[str, Entry], part: float) -> "Produced":
        """For one of several shards that were made together."""
        seconds = {name: value * part for name, value in vars(self).items() if name.endswith("_seconds")}
        return replace(self, entries=entries, calls=math.ceil(self.calls * part), **seconds)


def produce_shards(
    store: Store, recipe: Recipe, shards: Mapping[range, str], costs: Costs, made: dict[range, Produced]
) -> dict[range, Produced]:
    """Simulate these episodes, and publish each range under its key. Only a plain environment may have several.

    Args:
        made: Gains each shard as it is stored, so that a retry goes on from there.
    """
    while missing := {episodes: key for episodes, key in shards.items() if episodes not in made}:
        try:
            _produce(store, recipe, missing, costs, made)
        except RunError as error:
            # The job's retries are for each shard, however many one task makes.
            has_advanced = any(episodes in made for episodes in missing)
            if isinstance(error, RetriesSpentError) or not (has_advanced and current_attempt().retries):
                raise
            current_attempt().on_retry(str(error))
    return dict(made)


def produce_shard(store: Store, key: str, recipe: Recipe, episodes: range) -> Produced:
    """Simulate `episodes` and publish them under `key`."""
    return produce_shards(store, recipe, {episodes: key}, Costs(), {})[episodes]


def _produce(
    store: Store, recipe: Recipe, shards: Mapping[range, str], costs: Costs, made: dict[range, Produced]
) -> None:
    rollout, total = None, sum(map(len, shards))
    writer = ShardWriter(store, shards, lambda episodes, entries: made.update({episodes: Produced(entries)}))
    with closing(Compressor(_writing_threads())) as compressor, writer, _SIMULATING, timed(), ExitStack() as exits:
        began = time.perf_counter()
        for policy in recipe.all_policies:
            policy.load()
            heartbeat()
        cpu_loaded = time.thread_time()
        simulators = [] if recipe.native else exits.enter_context(recipe.environment.opened())
        heartbeat()
        ready, cpu_ready, acted = time.perf_counter(), time.thread_time(), ACTING_CLOCK.seconds
        if costs.is_plain:  # Its check has imported what a first build does.
            costs = replace(costs, build_seconds=cpu_ready - cpu_loaded)
        with timing_full_collections() as collections:
            if simulators and not simulators[0].has_agents:
                measured = _stream(recipe, list(shards), costs, simulators, writer, compressor)
            else:
                [episodes] = shards
                rollout = _run(recipe, episodes, simulators, costs)
                measured = Produced({}, width=len(simulators), calls=_count_calls(rollout[0], len(simulators)))
        measured = replace(
            measured,
            start_seconds=ready - began,
            run_seconds=time.perf_counter() - ready,
            cpu_seconds=time.thread_time() - cpu_ready - sum(collections),
            build_seconds=(cpu_ready - cpu_loaded) * max(len(simulators) - 1, 0),
            acting_seconds=ACTING_CLOCK.seconds - acted,
        )
    if rollout is not None:
        confirm_files()
        made[episodes] = Produced(write_shard(store, shards[episodes], *rollout))
    made |= {episodes: measured.share(made[episodes].entries, len(episodes) / total) for episodes in shards}


def _writing_threads() -> int:
    return min(max(current_machine().cores, 1), _MOST_WRITING_THREADS)


def _stream(
    recipe: Recipe,
    shards: Sequence[range],
    costs: Costs,
    simulators: list[Simulator],
    writer: ShardWriter,
    compressor: Compressor,
) -> Produced:
    """Run a plain environment's episodes, here or in hosts, and hand each shard over as it is finished."""
    first, episodes = simulators[0], sum(map(len, shards))
    with hosts_for(recipe, episodes, costs, simulators) as groups:
        steppers: Sequence[Stepper] = groups
        if not groups:
            _fill_slots(recipe, episodes, costs, simulators)
            first, steppers = simulators[0], [LocalStepper(recipe.environment, recipe.options, simulators)]
        if groups or costs.is_costly or costs.step_bytes >= FRAME_BYTES or current_machine().timeout:
            writer.threads = _writing_threads()
        recorder = Recorder(recipe, shards, first, steppers[-1].slots[-1] + 1, writer.write, compressor)
        loop = SyncLoop(recipe, recorder, steppers, simulators)
        loop.run()
    width = sum(len(stepper.slots) for stepper in steppers)
    return Produced(
        {}, stepping_seconds=recorder.seconds, stepping_cpu_seconds=recorder.cpu_seconds, width=width, calls=loop.calls
    )


def _fill_slots(recipe: Recipe, episodes: int, costs: Costs, simulators: list[Simulator]) -> None:
    width = local_width(recipe, episodes, costs)
    add_simulators(recipe.environment, simulators, width, is_exact=bool(recipe.num_envs))


def _count_calls(groups: Mapping[str, Batch], width: int) -> int:
    """As many as the longest episode has steps, or more if each environment ran several episodes."""
    lengths = [batch.length for batch in groups.values()]
    return max((int(max(length.max(), length.sum() / width)) for length in lengths), default=0) if width else 0


def simulate(recipe: Recipe, episodes: range) -> list[MetricRegistry]:
    """The reporters of the environments that have run `episodes`, or of one just built. Stores nothing."""
    with _SIMULATING, timed(), recipe.environment.opened() as simulators:
        if episodes:
            _run(recipe, episodes, simulators, Costs())
        return [simulator.reporters for simulator in simulators]


def _run(recipe: Recipe, episodes: range, simulators: list[Simulator], costs: Costs) -> Rollout:
    """In this process, and as one shard."""
    loop, generator = choose_loop(recipe.vectorization, simulators), global_generator_state()
    if simulators:
        _fill_slots(recipe, len(episodes), costs, simulators)
    groups, notes = loop.run(recipe, episodes, simulators)
    if len(simulators) > 1 and global_generator_state() != generator:
        notes = merged(notes, noted([GLOBAL_GENERATOR]))
    if recipe.omit:
        groups[""], notes = without_omitted(groups[""], notes, recipe.omit)
    return groups, merged(notes, simulators[0].notes) if simulators else notes


def adopt_shard(store: Store, key: str) -> Produced:
    """Check and describe a shard that an earlier run stored."""
    return Produced(describe_shard(store, key))


def episodes_before(store: Store, entries: Mapping[str, Entry], episodes: range, stop: int) -> dict[str, Entry]:
    """The entries for those of a shard's `episodes` that come before `stop`, less agents that have none."""

    def count(entry: Entry) -> int:
        if not entry.group:
            return stop - episodes.start
        return int((read_shard(store, entry, ["env_episode"])["env_episode"] < stop).sum())

    counts = {group: count(entry) for group, entry in entries.items()}
    return {group: select_episodes(store, entries[group], ((0, n),)) for group, n in counts.items() if n}


def check_recipe(recipe: Recipe, targets: Sequence[PolicySpec], episodes: int) -> Costs:
    """Try the policy, and the targets that will be scored, before this many episodes are made."""
    warm_up(recipe, episodes)
    with _SIMULATING, timed():
        return try_recipe(recipe, targets, episodes)


def repeats_trial(recipe: Recipe, trial: Trial) -> bool:
    """Whether this process gives a trial's steps, twice in a row."""
    with _SIMULATING, timed(), recipe.environment.opened() as simulators:
        stepper = LocalStepper(recipe.environment, recipe.options, simulators)
        return all(are_alike(trial.outcome, trial.repeat(stepper)) for _ in range(2))


def spot_check(
    store: Store, recipe: Recipe, shards: Sequence[StoredShard], budget: Budget, skipped: Sequence[str]
) -> dict[str, Discrepancy]:
    """For each side that is not `skipped`, how it no longer gives what is stored, if it does not."""
    sample = Excerpts.read(store, shards, budget)
    if not sample.excerpts:
        raise RunError("those that were picked for the check had all failed.")
    with _SIMULATING, timed():
        return check_sides(recipe, sample, skipped)
