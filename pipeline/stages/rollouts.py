"""Simulated datasets: a pilot shard sizes the rest, and only missing shards are made."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ...storage.keys import content_key
from ...storage.manifest import Manifest, check_shards, latest_manifest, publish_manifest, set_aside_keys, shard_sizes
from ...storage.shard import Entry
from ...tasks.policies.policy import PolicySpec
from ...tasks.rollout.recipe import Recipe
from ...tasks.rollout.task import Produced, adopt_shard, check_recipe, first_episodes, produce_shard
from ..graph import Plan, Work
from ..job.datasets import DatasetSection
from ..records import describe
from ..session import Session
from .shard_plan import ShardPlan, check_shard_count, even_size, largest_shard, pilot_size


class Simulation:
    def __init__(self, name: str, section: DatasetSection, session: Session, tags: Mapping[str, str]) -> None:
        assert section.env is not None
        assert section.policy is not None
        self.name, self.section, self.session, self.tags = name, section, session, tags
        where = f"datasets.{name}"
        resolver = session.resolver.within(where, section.key, section.depends_on)
        self.recipe = Recipe(
            section.env.resolve(resolver, f"{where}.env", max_steps=section.max_steps, fresh=section.fresh_env),
            section.policy.resolve(resolver, f"{where}.policy"),
            section.seed,
            None if section.seeds is None else tuple(section.seeds),
            section.num_envs,
            section.vectorization == "native",
            section.action_transform,
            None if section.callbacks is None else resolver.code(section.callbacks, None, f"{where}.callbacks"),
        )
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
            key = content_key("check", self.recipe.key, [target.key for target in targets])
            [self._observation_bytes] = yield [Work(key, partial(check_recipe, self.recipe, targets))]
            self.session.progress.expect(sum(map(len, missing)))

    def produce(self) -> Plan[list[Manifest]]:
        store, count = self.session.store, self.section.count
        previous = latest_manifest(store, self.name)
        yield from self._extend_plan(previous)
        ranges = self.plan.ranges(count)
        shards = yield from self._shards(ranges, previous)
        if ranges[-1].stop > count:
            shards[-1] = replace(
                shards[-1], entries=first_episodes(store, shards[-1].entries, count - ranges[-1].start)
            )
        entries = [shard.entries[""] for shard in shards]
        recipe = {"key": self.recipe.key, **describe(self.section)}
        for option in ("num_envs", "episodes_per_shard"):  # These change no episode, so they make no new version.
            if not self.recipe.native:
                recipe.pop(option, None)
        check_shards(store, entries)
        return [publish_manifest(store, replace(Manifest.of(self.name, recipe, entries), tags=self.tags))]

    def _extend_plan(self, previous: Manifest | None) -> Plan[None]:
        count, native = self.section.count, self.recipe.native
        if self.section.episodes_per_shard:
            self.plan.extend(count, self.section.episodes_per_shard)
        if self.plan.end == 0:
            size = pilot_size(count, self._observation_bytes)
            self.plan.extend(size, size)
        if self.plan.end < count:
            if (largest := self.plan.largest) is None:
                [first] = self.plan.ranges(1)
                [pilot] = yield from self._shards([first], previous)
                largest = largest_shard(pilot, len(first), timed=not native)
            simulators = 1 if native else self.session.scheduler.simulators
            self.plan.extend(count, even_size(max(count - self.plan.end, 1), largest, simulators), largest=largest)

    def _shards(self, ranges: Sequence[range], previous: Manifest | None) -> Plan[list[Produced]]:
        """Describe each shard from the previous manifest, or by reading it, or by making it."""
        store = self.session.store
        sizes, keys = shard_sizes(store), [self.shard_key(episodes) for episodes in ranges]
        set_aside, wanted = set_aside_keys(store), set(keys)
        listed: list[Entry] = [
            e for e in (previous.entries if previous else ()) if e.key in wanted and e.key not in set_aside
        ]
        check_shards(store, listed, sizes)
        self._made = {entry.key: Produced({"": entry}) for entry in listed if entry.select is None} | self._made
        self.session.count("rollout", wanted & sizes.keys())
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
