"""The rollout loops. They differ in how they step environments, and share one interface."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from ...storage.batch import Batch
from ...storage.notes import Notes

if TYPE_CHECKING:
    from ..environments.simulator import Simulator
    from .recipe import Recipe

# The episodes by agent, or under "" if there is one agent, and notes on them.
Rollout: TypeAlias = tuple[dict[str, Batch], Notes]
Run: TypeAlias = Callable[["Recipe", range, list["Simulator"]], Rollout]


@dataclass(frozen=True)
class RolloutLoop:
    """One way to run episodes.

    Attributes:
        vectorization: The job's word for it.
        function: `module:name` of its `Run` in this folder, which is imported only when it is needed.
        suits: Whether it can step these instances. A loop that makes its own environment is given none.
    """

    vectorization: str
    function: str
    suits: Callable[[list["Simulator"]], bool] = lambda simulators: True

    @property
    def run(self) -> Run:
        function: Run = pkgutil.resolve_name(f"{__package__}.{self.function}")
        return function


# The first that suits is taken.
LOOPS = (
    RolloutLoop("sync", "turn_loop:run_turns", lambda simulators: simulators[0].takes_turns),
    RolloutLoop("sync", "multi_agent_loop:run_agents", lambda simulators: simulators[0].has_agents),
    RolloutLoop("sync", "sync_loop:run_episodes"),
    RolloutLoop("native", "vector_loop:run_native"),
)
VECTORIZATIONS = tuple(dict.fromkeys(loop.vectorization for loop in LOOPS))


def choose_loop(vectorization: str, simulators: list["Simulator"]) -> RolloutLoop:
    return next(loop for loop in LOOPS if loop.vectorization == vectorization and loop.suits(simulators))
