"""Simulated datasets: a pilot shard sizes the rest, and only missing shards are made.

Stored shards are spot-checked before any is added to them, and new ones before they are published.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from ...storage.doubts import Doubt, Spoils
from ...storage.errors import InputError, RunError
from ...storage.keys import content_key
from ...storage.layout import Layout
from ...storage.manifest import (
    Manifest,
    check_shards,
    dataset_versions,
    latest_manifest,
    load_manifest,
    publish_manifest,
    set_aside_keys,
    shard_sizes,
)
from ...storage.names import members, natural_order
from ...storage.notes import Notes, merged, noted
from ...storage.shard import Entry
from ...tasks.environments.innermost import REWARDS
from ...tasks.policies.policy import PolicySpec
from ...tasks.rollout.costs import Costs
from ...tasks.rollout.spot_check.discrepancy import ENVIRONMENT, POLICY, Discrepancy
from ...tasks.rollout.spot_check.sample import Budget, StoredShard
from ...tasks.rollout.sync_loop import TIME_LIMIT
from ...tasks.rollout.task import Produced, adopt_shard, check_recipe, episodes_before, produce_shard, spot_check
from ..engine.graph import Plan, Work
from ..engine.schedulers.threads import Threads
from ..engine.session import Session
from ..job.datasets import DatasetSection
from ..job.describing import describe
from .check_history import CheckHistory
from .portability import Portability
from .shard_plan import ShardCost, ShardPlan, check_shard_count, even_sizes, largest_shard, pilot_size, tapering_sizes

# New episodes are checked for this share of the time that they took. A short job may spend the seconds instead.
_CHECK_SHARE, _CHECK_SECONDS = 0.01, 0.8


class Simulation:
    """One simulated dataset.

    Attributes:
        count: How many episodes it is to have. A study raises this from look to look.
        notes: What to publish with it, beside its shards' notes.
        is_forced: Whether to simulate it again, whatever is stored.
        sweep: The members of its sweep, or itself alone.
        peers: Those of them that differ from it only in their checkpoint. On reuse, one is checked for each cohort.
    """

    def __init__(self, name: str, section: DatasetSection, session: Session, tags: Mapping[str, str]) -> None:
        self.name, self.section, self.session, self.tags = name, section, session, tags
        self.recipe = section.resolve(session.resolver, f"datasets.{name}")
        # Native episodes depend on where shards begin, so each way of cutting them has a plan of its own.
        key = content_key(self.recipe.key, section.episodes_per_shard if self.recipe.native else None)
        self._history = CheckHistory(session.store, key)
        self.is_forced, self.sweep, self.peers = False, [self], [self]
        self.count, self._may_grow = section.count, False
        self.notes: Notes = {}
        self._sound_cohort = session.run_id  # The first of the peers keeps it: the one that new episodes join.
        self._costs, self._needs_check = Costs(), False
        self._portability = Portability(session.store, self.recipe, may_replay=section.check)
        self._open_generation()

    def _open_generation(self) -> None:
        self._key, self._state = self._history.key, self._history.state
        self.plan = ShardPlan(self.session.store, self._key)
        self._made: dict[str, Produced] = {}
        self._is_recalled = False

    def start_afresh(self, reason: str) -> None:
        """Leave the stored episodes to the versions that hold them, and simulate them all again."""
        if self.plan.end:
            self._history.start_generation(reason)
            self._open_generation()

    def begin_with(self, count: int) -> None:
        """Check and make only the first episodes, until `draft` asks for more."""
        self.count, self._may_grow = count, True

    def shard_key(self, episodes: range) -> str:
        return content_key(self._key, episodes.start, episodes.stop)

    def missing(self) -> list[range]:
        """The episodes still to simulate: planned shards, then any that are not yet planned."""
        stored, count = shard_sizes(self.session.store), self.count
        planned = [episodes for episodes in self.plan.ranges(count) if self.shard_key(episodes) not in stored]
        return [episodes for episodes in (*planned, range(self.plan.end, count)) if episodes]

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
            key = content_key("check", self.recipe.key, self.section.count, [target.key for target in targets])
            [self._costs] = yield [Work(key, partial(check_recipe, self.recipe, targets, self.section.count))]
            self.session.progress.expect(sum(map(len, missing)))

    def claim_processes(self) -> None:
        # Only a worker's crash can be recorded. A live object may be unable to travel there, so it stays.
        records_crashes = self.recipe.records_errors and not self.recipe.has_live_objects
        # With one engine, each process runs its own, apart from any of the user's.
        if records_crashes or self.recipe.environment.one_engine:
            self.session.needs = replace(self.session.needs, processes=True)

    def _check_stored(self) -> Plan[None]:
        """Start afresh if the stored episodes no longer come out."""
        if (self._state.is_checked and not self.recipe.runs_own_code) or not self._has_stored():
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
        sizes = shard_sizes(self.session.store)
        return any(self.shard_key(episodes) in sizes for episodes in self.plan.ranges(self.count))

    def _stored(self) -> list[StoredShard]:
        """The first and the last of the shards that are there.

        One that was cut at the default time limit stands in for the last, as the real limit may be known by now.
        """
        self._recall()
        sizes, count = shard_sizes(self.session.store), self.count
        ranges = [episodes for episodes in self.plan.ranges(count) if self.shard_key(episodes) in sizes]
        cut = [episodes for episodes in ranges if self._was_cut(episodes)]
        shards = []
        for episodes in (ranges[0], (cut or ranges)[-1]):
            key, taken = self.shard_key(episodes), range(episodes.start, min(episodes.stop, count))
            shards.append(StoredShard(key, episodes, taken, self._made[key].entries if key in self._made else None))
        return shards

    def _was_cut(self, episodes: range) -> bool:
        made = self._made.get(self.shard_key(episodes), Produced({}))
        return any(TIME_LIMIT in entry.layout.notes.get("warnings", {}) for entry in made.entries.values())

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
        if (discrepancies := (yield from self._discrepancies(self._spot_check(self._stored(), budget)))) is not None:
            doubts = {side: Doubt(f"{side} repeats", own.text, own.spoils) for side, own in discrepancies.items()}
            self._state = self._history.record_check(doubts, budget, self.peers[0]._sound_cohort)

    def _budget(self) -> Budget:
        """From the speed of the shards that this run has simulated."""
        timed = {key: made for key, made in self._made.items() if made.run_seconds}
        if not timed:
            return self._state.budget
        seconds = sum(made.run_seconds for made in timed.values())
        episodes = sum(len(each) for each in self.plan.ranges(self.count) if self.shard_key(each) in timed)
        steps = sum(entry.steps for made in timed.values() for entry in made.entries.values())
        share = max(_CHECK_SHARE, _CHECK_SECONDS / len(self.sweep) / seconds)
        return Budget.within(share * episodes, share * steps)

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
            self.session.progress.expect(sum(map(len, missing)))
        return self._manifests((yield from self._entries()))

    def _entries(self) -> Plan[dict[str, list[Entry]]]:
        """Each group's share of each shard. The missing shards are simulated."""
        store, count = self.session.store, self.count
        self._recall()
        yield from self._extend_plan()
        ranges = self.plan.ranges(count)
        shards = [shard.entries for shard in (yield from self._shards(ranges))]
        if ranges[-1].stop > count and not any(entry.select for entry in shards[-1].values()):
            shards[-1] = episodes_before(store, shards[-1], ranges[-1], count)
        groups: dict[str, list[Entry]] = {}
        for entry in (entry for shard in shards for entry in shard.values()):
            groups.setdefault(entry.group, []).append(entry)
        check_shards(store, (entry for entries in groups.values() for entry in entries))
        return groups

    def _manifests(self, groups: Mapping[str, Sequence[Entry]]) -> list[Manifest]:
        agents = sorted(groups, key=natural_order)
        recipe = {**describe(self.section), "key": self.recipe.key, "episodes": self.count}
        recipe |= {} if "" in groups else {"agents": agents}
        recipe |= {"simulated_again": self._state.reason} if self._state.reason else {}
        recipe.pop("check", None)
        for option in ("num_envs", "episodes_per_shard"):  # These change no episode, so they make no new version.
            if not self.recipe.native:
                recipe.pop(option, None)
        manifests = []
        for agent in agents:
            manifest = Manifest.of(self.member(agent), recipe, groups[agent])
            layout = _as_published(manifest.layout, agent, self._doubts(), self.notes)
            manifests.append(replace(manifest, layout=layout, tags=self.tags))
        return manifests

    def _doubts(self) -> dict[str, Doubt]:
        """What spot checks have found, by side. With `check: false`, the user vouches for the episodes."""
        found = sorted(self._state.doubts.items())
        return {side: doubt if self.section.check else replace(doubt, spoils=Spoils.NOTHING) for side, doubt in found}

    def member(self, group: str) -> str:
        return f"{self.name}/{group}" if group else self.name

    def previous(self) -> list[Manifest]:
        """This recipe's last publication: one manifest, or all its agents'. None unless it is complete."""
        store = self.session.store
        if not self.plan.end:
            return []
        if (whole := latest_manifest(store, self.name)) and whole.recipe.get("key") == self.recipe.key:
            return [whole]
        newest = [load_manifest(store, name) for name in members(dataset_versions(store), self.name)]
        for recipe in (manifest.recipe for manifest in newest if manifest.recipe.get("key") == self.recipe.key):
            team = [manifest for manifest in newest if manifest.recipe == recipe]
            if {manifest.name for manifest in team} == set(map(self.member, recipe.get("agents", ()))):
                return team
        return []

    def _recall(self) -> None:
        """Take the descriptions of shards from the last manifests, which spares reading them."""
        store, count = self.session.store, self.section.count
        if self._is_recalled:
            return
        self._is_recalled = True
        if not (previous := self.previous()):
            return
        # Of a shard that the earlier `episodes` cut short, the manifests know only that part.
        earlier, set_aside = previous[0].recipe["episodes"], set_aside_keys(store)
        ranges = {self.shard_key(episodes): episodes for episodes in self.plan.ranges(count)}
        listed = [e for manifest in previous for e in manifest.entries if e.key in ranges and e.key not in set_aside]
        check_shards(store, listed)
        known: dict[str, dict[str, Entry]] = {}
        for entry in listed:
            if (earlier == count and not self._may_grow) or ranges[entry.key].stop <= earlier:
                known.setdefault(entry.key, {})[entry.group] = entry
        self._made |= {key: Produced(entries) for key, entries in known.items()}

    def _extend_plan(self) -> Plan[None]:
        count, native = self.count, self.recipe.native
        if self.section.episodes_per_shard:
            self.plan.extend(count, self.section.episodes_per_shard)
        if self.plan.end == 0:
            size = min(pilot_size(self.section.count, self._costs), count)
            self.plan.extend(size, size)
        if self.plan.end < count:
            if (largest := self.plan.largest) is None:
                [first] = self.plan.ranges(1)
                [pilot] = yield from self._shards([first])
                largest = largest_shard(pilot, len(first), self._costs, timed=not native)
            self.plan.extend_by(count, self._sizes(max(count - self.plan.end, 1), largest), largest=largest)

    def _sizes(self, episodes: int, largest: int) -> list[int]:
        """Shards for this many more episodes, to suit the processes that will make them."""
        if self.recipe.native:  # Its episodes depend on the shards, so these must not depend on the machine.
            return even_sizes(episodes, largest, 1)
        scheduler = self.session.scheduler
        if isinstance(scheduler, Threads) and (cost := self._latest_cost()):
            processes = scheduler.workers.processes_for(episodes * cost.cpu_seconds_each)
            if processes > 1 and not self._portability.obstacle():
                return tapering_sizes(episodes, largest, processes, cost)
        return even_sizes(episodes, largest, scheduler.simulators)

    def _latest_cost(self) -> ShardCost | None:
        """From the last of the planned shards that this run has made."""
        for episodes in reversed(self.plan.ranges(self.count)):
            if (made := self._made.get(self.shard_key(episodes))) and made.run_seconds:
                return ShardCost.of(made, len(episodes), self._costs)
        return None

    def _shards(self, ranges: Sequence[range]) -> Plan[list[Produced]]:
        """Describe each shard from what is known already, or by reading it, or by making it."""
        store = self.session.store
        sizes, keys = shard_sizes(store), [self.shard_key(episodes) for episodes in ranges]
        self.session.count("rollout", sizes.keys() & keys)
        works = [
            Work(content_key("adopt", key), partial(adopt_shard, store, key))
            if key in sizes
            else self._rollout(key, episodes)
            for key, episodes in zip(keys, ranges, strict=True)
            if key not in self._made
        ]
        values = yield works
        self._made |= zip([key for key in keys if key not in self._made], values, strict=True)
        return [self._made[key] for key in keys]

    def _rollout(self, key: str, episodes: range) -> Work:
        recipe = replace(self.recipe, full_batch=self._costs.full_batch) if self._costs.full_batch else self.recipe
        call = partial(produce_shard, self.session.store, key, recipe, episodes)
        return Work(key, call, kind="rollout", portable=self._portability.of_shard(key, episodes, call, self._costs))


def _as_published(layout: Layout, agent: str, doubts: Mapping[str, Doubt], added: Notes) -> Layout:
    """The shards' layout with the doubts and the added notes, less the columns that are untrue or say nothing."""
    notes, dropped = merged(layout.notes, added, noted(doubts.values())), set()
    if agent in notes.get("acting", {}):
        notes["acting"] = {"summary": notes["acting"][agent]}
    if POLICY in doubts:
        dropped |= {"log_prob", "action_probs"}
    # Every shard of a wrapped environment has raw_reward, since it cannot know whether another will need it.
    if REWARDS not in notes.get("warnings", {}) or "has.raw_reward" in layout.columns:
        dropped.add("raw_reward")
    columns = {name: column for name, column in layout.columns.items() if name.removeprefix("has.") not in dropped}
    return Layout(columns, layout.spaces, notes)
