"""The two sides of a spot check. Each is given the other's stored part, so no rounding passes between them."""

from collections.abc import Collection

from ..recipe import Recipe
from .discrepancy import ENVIRONMENT, POLICY, Discrepancy
from .environment import check_environment
from .omitted import with_omitted
from .policy import check_policies
from .sample import Excerpts


def check_sides(recipe: Recipe, sample: Excerpts, skipped: Collection[str]) -> dict[str, Discrepancy]:
    """For each side that is not `skipped`, how it no longer gives what is stored, if it does not."""
    found = {}
    if ENVIRONMENT not in skipped and (discrepancy := check_environment(recipe, sample)):
        found[ENVIRONMENT] = discrepancy
    if POLICY in skipped or not any(spec.code for spec in recipe.all_policies):
        return found
    if any(not name.startswith("policy") for name in recipe.omit):
        if ENVIRONMENT in (*skipped, *found):  # What the policy saw is lost for good.
            return found
        if isinstance(restored := with_omitted(recipe, sample), Discrepancy):
            return {ENVIRONMENT: restored}
        sample = restored
    if discrepancy := check_policies(recipe, sample):
        found[POLICY] = discrepancy
    return found
