"""Simulated datasets: a few steps or a pilot shard size the shards, and only missing shards are made.

Stored shards are spot-checked before any is added to them, and new ones before they are published.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from ...storage.doubts import Doubt
from ...storage.errors import InputError, RunError
from ...storage.keys import content_key
from ...storage.manifest import (
    Manifest,
    check_shards,
    publish_manifest,
    shard_sizes,
)
from ...storage.notes import Notes
from ...storage.shard import Entry
from ...tasks.policies.policy import PolicySpec
from ...tasks.rollout.costs import Costs
from ...tasks.rollout.hosts.constants import read_constants
from ...tasks.rollout.recipe import Recipe
from ...tasks.rollout.spot_check.discrepancy import ENVIRONMENT, POLICY, Discrepancy
from ...tasks.rollout.spot_check.sample import Budget, StoredShard
from ...tasks.rollout.task import (
    Produced,
    adopt_shard,
    check_recipe,
    episodes_before,
    produce_shards,
    repeats_trial,
    spot_check,
)
from ..engine.graph import Plan, Work
from ..engine.schedulers.threads import Threads
from ..engine.session import Session
from ..job.datasets import DatasetSection
from ..job.describing import describe
from . import portability, shard_plan
from .check_history import CheckHistory
from .disk_space import check_space
from .generation import Generation
from .publication import Publication
from .shard_plan import ShardCost, check_shard_count, even_sizes

# New episodes are checked for this share of the time that they took. A short job may spend the seconds instead.
_CHECK_SHARE, _CHECK_SECONDS = 0.01, 0.8
_READ_BYTES_A_SECOND = 1e8  # An episode is read whole, however little of it is checked.


class Simulation:
    """One simulated dataset.

    Attributes:
        count: How many episodes it is to have. A study raises this from look to look.
        notes: What to publish with it, beside its shards' notes.
        is_forced: Whether to simulate it again, whatever is stored.
        sweep: The members of its sweep, or itself alone.
        peers: Those of them that differ from it only in their checkpoint. On reuse, one is checked for each cohort.
    """

    def __init__(
        self,
        name: str,
        section: DatasetSection,
        session: Session,
        tags: Mapping[str, str],
        recipe: Recipe | None = None,
    ) -> None:
        """A search gives a `recipe` in place of the section's own."""
        self.name, self.section, self.session, self.tags = name, section, session, tags
        self.recipe = recipe or section.resolve(session.resolver, f"datasets.{name}")
        # Native episodes depend on where shards begin, so each way of cutting them has a plan of its own.
        key = content_key(self.recipe.key, section.episodes_per_shard if self.recipe.native else None)
        self._history = CheckHistory(session.store, key)
        self.is_forced, self.sweep, self.peers = False, [self], [self]
        self.count, self._may_grow = section.count, False
        self.notes: Notes = {}
        self._sound_cohort = session.run_id  # The first of the peers keeps it: the one that new episodes join.
        self._costs, self._needs_check = Costs(), False
        self._is_tried, self._may_move = False, True
        self._open_generation()

    def _open_generation(self) -> None:
        self._shards, self._state = Generation(self.session.store, self._history.key), self._history.state

    def start_afresh(self, reason: str) -> None:
        """Leave the stored episodes to the versions that hold them, and simulate them all again."""
        if self._shards.plan.end:
            self._history.start_generation(reason)
            self._open_generation()

    def begin_with(self, count: int) -> None:
        """Check and make only the first episodes, until `draft` asks for more."""
        self.count, self._may_grow = count, True

    @property
    def generation(self) -> int:
        """How often its episodes have been simulated again."""
        return self._state.generation

    @property
    def round(self) -> int:
        """The episodes of one try at each task, or else 1."""
        return len(self.recipe.scenarios.tasks.rows) if self.recipe.scenarios.tasks else 1

    def missing(self) -> list[range]:
        """The episodes still to simulate."""
        return self._shards.missing(self.count)

    def check(self, targets: Sequence[PolicySpec]) -> Plan[None]:
        if size := self.section.episodes_per_shard:
            check_shard_count(math.ceil(self.section.count / size))
        if self.is_forced:
            self.start_afresh("it was forced")
        elif self.section.check:
            yield from self._check_stored()
        missing = self.missing()
        self._needs_check = self.section.check and bool(missing or self._needs_check)
        if missing:
            self.claim_processes()
            yield from self._try(targets)
            self._check_space(sum(map(len, missing)))
            self.session.progress.expect(sum(map(len, missing)))

    def _try(self, targets: Sequence[PolicySpec] = ()) -> Plan[None]:
        key = content_key("check", self.recipe.key, self.section.count, [target.key for target in targets])
        [costs] = yield [Work(key, partial(check_recipe, self.recipe, targets, self.section.count))]
        self._costs, self._is_tried = replace(costs, datasets=len(self.sweep)), True

    def _check_space(self, episodes: int) -> None:
        """A study may stop long before its most episodes."""
        if not self._may_grow and (warning := check_space(self.session.store, self._costs, episodes)):
            self.session.warn(f"{self.name.partition('/')[0]}: {warning}")

    def claim_processes(self) -> None:
        # Checks run the simulator outside a host, where it may crash too. A live object may be unable to travel.
        records_crashes = self.recipe.records_errors and not self.recipe.has_live_objects
        # With one engine, each process runs its own, apart from any of the user's.
        if records_crashes or self.recipe.environment.one_engine:
            self.session.needs = replace(self.session.needs, processes=True)

    def _check_stored(self) -> Plan[None]:
        """Start afresh if the stored episodes no longer come out."""
        # The caller may have changed even a known simulator, and what is added must come from the same one.
        may_differ = self.recipe.runs_own_code or not self._state.is_checked or self.missing()
        if not (may_differ and self._has_stored()):
            return
        representative = self.peers[0]._representatives[self._cohort]
        if representative._state.doubts.keys() >= {ENVIRONMENT, POLICY}:
            return
        self.claim_processes()
        work = representative._spot_check(representative._stored(), representative._state.budget)
        if (discrepancies := (yield from representative._discrepancies(work))) is None:
            return
        if discrepancies:
            side, discrepancy = next(iter(discrepancies.items()))
            reason = f"the {side} no longer gives the stored episodes: {discrepancy.difference}"
            self._act_on_change(representative, reason)
            return
        self.peers[0]._sound_cohort = representative._state.cohort
        if not self._state.is_checked and (representative is self or self.previous()):
            self._state = self._history.record_check({}, self._state.budget, representative._state.cohort)
        else:  # A run that was cut short has left a member that was never checked.
            self._needs_check = not self._state.is_checked

    def _act_on_change(self, representative: "Simulation", reason: str) -> None:
        if self.section.key and self.recipe.has_live_objects:  # The user has given their word for these.
            outcome = "They are reused all the same, as `key` is unchanged. Change `key` to simulate them again."
        else:
            self.start_afresh(reason if representative is self else f"for {representative.name}, {reason}")
            subject = "every checkpoint that was made with it" if len(self.peers) > 1 else "it"
            outcome = f"So {subject} is simulated again, as a new version."
        self.session.warn(f"{representative.name}: {reason}. {outcome}")

    @property
    def _cohort(self) -> tuple[str, int]:
        """Where no cohort was recorded, those that were simulated again equally often count as one."""
        return self._state.cohort, 0 if self._state.cohort else self._state.generation

    @cached_property
    def _representatives(self) -> dict[tuple[str, int], "Simulation"]:
        """For each cohort, the peer that is checked on reuse: the first of those with the fewest doubts."""
        found: dict[tuple[str, int], Simulation] = {}
        for member in sorted(self.peers, key=lambda member: len(member._state.doubts)):
            if member._cohort not in found and not member.is_forced and member._has_stored():
                found[member._cohort] = member
        return found

    def _has_stored(self) -> bool:
        return bool(self._shards.stored(self.count))

    def _stored(self) -> list[StoredShard]:
        self._recall()
        return self._shards.to_check(self.count)

    def _spot_check(self, shards: Sequence[StoredShard], budget: Budget) -> Work:
        """A side that did not repeat before is skipped, as a difference there would say nothing new."""
        skipped = sorted(self._state.doubts)
        taken = [(shard.key, shard.taken.stop) for shard in shards]
        key = content_key("spot check", self.session.run_id, taken, vars(budget), skipped)
        return Work(key, partial(spot_check, self.session.store, self.recipe, shards, budget, skipped))

    def _discrepancies(self, work: Work) -> Plan[dict[str, Discrepancy] | None]:
        """None if the check could not run. The episodes are no worse for that, so the run goes on."""
        try:
            [discrepancies] = yield [work]
        except (InputError, RunError) as error:
            lines = [line for line in str(error).splitlines() if not line.startswith("It was tried")]
            cause = lines[0] if len(lines) == 1 else f"{lines[0]} {lines[-1]}"
            self.session.warn(f"{self.name}: its episodes could not be checked, so they may be stale or wrong: {cause}")
            return None
        return dict(discrepancies)

    def _check_new(self) -> Plan[None]:
        """Record the doubts about episodes that have just been made."""
        budget = self._budget()
        discrepancies = yield from self._discrepancies(self._spot_check(self._stored(), budget))
        if POLICY in (discrepancies or ()) and budget.depth > Budget.depth:  # Rounding may have grown within a state.
            budget = replace(budget, depth=Budget.depth)
            discrepancies = yield from self._discrepancies(self._spot_check(self._stored(), budget))
        if discrepancies is not None:
            doubts = {side: Doubt(f"{side} repeats", own.text, own.spoils) for side, own in discrepancies.items()}
            self._state = self._history.record_check(doubts, budget, self.peers[0]._sound_cohort)

    def change_since(self, earlier: Manifest) -> Plan[str | None]:
        """How the environment now answers an earlier version's seeds and actions differently, if that can be told."""
        now, then = describe(self.section), earlier.recipe
        settings = ("omit", "vectorization", *(("seed",) if self.recipe.scenarios else ()))
        is_like = "agents" not in then and all(now.get(key) == then.get(key) for key in settings)
        repeats = self.section.check and ENVIRONMENT not in self._state.doubts
        repeated = all(doubt.code != f"{ENVIRONMENT} repeats" for doubt in earlier.layout.doubts)
        if self.recipe.native or not (is_like and repeats and repeated):
            return None
        self.claim_processes()
        entry = earlier.entries[0]
        shards = [StoredShard(entry.key, range(entry.episodes), range(entry.episodes), {"": entry})]
        key = content_key("earlier environment", self.session.run_id, self.recipe.key, entry.key)
        check = partial(spot_check, self.session.store, self.recipe, shards, self._state.budget, [POLICY])
        found = yield from self._discrepancies(Work(key, check))
        return found[ENVIRONMENT].difference if found else None

    def _budget(self) -> Budget:
        """From the speed of the shards that this run has simulated."""
        timed = self._shards.timed(self.count)
        if not timed:
            return self._state.budget
        # A check runs in one process, however many hosts made the episodes.
        seconds = sum(max(made.run_seconds, made.stepping_seconds) for made in timed.values())
        episodes = sum(map(len, timed))
        steps = sum(entry.steps for made in timed.values() for entry in made.entries.values())
        share = max(_CHECK_SHARE, _CHECK_SECONDS / len(self.sweep) / seconds)
        # Replaying is slower than a batch's steps, so a short job is not replayed whole.
        most_steps = max(steps / 2, 2 * steps / episodes, Budget.steps)
        # State that an instance carries may show only after several resets, and those are often cheap.
        spare, costs = _CHECK_SECONDS / len(self.sweep) / 2, self._costs
        reading_seconds = costs.stored_bytes * steps / episodes / _READ_BYTES_A_SECOND
        resets = min(spare / max(costs.reset_seconds + reading_seconds, 1e-6), Budget.episodes)
        depth = spare * costs.chunk / max(costs.call_seconds + costs.row_seconds, 1e-6)
        return Budget.within(max(share * episodes, resets), min(share * steps, most_steps), depth)

    def produce(self) -> Plan[list[Manifest]]:
        """The dataset, or with several agents one for each, named `name/agent`."""
        groups = yield from self._entries()
        if self._needs_check:
            yield from self._check_new()
        return [publish_manifest(self.session.store, manifest) for manifest in self._manifests(groups)]

    def draft(self, count: int) -> Plan[list[Manifest]]:
        """What `produce` would give with this many episodes. The shards are stored, and nothing is published."""
        is_growing, self.count = count > self.count, count
        if is_growing and (missing := self.missing()):
            self._needs_check = self.section.check
            self.claim_processes()
            if not self._is_tried:
                yield from self._try()
            self.session.progress.expect(sum(map(len, missing)))
        return self._manifests((yield from self._entries()))

    def _entries(self) -> Plan[dict[str, list[Entry]]]:
        """Each group's share of each shard. The missing shards are simulated."""
        store, count = self.session.store, self.count
        self._recall()
        yield from self._extend_plan()
        ranges = self._shards.plan.ranges(count)
        shards = [shard.entries for shard in (yield from self._described(ranges))]
        if ranges[-1].stop > count and not any(entry.select for entry in shards[-1].values()):
            shards[-1] = episodes_before(store, shards[-1], ranges[-1], count)
        groups: dict[str, list[Entry]] = {}
        for entry in (entry for shard in shards for entry in shard.values()):
            groups.setdefault(entry.group, []).append(entry)
        check_shards(store, (entry for entries in groups.values() for entry in entries))
        return groups

    def _manifests(self, groups: Mapping[str, Sequence[Entry]]) -> list[Manifest]:
        return self.publication.manifests(groups, self.count, self._state, self.notes)

    @property
    def publication(self) -> Publication:
        return Publication(self.name, self.section, self.recipe, self.tags)

    def previous(self) -> list[Manifest]:
        """What this recipe last published."""
        return self.publication.last(self.session.store) if self._shards.plan.end else []

    def _recall(self) -> None:
        if not self._shards.is_recalled:
            self._shards.recall(self.previous(), self.section.count, may_grow=self._may_grow)

    def _extend_plan(self) -> Plan[None]:
        plan, count, native = self._shards.plan, self.count, self.recipe.native
        if self.section.episodes_per_shard:
            plan.extend(count, self.section.episodes_per_shard)
        if plan.end == 0:
            if largest := shard_plan.largest_without_pilot(self.section.count, self._costs):
                plan.extend_by(count, self._sizes(count, largest), largest=largest if self._costs.is_costly else None)
            else:
                size = min(shard_plan.pilot_size(self.section.count, self._costs), count)
                plan.extend(size, size)
        if plan.end < count:
            if (largest := plan.largest) is None:
                [first] = plan.ranges(1)
                [pilot] = yield from self._described([first])
                largest = shard_plan.largest_shard(pilot, len(first), self._costs, timed=not native)
            plan.extend_by(count, self._sizes(max(count - plan.end, 1), largest), largest=largest)

    def _sizes(self, episodes: int, largest: int) -> list[int]:
        """Shards for this many more episodes, to suit the processes that will make them."""
        if self.recipe.native:  # Its episodes depend on the shards, so these must not depend on the machine.
            return shard_plan.whole_rounds(episodes, largest, self._costs.unlike_slots or 1)
        return even_sizes(episodes, largest, self._simulators(episodes))

    def _simulators(self, episodes: int) -> int:
        """How many tasks will share this many episodes. In a sweep, workers may each take a whole dataset."""
        if self._moves_to_workers(episodes):
            return math.ceil(self._cores / len(self.sweep))
        return self.session.scheduler.simulators

    @property
    def _cores(self) -> int:
        scheduler = self.session.scheduler
        return scheduler.machine.cores if isinstance(scheduler, Threads) else 0

    def _moves_to_workers(self, episodes: int) -> bool:
        if not (self._is_tried and self._may_move and self._cores > 1):
            return False
        cost = self._latest_cost()
        each = cost.cpu_seconds_each if cost else 0.0
        saved = portability.seconds_saved(self.recipe, episodes, self._costs, each, self._cores)
        if saved * len(self.sweep) < portability.WORTH_WORKERS_SECONDS:
            return False
        if portability.uses_gpu(self.recipe) or not (self._costs.trial or self._has_stored()):
            return False
        if obstacle := portability.obstacle(self.recipe, self._costs, self._cores):
            self._keep_in_driver(obstacle)
        return self._may_move

    def _keep_in_driver(self, obstacle: str) -> None:
        self._may_move = False
        self.session.note(
            f"the policy runs in one process, since {obstacle}. `--cluster local` would copy it to each core."
        )

    def _latest_cost(self) -> ShardCost | None:
        """From the last of the planned shards that this run has made."""
        timed = list(self._shards.timed(self.count).items())
        return ShardCost.of(timed[-1][1], len(timed[-1][0]), self._costs) if timed else None

    def _described(self, ranges: Sequence[range]) -> Plan[list[Produced]]:
        """Describe each shard from what is known already, or by reading it, or by making it."""
        store = self.session.store
        sizes, keys = shard_sizes(store), {episodes: self._shards.shard_key(episodes) for episodes in ranges}
        self.session.count("rollout", sizes.keys() & keys.values())
        unknown = {episodes: key for episodes, key in keys.items() if key not in self._shards.known}
        stored = [key for key in unknown.values() if key in sizes]
        missing = [episodes for episodes, key in unknown.items() if key not in sizes]
        if len(missing) > 1 and self._needs_timing():
            yield from self._described(missing[:1])
            return (yield from self._described(ranges))
        adoptions = [
            Work(content_key("adopt", key), partial(adopt_shard, store, key), only_reads=True) for key in stored
        ]
        try:
            values = yield [*adoptions, *self._rollouts(missing)]
        except portability.NotPortableError as error:
            self._keep_in_driver(str(error))
            return (yield from self._described(ranges))
        self._shards.known |= zip(stored, values, strict=False)
        made = {episodes: shard for task in values[len(stored) :] for episodes, shard in task.items()}
        self._shards.known |= {keys[episodes]: shard for episodes, shard in made.items()}
        self._costs = shard_plan.as_measured(self._costs, made)
        return [self._shards.known[key] for key in keys.values()]

    def _needs_timing(self) -> bool:
        """Whether one shard should run first, to show what processes the others are worth."""
        if not self._is_tried or self._shards.timed(self.count):
            return False
        if self.recipe.records_errors:
            return True
        return bool(self._cores) and not (self._costs.trial and self._costs.is_costly)

    def _repeating(self) -> Callable[[], bool]:
        """What a worker must pass before it makes any shard."""
        if self._costs.trial is not None:
            return partial(repeats_trial, self.recipe, self._costs.trial)
        return partial(portability.repeats_shard, self.session.store, self.recipe, self._stored()[0])

    def _rollouts(self, shards: Sequence[range]) -> list[Work]:
        if not shards:
            return []
        episodes, works = sum(map(len, shards)), []
        is_portable = len(shards) * len(self.sweep) > 1 and self._moves_to_workers(episodes)
        packages = portability.packages_of(self.recipe) if is_portable else []
        constants = read_constants(packages)
        if is_portable and (own := [module.name for code in self.recipe.codes for module in code.modules]):
            self.session.note(
                f"shards are made in worker processes. Each imports {own[0]} anew, and runs its top level."
            )
        for task in self._tasks(shards, self._simulators(episodes)):
            keys = {episodes: self._shards.shard_key(episodes) for episodes in task}
            call = partial(produce_shards, self.session.store, self.recipe, keys, self._costs, {})
            if is_portable:
                call = partial(portability.if_alike, self.recipe, packages, constants, self._repeating(), call)
            key = content_key("rollout", list(keys.values()))
            works.append(Work(key, call, kind="rollout", shards=tuple(keys.values()), is_portable=is_portable))
        return works

    def _tasks(self, shards: Sequence[range], simulators: int) -> list[Sequence[range]]:
        """One loop keeps its batch full from shard to shard. But a cluster may gain workers at any time."""
        if self._costs.is_plain and simulators == 1 and isinstance(self.session.scheduler, Threads):
            return [shards]
        return shard_plan.tasks_of(shards, self._costs, simulators, self.recipe.num_envs)
