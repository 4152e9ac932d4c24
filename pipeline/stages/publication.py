"""What a simulated dataset's manifests say, and finding those that it last published."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ...storage.doubts import Doubt, Spoils
from ...storage.layout import Layout
from ...storage.manifest import Manifest, dataset_versions, latest_manifest, load_manifest
from ...storage.names import members, natural_order
from ...storage.notes import Notes, doubts_in, merged, noted
from ...storage.shard import Entry
from ...storage.store import Store
from ...tasks.environments.innermost import REWARDS
from ...tasks.rollout.acceptance import as_accepted
from ...tasks.rollout.omission import unmatched_omissions
from ...tasks.rollout.recipe import Recipe
from ...tasks.rollout.spot_check.discrepancy import POLICY
from ..job.datasets import DatasetSection
from ..job.describing import describe
from .check_history import CheckState


@dataclass(frozen=True)
class Publication:
    """One dataset, or with several agents one for each."""

    name: str
    section: DatasetSection
    recipe: Recipe
    tags: Mapping[str, str]

    def member(self, agent: str) -> str:
        return f"{self.name}/{agent}" if agent else self.name

    def manifests(
        self, groups: Mapping[str, Sequence[Entry]], count: int, state: CheckState, notes: Notes
    ) -> list[Manifest]:
        """From each agent's shares of the shards. `notes` go beside the shards' own."""
        agents = sorted(groups, key=natural_order)
        recipe = {**describe(self.section), "key": self.recipe.key, "episodes": count}
        recipe |= {} if "" in groups else {"agents": agents}
        recipe |= {"simulated_again": state.reason} if state.reason else {}
        recipe.pop("check", None)
        is_fixed: Notes = {"tasks": {"fixed": True}} if self.section.fixed_tasks else {}
        if tasks := self.recipe.scenarios.tasks:  # A list may be long, and its file may move.
            recipe["tasks"] = f"{len(tasks.rows):,} rows ({tasks.key[:8]})"
        for option in ("num_envs", "episodes_per_shard"):  # These change no episode, so they make no new version.
            if not self.recipe.native:
                recipe.pop(option, None)
        manifests = []
        for agent in agents:
            manifest = Manifest.of(self.member(agent), recipe, groups[agent])
            added = merged(notes, is_fixed, unmatched_omissions(manifest.layout, self.recipe.omit))
            if agent and (opponents := self.recipe.opponents_key(agent)):
                added["opponents"] = opponents
            layout = _as_published(manifest.layout, agent, self._doubts(state), added, self.section.accept)
            manifests.append(replace(manifest, layout=layout, tags=self.tags))
        return manifests

    def _doubts(self, state: CheckState) -> dict[str, Doubt]:
        """What spot checks have found, by side. With `check: false`, the user vouches for the episodes."""
        found = sorted(state.doubts.items())
        return {side: doubt if self.section.check else replace(doubt, spoils=Spoils.NOTHING) for side, doubt in found}

    def last(self, store: Store) -> list[Manifest]:
        """With this recipe: one manifest, or all its agents'. Empty unless it is complete."""
        if (whole := latest_manifest(store, self.name)) and whole.recipe.get("key") == self.recipe.key:
            return [whole]
        newest = [load_manifest(store, name) for name in members(dataset_versions(store), self.name)]
        for recipe in (manifest.recipe for manifest in newest if manifest.recipe.get("key") == self.recipe.key):
            team = [manifest for manifest in newest if manifest.recipe == recipe]
            if {manifest.name for manifest in team} == set(map(self.member, recipe.get("agents", ()))):
                return team
        return []


def _as_published(
    layout: Layout, agent: str, doubts: Mapping[str, Doubt], added: Notes, accepted: Sequence[str]
) -> Layout:
    """The shards' layout with the doubts and the added notes, less the columns that are untrue or say nothing."""
    judged = as_accepted(doubts_in(layout.notes), agent, accepted)
    notes, dropped = merged(layout.notes, noted(judged) if judged else {}, added, noted(doubts.values())), set()
    if agent in notes.get("acting", {}):
        notes["acting"] = {"summary": notes["acting"][agent]}
    if POLICY in doubts:
        dropped |= {"log_prob", "action_probs"}
    # Every shard of a wrapped environment has raw_reward, since it cannot know whether another will need it.
    if REWARDS not in notes.get("warnings", {}) or "has.raw_reward" in layout.columns:
        dropped.add("raw_reward")
    columns = {name: column for name, column in layout.columns.items() if name.removeprefix("has.") not in dropped}
    return Layout(columns, layout.spaces, notes)
