"""What spot checks have found of a recipe's episodes, and how often those have been simulated afresh.

Each time is a *generation*, with shards of its own. Generation 0 has the recipe's own keys.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

from ...storage.doubts import Doubt, stored_doubt
from ...storage.keys import content_key
from ...storage.store import Store
from ...tasks.rollout.spot_check.sample import Budget


@dataclass(frozen=True)
class CheckState:
    """The newest generation.

    Attributes:
        reason: Why it took the place of the one before.
        doubts: By side, for each that did not repeat when the episodes were new.
        budget: How much the last check replayed. Later ones replay the same, so that they are not stricter.
        cohort: What it shares with the checkpoints that were made, or found to repeat, under the same conditions.
            Only those vouch for each other.
    """

    generation: int = 0
    reason: str | None = None
    is_checked: bool = False
    doubts: Mapping[str, Doubt] = field(default_factory=dict)
    budget: Budget = field(default_factory=Budget)
    cohort: str = ""


class CheckHistory:
    """Numbered documents, of which the last holds the state. The loser of a race builds on the winner's."""

    def __init__(self, store: Store, recipe_key: str) -> None:
        self._store, self._recipe_key = store, recipe_key
        self._folder = f"plans/{content_key(recipe_key, 'checks')}"
        self._load()

    def _load(self) -> None:
        self._version = max(self._store.versions(self._folder), default=0)
        self.state = CheckState()
        if self._version:
            saved = self._store.get_document(f"{self._folder}/{self._version}.json")
            texts, spoils = saved.pop("doubts"), saved.pop("spoils", {})
            doubts = {side: stored_doubt(f"{side} repeats", text, spoils.get(side)) for side, text in texts.items()}
            self.state = CheckState(doubts=doubts, budget=Budget(**saved.pop("allowance")), **saved)

    def _save(self, state: CheckState) -> None:
        saved = asdict(state)
        saved["allowance"] = saved.pop("budget")  # As the store's format names it.
        saved["doubts"] = {side: doubt.text for side, doubt in state.doubts.items()}
        saved["spoils"] = {side: doubt.spoils for side, doubt in state.doubts.items()}
        self._store.put_document(f"{self._folder}/{self._version + 1}.json", saved)
        self._load()

    @property
    def key(self) -> str:
        """What the newest generation's plan and shards are named from."""
        generation = self.state.generation
        return content_key(self._recipe_key, "generation", generation) if generation else self._recipe_key

    def start_generation(self, reason: str) -> None:
        """Begin the next generation, or join it if another run has just begun it."""
        generation = self.state.generation + 1
        while self.state.generation < generation:
            self._save(CheckState(generation, reason))

    def record_check(self, doubts: Mapping[str, Doubt], budget: Budget, cohort: str) -> CheckState:
        """The state of the generation that was checked, which another run may have replaced meanwhile."""
        while True:
            state = self.state
            checked = replace(state, is_checked=True, doubts={**doubts, **state.doubts}, budget=budget)
            checked = checked if state.is_checked else replace(checked, cohort=cohort)
            if state.is_checked and (checked.doubts, budget) == (state.doubts, state.budget):
                return state
            self._save(checked)
            if self.state.generation != state.generation:
                return checked
