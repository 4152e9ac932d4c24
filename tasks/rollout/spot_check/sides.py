"""The two sides of a spot check. Each is given the other's stored part, so no rounding passes between them."""

from collections.abc import Callable

from ..recipe import Recipe
from .environment import check_environment
from .findings import ENVIRONMENT, POLICY, Finding
from .policy import check_policies
from .sample import Sample

SIDES: dict[str, Callable[[Recipe, Sample], Finding | None]] = {ENVIRONMENT: check_environment, POLICY: check_policies}
