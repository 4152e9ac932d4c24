"""What an import keeps for the next one, and the manifest and the words that it comes to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ....storage import cache
from ....storage.batch import Ints
from ....storage.keys import content_key
from ....storage.layout import Layout, unify
from ....storage.logs.ingest.inferred_spaces import join_spaces
from ....storage.logs.ingest.schema import LogSchema, merge_schemas
from ....storage.logs.source import Settings
from ....storage.manifest import Manifest
from ....storage.shard import Entry
from ....storage.spaces import show
from ....storage.store import Store
from ...display.text import counted


@dataclass(frozen=True)
class Ledger:
    """It lives in `derived/`; without it, the next change reads every file again.

    Attributes:
        numbers: A lasting number for each file and folder.
        schemas: By file, then by agent.
        noted: By agent, the sort keys of episodes that are skipped or incomplete (see `Stitched`).
    """

    numbers: dict[str, int] = field(default_factory=dict)
    schemas: dict[str, dict[str, LogSchema]] = field(default_factory=dict)
    noted: dict[str, dict[str, Ints]] = field(default_factory=dict)
    fault: str = ""

    @staticmethod
    def key(manifests: Mapping[str, Manifest]) -> str:
        listed = {a: [m.recipe["key"], [(e.key, e.select) for e in m.entries]] for a, m in manifests.items()}
        return content_key("ledger", listed)

    @staticmethod
    def load(store: Store, manifests: Mapping[str, Manifest]) -> "Ledger | None":
        try:
            data = cache.load(store, Ledger.key(manifests))
        except KeyError:
            return None
        general = [LogSchema.from_json(schema) for schema in data.pop("general")]
        schemas = {
            name: {a: replace(general[k], origin=name, first_step=s, newest=t) for a, (k, s, t) in own.items()}
            for name, own in data.pop("forms").items()
        }
        return Ledger(**{**data, "schemas": schemas})

    def save(self, store: Store, manifests: Mapping[str, Manifest]) -> None:
        general: list[LogSchema] = []
        latest: dict[str, int] = {}
        schemas: dict[str, dict[str, object]] = {name: {} for name in self.schemas}
        for name, agent, schema in ((name, *pair) for name, own in self.schemas.items() for pair in own.items()):
            if agent not in latest or general[latest[agent]].general() != schema.general():
                latest[agent] = len(general)
                general.append(schema)
            schemas[name][agent] = latest[agent], schema.first_step, schema.newest
        plain = {name: getattr(self, name) for name in ("numbers", "noted", "fault")}
        cache.save(store, Ledger.key(manifests), plain | {"forms": schemas, "general": [f.to_json() for f in general]})

    def note(self, agent: str, noted: Mapping[str, Ints]) -> None:
        own = self.noted.setdefault(agent, {})
        own |= {kind: np.concatenate([own.get(kind, sort_keys[:0]), sort_keys]) for kind, sort_keys in noted.items()}

    def count(self, agent: str, kind: str) -> int:
        return len(self.noted.get(agent, {}).get(kind, ()))

    @cached_property
    def merged(self) -> dict[str, LogSchema]:
        """Each agent's schema over all files."""
        agents = sorted({agent for own in self.schemas.values() for agent in own})
        schemas = {a: merge_schemas(own[a] for own in self.schemas.values() if a in own) for a in agents}
        newest = max((schema.newest for schema in schemas.values() if schema.newest is not None), default=None)
        return {agent: replace(schema.completed(), newest=newest) for agent, schema in schemas.items()}


def _layout(entries: Sequence[Entry], schema: LogSchema, settings: Settings, previous: Manifest | None) -> Layout:
    """Labels keep the codes that they had, and new ones follow in sorted order."""
    layouts = [entry.layout for entry in entries]
    tables: dict[str, tuple[str, ...]] = {}
    for name, column in unify(layouts).columns.items():
        is_fixed = name == "action" and ("labels" in settings.action_space or schema.parts("action_probs"))
        if column.labels is not None and not is_fixed:
            earlier = previous.layout.columns.get(name) if previous else None
            order = [*((earlier and earlier.labels) or ()), *schema.labels.get(name, ()), *sorted(column.labels)]
            tables[name] = tuple(filter(set(column.labels).__contains__, dict.fromkeys(order)))
    for name in (name for name in tables if name.startswith("final_obs")):
        tables[name] = tables[name.removeprefix("final_")]
    layout = unify(layouts, labels=tables)
    spaces = {name: join_spaces([part.spaces[name] for part in layouts], name, layout.labels) for name in layout.spaces}
    return replace(layout, spaces=spaces)


