"""What a metric is, and the standard ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from ...storage.batch import Array, Bools
from ...storage.errors import InputError
from ..usercode.code import Code
from .multi_episode import DEFAULT
from .single_episode import DEFAULT_GAMMA


@dataclass(frozen=True)
class Metric:
    """An aggregator is the name of a built-in, or the user's function.

    Attributes:
        name: `SCOPE/name`.
        of: Columns. A function gets one argument for each, and a dict for a subtree such as `info`.
        combine: For a built-in over several columns, how their episode values become one: a key of `COMBINE`.
        by: A column whose last value in an episode names the episode's group.
    """

    name: str
    of: tuple[str, ...]
    single_episode: str | Code = "mean"
    multi_episode: tuple[str | Code, ...] = DEFAULT
    gamma: float = DEFAULT_GAMMA
    combine: str | None = None
    by: str | None = None

    @property
    def columns(self) -> list[str]:
        return [*self.of, *([self.by] if self.by else [])]

    @property
    def definition(self) -> dict[str, Any]:
        """What decides the per-episode values, as JSON. A function appears only as its hash."""
        single = self.single_episode
        facts = {"single_episode": single} if isinstance(single, str) else {"function": single.key}
        gamma = self.gamma if single == "discounted_sum" else None
        optional = {"gamma": gamma, "combine": self.combine, "by": self.by}
        return {"of": list(self.of), **facts, **{key: value for key, value in optional.items() if value is not None}}

    @staticmethod
    def built_in(name: str, definition: Mapping[str, Any]) -> "Metric | None":
        """The metric with this `definition`, unless it needs the user's function."""
        return None if "function" in definition else Metric(name, **{**definition, "of": tuple(definition["of"])})


# From [column, episode] flags to [episode].
COMBINE: dict[str, Callable[[Bools], Any]] = {
    "none": lambda flags: ~flags.any(axis=0),
    "first_only": lambda flags: flags[0] & ~flags[1:].any(axis=0),
}

LENGTH = Metric("STATISTIC/length", ("length",), "last")
STANDARD = (
    Metric("PERFORMANCE/return", ("reward",), "sum"),
    LENGTH,
    Metric("STATISTIC/termination_rate", ("terminated",), "last", ("mean",)),
    # An episode that reaches a terminal state on its last allowed step was not cut short.
    Metric("STATISTIC/truncation_rate", ("truncated", "terminated"), "last", ("mean",), combine="first_only"),
)


class EpisodeValues(TypedDict):
    """One metric over one shard's episodes.

    Attributes:
        values: [episode, ...] float64, NaN where not `present`; or text.
        present: [episode] false if the episode is unfinished, or has no value.
        nan: NaN values that were met.
        rows, gaps: How many values were used, and how many steps of finished episodes had none.
        group, grouped: [episode] the value of `by`, and whether there is one.
    """

    values: Array
    present: Bools
    nan: int
    rows: int
    gaps: int
    group: NotRequired[Array]
    grouped: NotRequired[Bools]


def load_function(code: Code) -> Callable[..., Any]:
    """The user's aggregator."""
    if not callable(function := code.build()):
        raise InputError(f"{code.label} is a {type(function).__name__}, and an aggregator must be a function.")
    return function  # type: ignore[no-any-return]
