"""The two sides of a spot check. Each is given the other's stored part, so no rounding passes between them."""

from collections.abc import Callable

from ..recipe import Recipe
from .discrepancy import ENVIRONMENT, POLICY, Discrepancy
from .environment import check_environment
from .policy import check_policies
from .sample import Excerpts

SIDES: dict[str, Callable[[Recipe, Excerpts], Discrepancy | None]] = {
    ENVIRONMENT: check_environment,
    POLICY: check_policies,
}
