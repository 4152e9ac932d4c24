"""Datasets as the store already has them, for `reprocess`."""

from collections.abc import Mapping, Sequence

from ...storage.errors import DamageError, InputError, RunError, suggest
from ...storage.manifest import Manifest, check_shards, dataset_versions, load_manifest
from ...storage.names import members
from ...tasks.policies.policy import PolicySpec
from ..engine.graph import Plan
from ..engine.session import Session
from ..maintenance.deletions import deleted_manifests
from ..maintenance.repairs import SetAside


class Stored:
    """Takes the newest version of a name and its members, and never looks at the recipe."""

    recipe = None

    def __init__(self, name: str, session: Session) -> None:
        versions = dataset_versions(session.store)
        if not (names := members(versions, name)):
            raise InputError(
                f"datasets.{name}: {session.store.location} has no such dataset, and `rollbook run` makes it. "
                f"{suggest(name, versions)}"
            )
        self._session, self._newest = session, {name: versions[name][-1] for name in names}

    def check(self, targets: Sequence[PolicySpec]) -> Plan[None]:
        yield []

    def produce(self) -> Plan[list[Manifest]]:
        yield []
        store = self._session.store
        stored = {name: load_manifest(store, name, version) for name, version in self._newest.items()}
        if not (manifests := [manifest for manifest in stored.values() if _has_its_team(manifest, stored)]):
            raise RunError("only some of its agents were stored, by a run that was cut short. Run the job again.")
        for name in sorted(stored.keys() - {manifest.name for manifest in manifests}):
            self._session.warn(f"{name} is left out, as it is from another run than the other agents' datasets.")
        check_shards(store, (entry for manifest in manifests for entry in manifest.entries))
        lost = deleted_manifests(store, stored.keys()) | SetAside.read(store).manifests
        for manifest in manifests:
            if lost.get(manifest.name, 0) > manifest.version:
                raise DamageError(
                    f"version {lost[manifest.name]} of {manifest.name} is missing, or was damaged and set aside. "
                    "`rollbook run` makes it again."
                )
            kind = "import" if "source" in manifest.recipe else "rollout"
            self._session.count(kind, (entry.key for entry in manifest.entries))
        return manifests


def _has_its_team(manifest: Manifest, stored: Mapping[str, Manifest]) -> bool:
    """Agents that were published together share a recipe, which lists them all."""
    agents = manifest.recipe.get("agents", ())
    if (own := max((agent for agent in agents if manifest.name.endswith(f"/{agent}")), key=len, default=None)) is None:
        return True
    team = (stored.get((manifest.name.removesuffix(own) + agent).removesuffix("/")) for agent in agents)
    return all(other is not None and other.recipe == manifest.recipe for other in team)
