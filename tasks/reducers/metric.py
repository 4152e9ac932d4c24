"""What a metric is, and the standard ones."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NotRequired, TypedDict

from ...storage.batch import Array, Bools, Floats, Ints, dimension
from ...storage.errors import InputError
from ...storage.keys import content_key
from ...storage.layout import Layout
from ..batches.columns import stored_column
from ..batches.segments import By
from ..batches.units import Unit
from ..statistics.scale import RATE, UNBOUNDED, Pair, Scale
from ..usercode.code import Code
from .multi_episode import DEFAULT
from .single_episode import DEFAULT_GAMMA, SUMS


@dataclass(frozen=True)
class Metric:
    """An aggregator is the name of a built-in, or the user's function.

    Attributes:
        name: `SCOPE/name`.
        of: Columns. A function gets one argument for each, and a dict for a subtree such as `info`.
        combine: For a built-in over several columns, how their episode values become one: a key of `COMBINE`.
        by: A column whose last value in an episode names the episode's group.
        splits: In place of `by`: several columns, a period of time, or bins.
        per: A column whose sum over all episodes divides the sum of their values.
        unit: False if the job declines any that the data shows.
        sampling_weight: The column that says how many episodes each stands for.
        range: The least and greatest value that an episode can have.
        better: "higher" or "lower", where that is known.
        possible, max_steps, is_sought: What the dataset's columns, time limit and search imply: see `bounded`.
        lost_function: In a `stored` metric, the hash of the user's function.
    """

    name: str
    of: tuple[str, ...]
    single_episode: str | Code = "mean"
    multi_episode: tuple[str | Code, ...] = DEFAULT
    gamma: float = DEFAULT_GAMMA
    combine: str | None = None
    by: str | None = None
    splits: tuple[By, ...] = ()
    per: str | None = None
    unit: Unit | Literal[False] | None = None
    sampling_weight: str | None = None
    range: Pair | None = None
    better: str | None = None
    possible: Pair = UNBOUNDED
    max_steps: int | None = None
    is_sought: bool = False
    lost_function: str | None = None

    @property
    def columns(self) -> list[str]:
        return columns_in(self.definition)

    @property
    def is_plain_sample(self) -> bool:
        """Whether its episodes are independent, and count alike."""
        return not (self.unit or self.sampling_weight)

    @property
    def tasks(self) -> Literal["sampled", "fixed"] | None:
        """See `Sample.tasks`."""
        return self.unit.tasks if self.unit else None

    @property
    def definition(self) -> dict[str, Any]:
        """What decides the per-episode values, as JSON. A function appears only as its hash."""
        single = self.single_episode
        function = self.lost_function if isinstance(single, str) else single.key
        facts: dict[str, Any] = {"function": function} if function else {"single_episode": single}
        gamma = self.gamma if single == "discounted_sum" else None
        optional: dict[str, Any] = {"gamma": gamma, "splits": list(map(asdict, self.splits)) or None}
        optional |= {key: getattr(self, key) for key in _OPTIONAL}
        optional["unit"] = self.unit and self.unit.to_json()
        return {"of": list(self.of), **facts, **{key: value for key, value in optional.items() if value is not None}}

    @property
    def meaning(self) -> str:
        """A hash of all that decides an episode's value."""
        kept = ("of", "single_episode", "function", "gamma", "combine", "per")
        return content_key({key: value for key, value in self.definition.items() if key in kept})

    @staticmethod
    def stored(name: str, definition: Mapping[str, Any]) -> "Metric":
        """The metric with this `definition`. In place of the user's function it has `LOST`."""
        facts: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in definition.items()
        }
        if function := facts.pop("function", None):
            facts["single_episode"], facts["lost_function"] = LOST, function
        facts["splits"] = tuple(By(**split) for split in facts.get("splits", ()))
        facts["unit"] = facts.get("unit") and Unit.from_json(facts["unit"])
        facts.pop("likely_unit", None)  # Earlier releases stored a column to warn of.
        return Metric(name, **facts)

    @property
    def is_return(self) -> bool:
        return self.of in (("reward",), ("raw_reward",)) and self.single_episode == "sum" and not self.per

    @property
    def is_success(self) -> bool:
        """Every episode succeeds or does not, so one with no such flag has lost its outcome."""
        return self.of[0] in _SUCCESS_FLAGS and self.single_episode != LOST and isinstance(self.single_episode, str)

    def bounded(self, layout: Layout) -> "Metric":
        """With what a dataset's layout says of the values that it can have."""
        column, how, most = layout.columns.get(self.of[0]), self.single_episode, layout.max_steps or math.inf
        is_sought = "search" in layout.notes and layout.notes["search"].get("sought") == self.meaning
        if column is None or not isinstance(how, str) or how == LOST or self.per:
            return replace(self, is_sought=is_sought)
        possible = UNBOUNDED
        if how in ("count", "std", "rms", "abs_max"):
            possible = (0.0, math.inf)
        elif self.of == ("length",):
            possible = (1.0, most)
        elif column.dtype == "bool":
            most = most if dimension(self.of[0]) == "step" else math.inf
            possible = (0.0, most) if how in SUMS else RATE
        return replace(self, possible=possible, max_steps=layout.max_steps, is_sought=is_sought)

    def scale(self, paid: Pair | None) -> Scale:
        """Where every step has `paid` the same, the return is a multiple of the length, and shares its limits."""
        possible = self.possible
        if paid and paid[0] == paid[1] != 0 and (self.max_steps or 1) > 1:
            ends = paid[0], paid[0] * (self.max_steps or 1)
            possible = min(ends), max(ends)
        return Scale(self.range, possible, self.of not in (("reward",), ("raw_reward",)), self.is_sought)

    @property
    def for_segment(self) -> "Metric":
        """The weights of only some episodes have no known mean."""
        return replace(self, is_sought=False)


