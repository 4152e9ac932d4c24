"""What an import keeps for the next one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ....storage import cache
from ....storage.batch import Ints
from ....storage.doubts import Doubt
from ....storage.keys import content_key
from ....storage.logs.ingest.schema import LogSchema, merge_schemas
from ....storage.manifest import Manifest
from ....storage.store import Store
from .log_files import Seen

# Raised when the same files and settings could give other episodes or doubts. Older imports are then read again.
REVISION = 6


@dataclass
class Ledger:
    """It lives in `derived/`; without it, the next change reads every file again.

    Attributes:
        numbers: A lasting number for each file and folder.
        schemas: By file, then by agent.
        files: Each file's digest.
        newest: The latest time in each file that has times.
        doubts: About the files, and the join of late rewards.
        wait, reward_files, lost_rewards: What that join showed: see `Joined` and `RewardTable.spans`.
        has_lost_rows: Whether the import before had rows or rewards that this one lacks.
        noted: By agent, the sort keys of episodes that are skipped or incomplete (see `Stitched`).
    """

    numbers: dict[str, int] = field(default_factory=dict)
    schemas: dict[str, dict[str, LogSchema]] = field(default_factory=dict)
    files: Mapping[str, Seen] = field(default_factory=dict)
    newest: dict[str, float] = field(default_factory=dict)
    doubts: list[Doubt] = field(default_factory=list)
    noted: dict[str, dict[str, Ints]] = field(default_factory=dict)
    fault: str = ""
    wait: float | None = None
    reward_files: Mapping[str, Sequence[float | None]] = field(default_factory=dict)
    lost_rewards: Sequence[str] = ()
    has_lost_rows: bool = False

    @staticmethod
    def key(manifests: Mapping[str, Manifest]) -> str:
        listed = {a: [m.recipe["key"], [(e.key, e.select) for e in m.entries]] for a, m in manifests.items()}
        return content_key("ledger", listed, REVISION)

    @staticmethod
    def load(store: Store, manifests: Mapping[str, Manifest]) -> "Ledger | None":
        try:
            data = cache.load(store, Ledger.key(manifests))
        except KeyError:
            return None
        general = [LogSchema.from_json(schema) for schema in data["general"]]
        forms = [
            {
                agent: replace(general[kind], origin=origin, first_step=first, tally=tally)
                for agent, kind, first, tally in form
            }
            for origin, form in data["forms"]
        ]
        schemas = {name: forms[place] for name, place in zip(data["names"], data["form_of"], strict=True)}
        files = dict(zip(data["names"], map(Seen, data["digests"], data["stamps"]), strict=True))
        return Ledger(data["numbers"], schemas, files, data["newest"], noted=data["noted"], fault=data["fault"])

    @staticmethod
    def discard(store: Store, manifests: Mapping[str, Manifest], *, keep: Mapping[str, Manifest]) -> None:
        if (key := Ledger.key(manifests)) != Ledger.key(keep):
            store.objects.delete(cache.derived_path(key))

    def save(self, store: Store, manifests: Mapping[str, Manifest]) -> None:
        """Neighboring files mostly have one *form*, which is their agents' schemas. It is written once."""
        general: list[LogSchema] = []
        latest: dict[str, int] = {}
        forms: list[tuple[str, list[object]]] = []
        form_of, previous = [], None
        for name, own in self.schemas.items():
            if own is not previous:
                for agent, schema in own.items():
                    if agent not in latest or general[latest[agent]].general() != schema.general():
                        latest[agent] = len(general)
                        general.append(replace(schema, newest=None, tally={}))
                form: list[object] = [(agent, latest[agent], s.first_step, s.tally) for agent, s in own.items()]
                if not forms or forms[-1][1] != form:
                    forms.append((name, form))
            form_of.append(len(forms) - 1)
            previous = own
        digests, stamps = zip(*(self.files[name] for name in self.schemas), strict=True)
        by_file = {"names": list(self.schemas), "form_of": form_of, "digests": digests, "stamps": stamps}
        plain = {name: getattr(self, name) for name in ("numbers", "newest", "noted", "fault")}
        shared = {"forms": forms, "general": [schema.to_json() for schema in general]}
        cache.save(store, Ledger.key(manifests), by_file | plain | shared)

    def note(self, agent: str, noted: Mapping[str, Ints]) -> None:
        own = self.noted.setdefault(agent, {})
        own |= {kind: np.concatenate([own.get(kind, sort_keys[:0]), sort_keys]) for kind, sort_keys in noted.items()}

    def rows(self) -> dict[str, int]:
        """How many each file has."""
        return {name: sum(int(s.tally["rows"]["all"]) for s in own.values()) for name, own in self.schemas.items()}

    def count(self, agent: str, kind: str) -> int:
        return len(self.noted.get(agent, {}).get(kind, ()))

    @cached_property
    def merged(self) -> dict[str, LogSchema]:
        """Each agent's schema over all files."""
        agents = sorted({agent for own in self.schemas.values() for agent in own})
        schemas = {a: merge_schemas(own[a] for own in self.schemas.values() if a in own) for a in agents}
        newest = max(self.newest.values(), default=None)
        return {agent: replace(schema.completed(), newest=newest) for agent, schema in schemas.items()}
