"""Whether a gate or a race is looking at its data for the first time.

Each look at a growing sample is a new chance to be fooled. So the store keeps how large the data was when a question
was first asked of it. At any other size, the question gets anytime intervals.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...storage.errors import RunError
from ...storage.keys import content_key
from ...storage.manifest import Manifest
from ...storage.store import Store
from ..results.origins import is_simulated

if TYPE_CHECKING:
    from ...tasks.rollout.recipe import Recipe


@dataclass(frozen=True)
class FirstLooks:
    """`recipes` has, by dataset, those that this run simulates."""

    store: Store
    recipes: Mapping[str, "Recipe | None"] = field(default_factory=dict)

    def has_grown(self, question: Any, manifests: Sequence[Manifest]) -> bool:
        """Since a gate first asked this of these datasets. A new policy makes a new question."""
        policies = [self._policy(each) for each in manifests]
        sizes = [each.episodes - each.unfinished for each in manifests]
        return self.is_later([question, [each.name for each in manifests], policies], sizes)

    def _policy(self, manifest: Manifest) -> Any:
        if recipe := self.recipes.get(manifest.name):
            return policy_key(recipe)
        return manifest.recipe.get("key") if is_simulated(manifest) else None

    def is_later(self, question: Any, sizes: list[int]) -> bool:
        """Records this look, if it is the first."""
        path = f"looks/{content_key(question)}.json"
        with suppress(FileNotFoundError):
            return bool(self.store.get_document(path)["sizes"] != sizes)
        with suppress(RunError):  # A store that is read-only or full still gets its answer.
            if any(sizes):
                self.store.put_document(path, {"sizes": sizes})
        return False


def policy_key(recipe: "Recipe") -> Any:
    """What tells one policy's episodes from another's. Of live objects with no `key`, only the seed is known."""
    return recipe.seed if recipe.has_live_objects and not recipe.user_key else recipe.key