def _account(schema: LogSchema, settings: Settings) -> dict[str, Any]:
    """What each column was taken for, and which rule ended episodes."""
    rules = list(filter(None, schema.rules))
    by_job = {
        "last_row": "at the last row, which terminates each",
        "length": f"at {settings.length} steps, which truncates each",
        "idle": f"after {settings.idle or 0:,.0f} s without a row, by the log's latest time",
    }
    if settings.end in by_job:
        rules.append(by_job[settings.end])
    elif settings.end is None and "" in schema.rules:
        rules.append(
            "at the last row, as no column says terminated or truncated; `end` sets another rule"
            if "episode" in schema.roles
            else "after one step, as there is no episode column"
        )
    return {"columns": dict(schema.roles), "end": "; otherwise ".join(rules) or "never, as `end` is unfinished"}


def summary(manifest: Manifest, settings: Settings) -> Iterator[str]:
    """What an import tells the user that it did."""
    told, space = manifest.layout.notes["import"], manifest.layout.spaces.get("action")
    yield "columns: " + "; ".join(f"{role} = {given}" for role, given in told["columns"].items())
    if space is not None:
        yield f"the action space is {show(space)}" + (
            "." if settings.action_space else "; `action_space` sets another."
        )
    yield f"{counted(manifest.episodes, 'episode')}, {manifest.unfinished:,} unfinished. They end {told['end']}."


def dataset_manifest(
    name: str,
    recipe: Mapping[str, Any],
    entries: Sequence[Entry],
    settings: Settings,
    ledger: Ledger,
    agent: str,
    previous: Manifest | None,
) -> Manifest:
    """One agent's dataset, with notes on how it was read."""
    schema = ledger.merged[agent]
    layout = _layout(entries, schema, settings, previous)
    manifest = Manifest(name, recipe, tuple(entries), layout)
    warnings = {**layout.notes.get("warnings", {}), **dict(_cautions(manifest, schema, ledger, agent))}
    told = _account(schema, settings) | {"skipped": ledger.count(agent, "skipped")}
    return replace(manifest, layout=replace(layout, notes={**layout.notes, "warnings": warnings, "import": told}))


def _cautions(manifest: Manifest, schema: LogSchema, ledger: Ledger, agent: str) -> Iterator[tuple[str, str]]:
    """The warnings to repeat whenever the dataset is used, each under a name."""
    if manifest.unfinished:
        yield (
            "unfinished",
            f"{manifest.unfinished:,} of {manifest.episodes:,} episodes are unfinished. "
            "Metrics and estimates leave them out, which favors short episodes.",
        )
    if count := ledger.count(agent, "headless"):
        yield (
            "headless",
            f"{counted(count, 'episode')} began after step {schema.first_step}. With its first steps missing, "
            f"an episode counts as unfinished. If {schema.roles['step']!r} only orders the rows, "
            "name it as `columns.time`.",
        )
    if count := ledger.count(agent, "skipped"):
        what = "1 bad episode was" if count == 1 else f"{count:,} bad episodes were"
        yield "bad episodes", f"{what} skipped. One fault found: {ledger.fault}"
    if count := ledger.count(agent, "stepless"):
        yield "stepless", f"an episode whose one row has no action is left out, and this log has {count:,}."
    if "episode" not in schema.roles and "step" in schema.roles and manifest.steps == manifest.episodes:
        yield (
            "no episodes",
            f"there is no episode column, so each row is a whole episode, though {schema.roles['step']!r} looks like "
            "a step number. Name the column with `columns.episode`, or set `columns: {step: false}`.",
        )
    seen: dict[str, str] = {}
    for name, digest in manifest.recipe["files"].items():
        if seen.setdefault(digest, name) != name and ledger.schemas.get(name):
            yield "copies", f"{name} is a copy of {seen[digest]}, so its episodes count twice."
            break
