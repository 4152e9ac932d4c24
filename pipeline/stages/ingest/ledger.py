"""What an import keeps for the next one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ....storage import cache
from ....storage.batch import Ints
from ....storage.keys import content_key
from ....storage.logs.ingest.schema import LogSchema, Tally, merge_schemas
from ....storage.manifest import Manifest
from ....storage.store import Store
from .log_files import Seen

# Raised when the same files and settings could give other episodes or doubts. An import of an earlier edition
# is then read once more, and stands only if it comes out the same.
EDITION = 2


@dataclass
class Ledger:
    """It lives in `derived/`; without it, the next change reads every file again.

    Attributes:
        numbers: A lasting number for each file and folder.
        schemas: By file, then by agent.
        files: Each file's digest.
        doubts: Warnings about the join of late rewards.
        noted: By agent, the sort keys of episodes that are skipped or incomplete (see `Stitched`).
    """

    numbers: dict[str, int] = field(default_factory=dict)
    schemas: dict[str, dict[str, LogSchema]] = field(default_factory=dict)
    files: Mapping[str, Seen] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    noted: dict[str, dict[str, Ints]] = field(default_factory=dict)
    fault: str = ""

    @staticmethod
    def key(manifests: Mapping[str, Manifest], edition: int | None = EDITION) -> str:
        listed = {a: [m.recipe["key"], [(e.key, e.select) for e in m.entries]] for a, m in manifests.items()}
        return content_key("ledger", listed, *([] if edition is None else [edition]))

    @staticmethod
    def load(store: Store, manifests: Mapping[str, Manifest], edition: int | None = EDITION) -> "Ledger | None":
        try:
            data = cache.load(store, Ledger.key(manifests, edition))
        except KeyError:
            return None
        general = [LogSchema.from_json(schema) for schema in data.pop("general")]

        plain: dict[tuple[int, int], LogSchema] = {}

        def schema(name: str, kind: int, first: int, newest: float | None, tally: Tally | None = None) -> LogSchema:
            if newest is not None or tally:
                return replace(general[kind], origin=name, first_step=first, newest=newest, tally=tally or {})
            if (kind, first) not in plain:  # Thousands of files may share one.
                plain[kind, first] = replace(general[kind], origin=name, first_step=first, newest=None, tally={})
            return plain[kind, first]

        forms = data.pop("forms")
        schemas = {name: {agent: schema(name, *facts) for agent, facts in own.items()} for name, own in forms.items()}
        files = {name: Seen(*seen) for name, seen in data.get("files", {}).items()}
        return Ledger(**{**data, "schemas": schemas, "files": files})

    @staticmethod
    def discard(store: Store, manifests: Mapping[str, Manifest], *, keep: Mapping[str, Manifest]) -> None:
        if (key := Ledger.key(manifests)) != Ledger.key(keep):
            store.objects.delete(cache.derived_path(key))

    def save(self, store: Store, manifests: Mapping[str, Manifest]) -> None:
        general: list[LogSchema] = []
        latest: dict[str, int] = {}
        schemas: dict[str, dict[str, object]] = {name: {} for name in self.schemas}
        for name, agent, schema in ((name, *pair) for name, own in self.schemas.items() for pair in own.items()):
            if agent not in latest or general[latest[agent]].general() != schema.general():
                latest[agent] = len(general)
                general.append(schema)
            schemas[name][agent] = latest[agent], schema.first_step, schema.newest, schema.tally
        plain = {name: getattr(self, name) for name in ("numbers", "files", "noted", "fault")}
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