LOST = "lost function"
_OPTIONAL = ("combine", "by", "per", "sampling_weight", "range", "better")


def columns_in(definition: Mapping[str, Any]) -> list[str]:
    """The stored columns that a metric reads."""
    others = [definition.get(key) for key in ("by", "per", "sampling_weight")]
    others += [Unit.from_json(definition["unit"]).column] if definition.get("unit") else []
    others += [split["column"] for split in definition.get("splits", ())]
    others += definition.get("likely_unit", ())[1:]
    return [stored_column(name) for name in (*definition["of"], *others) if name]


# From [column, episode] flags to [episode].
COMBINE: dict[str, Callable[[Bools], Any]] = {
    "none": lambda flags: ~flags.any(axis=0),
    "first_only": lambda flags: flags[0] & ~flags[1:].any(axis=0),
}

FAILED = "episode.simulator_failed"
LENGTH = Metric("STATISTIC/length", ("length",), "last")
RETURN = Metric("PERFORMANCE/return", ("reward",), "sum")
ENDINGS = (
    Metric("STATISTIC/termination_rate", ("terminated",), "last", ("mean",)),
    # An episode that reaches a terminal state on its last allowed step was not cut short.
    Metric("STATISTIC/truncation_rate", ("truncated", "terminated"), "last", ("mean",), combine="first_only"),
)
STANDARD = (RETURN, LENGTH, *ENDINGS)
SUCCESS, SUCCESS_ONCE = "PERFORMANCE/success", "PERFORMANCE/success_once"
_SUCCESS_FLAGS = ("info.is_success", "info.success", "episode.is_success", "episode.success")

# These appear where a dataset has their column. A job's, a preset's or a reporter's metric of the same name wins.
WHERE_POSSIBLE = (
    Metric("PERFORMANCE/raw_return", ("raw_reward",), "sum"),
    *(Metric(SUCCESS, (flag,), "last", ("mean",)) for flag in _SUCCESS_FLAGS),
    *(Metric(SUCCESS_ONCE, (flag,), "any", ("mean",)) for flag in _SUCCESS_FLAGS[:2]),
    Metric("STATISTIC/error_rate", (FAILED,), "last", ("mean",)),
)


class EpisodeValues(TypedDict):
    """One metric over one shard's episodes.

    Attributes:
        values: [episode, ...] float64, NaN where not `present`; or text.
        present: [episode] false if the episode is unfinished, or has no value.
        lost: [episode] true if it finished, and a NaN or an unknown reward left it without a value.
        unfinished: [episode] true if it has no value because it failed, was cut off or is still waiting.
        nan: NaN values that were met.
        rows, gaps: How many values were used, and how many steps of finished episodes had none.
        group, grouped: [episode] the value of `by`, and whether there is one.
        segments: With several `splits`, the labels that make up each group's name.
        paid: For a return, the least and the greatest reward of a step.
        unit, size, per: [episode] the hashed key of its unit, its sampling weight, and its sum of the column `per`.
    """

    values: Array
    present: Bools
    lost: Bools
    unfinished: Bools
    nan: int
    rows: int
    gaps: int
    group: NotRequired[Array]
    grouped: NotRequired[Bools]
    segments: NotRequired[dict[str, list[str]]]
    paid: NotRequired[Pair]
    unit: NotRequired[Ints]
    size: NotRequired[Floats]
    per: NotRequired[Floats]


def load_function(code: Code) -> Callable[..., Any]:
    """The user's aggregator."""
    if not callable(function := code.build()):
        raise InputError(f"{code.label} is a {type(function).__name__}, and an aggregator must be a function.")
    return function  # type: ignore[no-any-return]
