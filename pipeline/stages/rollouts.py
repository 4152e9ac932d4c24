"""Simulated datasets: a pilot shard sizes the rest, and only missing shards are made."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ...storage.keys import content_key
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
from ...storage.shard import Entry
from ...tasks.policies.policy import PolicySpec
from ...tasks.rollout.recipe import Recipe
from ...tasks.rollout.task import Produced, adopt_shard, check_recipe, episodes_before, produce_shard
from ..engine.graph import Plan, Work
from ..engine.records import describe
from ..engine.session import Session
from ..job.datasets import DatasetSection
from ..job.resolver import Resolver
from .shard_plan import ShardPlan, check_shard_count, even_size, largest_shard, pilot_size


class Simulation:
    def __init__(self, name: str, section: DatasetSection, session: Session, tags: Mapping[str, str]) -> None:
        self.name, self.section, self.session, self.tags = name, section, session, tags
        self.recipe = _resolve(section, session.resolver, f"datasets.{name}")
        # Native episodes depend on where shards begin, so each way of cutting them has a plan of its own.
        self._key = content_key(self.recipe.key, section.episodes_per_shard if self.recipe.native else None)
        self.plan = ShardPlan(session.store, self._key)
        self._observation_bytes = 0
        self._made: dict[str, Produced] = {}

    def shard_key(self, episodes: range) -> str:
        return content_key(self._key, episodes.start, episodes.stop)

    def missing(self) -> list[range]:
        """The episodes still to simulate: planned shards, then any that are not yet planned."""
        stored, count = shard_sizes(self.session.store), self.section.count
        planned = [episodes for episodes in self.plan.ranges(count) if self.shard_key(episodes) not in stored]
        return [episodes for episodes in (*planned, range(self.plan.end, count)) if episodes]

    def check(self, targets: Sequence[PolicySpec]) -> Plan[None]:
        if size := self.section.episodes_per_shard:
            check_shard_count(math.ceil(self.section.count / size))
        if missing := self.missing():
            if self.recipe.environment.one_engine:  # Each process then runs its own, apart from any of the user's.
                self.session.needs = replace(self.session.needs, processes=True)
            key = content_key("check", self.recipe.key, [target.key for target in targets])
            [self._observation_bytes] = yield [Work(key, partial(check_recipe, self.recipe, targets))]
            self.session.progress.expect(sum(map(len, missing)))

    def produce(self) -> Plan[list[Manifest]]:
        """The dataset, or with several agents one for each, named `name/agent`."""
        store, count = self.session.store, self.section.count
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
        agents = sorted(groups, key=natural_order)
        recipe = {"key": self.recipe.key, **describe(self.section), "episodes": count}
        recipe |= {} if "" in groups else {"agents": agents}
        for option in ("num_envs", "episodes_per_shard"):  # These change no episode, so they make no new version.
            if not self.recipe.native:
                recipe.pop(option, None)
        manifests = (Manifest.of(self._member(agent), recipe, groups[agent]) for agent in agents)
        return [publish_manifest(store, replace(manifest, tags=self.tags)) for manifest in manifests]

    def _member(self, group: str) -> str:
        return f"{self.name}/{group}" if group else self.name

    def _previous(self) -> list[Manifest]:
        """This recipe's last publication: one manifest, or all its agents'. None unless it is complete."""
        store = self.session.store
        if not self.plan.end:
            return []
        if (whole := latest_manifest(store, self.name)) and whole.recipe.get("key") == self.recipe.key:
            return [whole]
        newest = [load_manifest(store, name) for name in members(dataset_versions(store), self.name)]
        for recipe in (manifest.recipe for manifest in newest if manifest.recipe.get("key") == self.recipe.key):
            team = [manifest for manifest in newest if manifest.recipe == recipe]
            if {manifest.name for manifest in team} == set(map(self._member, recipe.get("agents", ()))):
                return team
        return []

    def _recall(self) -> None:
        """Take the descriptions of shards from the last manifests, which spares reading them."""
        store, count = self.session.store, self.section.count
        if not (previous := self._previous()):
            return
        # Of a shard that the earlier `episodes` cut short, the manifests know only that part.
        earlier, set_aside = previous[0].recipe["episodes"], set_aside_keys(store)
        ranges = {self.shard_key(episodes): episodes for episodes in self.plan.ranges(count)}
        listed = [e for manifest in previous for e in manifest.entries if e.key in ranges and e.key not in set_aside]
        check_shards(store, listed)
        known: dict[str, dict[str, Entry]] = {}
        for entry in listed:
            if earlier == count or ranges[entry.key].stop <= earlier:
                known.setdefault(entry.key, {})[entry.group] = entry
        self._made |= {key: Produced(entries) for key, entries in known.items()}

    def _extend_plan(self) -> Plan[None]:
        count, native = self.section.count, self.recipe.native
        if self.section.episodes_per_shard:
            self.plan.extend(count, self.section.episodes_per_shard)
        if self.plan.end == 0:
            size = pilot_size(count, self._observation_bytes)
            self.plan.extend(size, size)
        if self.plan.end < count:
            if (largest := self.plan.largest) is None:
                [first] = self.plan.ranges(1)
                [pilot] = yield from self._shards([first])
                largest = largest_shard(pilot, len(first), timed=not native)
            simulators = 1 if native else self.session.scheduler.simulators
            self.plan.extend(count, even_size(max(count - self.plan.end, 1), largest, simulators), largest=largest)

    def _shards(self, ranges: Sequence[range]) -> Plan[list[Produced]]:
        """Describe each shard from what is known already, or by reading it, or by making it."""
        store = self.session.store
        sizes, keys = shard_sizes(store), [self.shard_key(episodes) for episodes in ranges]
        self.session.count("rollout", sizes.keys() & keys)
        works = [
            Work(content_key("adopt", key), partial(adopt_shard, store, key))
            if key in sizes
            else Work(key, partial(produce_shard, store, key, self.recipe, episodes), kind="rollout")
            for key, episodes in zip(keys, ranges, strict=True)
            if key not in self._made
        ]
        values = yield works
        self._made |= zip([key for key in keys if key not in self._made], values, strict=True)
        return [self._made[key] for key in keys]


def _resolve(section: DatasetSection, resolver: Resolver, where: str) -> Recipe:
    assert section.env is not None
    resolver = resolver.within(where, section.key, section.depends_on)
    policy = PolicySpec() if section.policy is None else section.policy.resolve(resolver, f"{where}.policy")
    policies = {agent: own.resolve(resolver, f"{where}.policies.{agent}") for agent, own in section.policies.items()}
    if policies and section.policy is not None:
        policies.setdefault("*", policy)
    return Recipe(
        section.env.resolve(resolver, f"{where}.env", max_steps=section.max_steps, fresh=section.fresh_env),
        policy,
        section.seed,
        None if section.seeds is None else tuple(section.seeds),
        section.num_envs,
        section.vectorization,
        section.action_transform,
        None if section.callbacks is None else resolver.code(section.callbacks, None, f"{where}.callbacks"),
        tuple(policies.items()),
    )
