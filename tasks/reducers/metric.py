"""What a metric is, and the standard ones."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NotRequired, TypedDict

from ...storage.batch import Array, Bools, Floats, Ints
from ...storage.errors import InputError
from ..batches.columns import stored_column
from ..batches.segments import By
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
        splits: In place of `by`: several columns, a period of time, or bins.
        unit: A column whose episodes are not independent of each other.
        likely_unit: A column that may be such a one, to be checked: its name in messages, and as stored.
        sampling_weight: The column that says how many episodes each stands for.
        range: The least and greatest value that an episode can have.
        alpha: The chance that the interval of its mean misses.
    """

    name: str
    of: tuple[str, ...]
    single_episode: str | Code = "mean"
    multi_episode: tuple[str | Code, ...] = DEFAULT
    gamma: float = DEFAULT_GAMMA
    combine: str | None = None
    by: str | None = None
    splits: tuple[By, ...] = ()
    unit: str | None = None
    likely_unit: tuple[str, str] | None = None
    sampling_weight: str | None = None
    range: tuple[float, float] | None = None
    alpha: float = 0.05

    @property
    def columns(self) -> list[str]:
        return columns_in(self.definition)

    @property
    def is_plain_sample(self) -> bool:
        """Whether its episodes are independent, and count alike."""
        return not (self.unit or self.sampling_weight)

    @property
    def definition(self) -> dict[str, Any]:
        """What decides the per-episode values, as JSON. A function appears only as its hash."""
        single = self.single_episode
        facts = {"single_episode": single} if isinstance(single, str) else {"function": single.key}
        gamma = self.gamma if single == "discounted_sum" else None
        optional = {"gamma": gamma, "splits": list(map(asdict, self.splits)) or None}
        optional |= {key: getattr(self, key) for key in _OPTIONAL}
        return {"of": list(self.of), **facts, **{key: value for key, value in optional.items() if value is not None}}

    @staticmethod
    def built_in(name: str, definition: Mapping[str, Any]) -> "Metric | None":
        """The metric with this `definition`, unless it needs the user's function."""
        if "function" in definition:
            return None
        splits = tuple(By(**split) for split in definition.get("splits", ()))
        return Metric(name, **{**definition, "of": tuple(definition["of"]), "splits": splits})


_OPTIONAL = ("combine", "by", "unit", "likely_unit", "sampling_weight", "range")


def columns_in(definition: Mapping[str, Any]) -> list[str]:
    """The stored columns that a metric reads."""
    others = [definition.get(key) for key in ("by", "unit", "sampling_weight")]
    others += [split["column"] for split in definition.get("splits", ())]
    others += definition.get("likely_unit", ())[1:]
    return [*definition["of"], *map(stored_column, filter(None, others))]


# From [column, episode] flags to [episode].
COMBINE: dict[str, Callable[[Bools], Any]] = {
    "none": lambda flags: ~flags.any(axis=0),
    "first_only": lambda flags: flags[0] & ~flags[1:].any(axis=0),
}

FAILED = "episode.simulator_failed"
LENGTH = Metric("STATISTIC/length", ("length",), "last")
RETURN = Metric("PERFORMANCE/return", ("reward",), "sum")
STANDARD = (
    RETURN,
    LENGTH,
    Metric("STATISTIC/termination_rate", ("terminated",), "last", ("mean",)),
    # An episode that reaches a terminal state on its last allowed step was not cut short.
    Metric("STATISTIC/truncation_rate", ("truncated", "terminated"), "last", ("mean",), combine="first_only"),
)


# These appear where a dataset has their column. A job's, a preset's or a reporter's metric of the same name wins.
WHERE_POSSIBLE = (
    Metric("PERFORMANCE/raw_return", ("raw_reward",), "sum"),
    Metric("PERFORMANCE/success", ("info.is_success",), "last", ("mean",)),
    Metric("STATISTIC/error_rate", (FAILED,), "last", ("mean",)),
)


class EpisodeValues(TypedDict):
    """One metric over one shard's episodes.

    Attributes:
        values: [episode, ...] float64, NaN where not `present`; or text.
        present: [episode] false if the episode is unfinished, or has no value.
        nan: NaN values that were met.
        rows, gaps: How many values were used, and how many steps of finished episodes had none.
        group, grouped: [episode] the value of `by`, and whether there is one.
        unit, size: [episode] the hashed key of its unit or likely unit, and its sampling weight.
    """

    values: Array
    present: Bools
    nan: int
    rows: int
    gaps: int
    group: NotRequired[Array]
    grouped: NotRequired[Bools]
    unit: NotRequired[Ints]
    size: NotRequired[Floats]


def load_function(code: Code) -> Callable[..., Any]:
    """The user's aggregator."""
    if not callable(function := code.build()):
        raise InputError(f"{code.label} is a {type(function).__name__}, and an aggregator must be a function.")
    return function  # type: ignore[no-any-return]
