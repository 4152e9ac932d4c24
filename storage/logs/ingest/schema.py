"""What a log's rows hold, and whether those of its files fit together."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, pairwise
from typing import Any, TypeAlias

from ...batch import root_of
from ...doubts import Doubt
from ...errors import InputError
from ...layout import TEXT, Column
from ...spaces import Space, discrete

# Sums that add up over chunks and files, by topic and then by name.
Tally: TypeAlias = Mapping[str, Mapping[str, float]]

_NEEDED_EVERYWHERE = ("episode", "step", "obs", "action", "reward", "length")
_PASSING = {"bad", "bad_reward", "final", "unflagged", "decided"}  # These mark some rows, and are never stored.
_REQUIRED = ("obs", "final_obs", "action", "action_probs")


@dataclass(frozen=True)
class LogSchema:
    """The schema of one agent's rows in a chunk, a file or a whole log.

    Attributes:
        origin: The first file that has it.
        roles: For each role, the file's columns as text.
        columns: The type of each column that has any value.
        stacked: For `obs`, `action` or `action_probs` given as several columns, those in order.
            If all are numbers, they make one vector.
        spaces, labels: What the files declare.
        rules: The ways in which episodes end.
        skipped: Why each column that cannot be stored is left out.
        first_step, newest: The least step number and the latest time.
        wait: For how many seconds a decision waits for a late reward. It is set once the whole log is read.
        times: The columns whose every value is a time, and how many of their units make a second.
        doubts: About the files.
        tally: The counts of "actions", and the "sums" and "counts" of features, where the job needs them.
            Also the "currencies" of the rewards, the columns of "long text", and of the "rows",
            "all" and those that are "results" of whole episodes.
    """

    origin: str
    roles: Mapping[str, str]
    columns: Mapping[str, Column]
    stacked: Mapping[str, list[str]] = field(default_factory=dict)
    spaces: Mapping[str, Space] = field(default_factory=dict)
    labels: Mapping[str, list[str]] = field(default_factory=dict)
    rules: tuple[str, ...] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)
    first_step: int = 1
    newest: float | None = None
    times: Mapping[str, float] = field(default_factory=dict)
    doubts: tuple[Doubt, ...] = ()
    tally: Tally = field(default_factory=dict)
    wait: float | None = None

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "columns": {name: [c.dtype, c.shape] for name, c in self.columns.items()}}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "LogSchema":
        columns = {name: Column(dtype, tuple(shape)) for name, (dtype, shape) in data["columns"].items()}
        doubts = tuple(map(Doubt.from_json, data["doubts"]))
        return LogSchema(**{**data, "columns": columns, "rules": tuple(data["rules"]), "doubts": doubts})

    def general(self) -> tuple[object, ...]:
        """What most files of a log have in common."""
        return (
            self.roles,
            self.columns,
            self.stacked,
            self.spaces,
            self.labels,
            self.rules,
            self.skipped,
            self.times,
            self.doubts,
        )

    @property
    def long_text(self) -> Collection[str]:
        """The columns that are stored as text in every shard, and never as labels."""
        return self.tally.get("long text", {}).keys()

    @property
    def holds_results(self) -> bool:
        """Whether each row is the result of a whole episode."""
        rows = self.tally.get("rows", {})
        return "results" in rows and rows["results"] == rows["all"]

    def parts(self, root: str) -> list[str]:
        """The columns that make up `obs`, `action` or the like."""
        return self.stacked.get(root) or [name for name in self.columns if root_of(name) == root]

    def completed(self) -> "LogSchema":
        """A whole log's schema, in which a feature that is empty in every row keeps its place in the vector."""
        empty = {name: Column("float64") for names in self.stacked.values() for name in names}
        return replace(self, columns={**empty, **self.columns})

    def extends(self, earlier: "LogSchema") -> bool:
        """Whether episodes stored under the `earlier` schema would be stored alike under this one."""

        def essence(schema: LogSchema) -> object:
            kept = [
                (name, schema.columns[name])
                for root in ("obs", "action", "action_probs")
                for name in schema.parts(root)
            ]
            ordered_by = schema.columns.get("step"), "id" in schema.columns and schema.columns["id"].is_text
            whole_log = set(schema.tally.get("actions", ())), schema.tally.get("counts"), schema.tally.get("sums")
            times = {name: unit for name, unit in schema.times.items() if name in earlier.columns}
            declared = schema.stacked, schema.spaces, "weight" in schema.roles, set(schema.long_text)
            return kept, ordered_by, declared, schema.first_step, set(schema.skipped), whole_log, times

        return (
            essence(self) == essence(earlier)
            and earlier.columns.keys() - _PASSING <= self.columns.keys()
            and all(
                self.columns[name].is_text == column.is_text
                for name, column in earlier.columns.items()
                if name not in _PASSING
            )
        )


def merge_schemas(schemas: Iterable[LogSchema]) -> LogSchema:
    """The schema that holds the rows of all these. Names that differ only in case are one column."""
    given = list(schemas)
    merged = given[0]
    for before, schema in pairwise(given):
        if schema is not before and schema.general() != before.general():
            merged = _merge(merged, schema)
    newest = max((schema.newest for schema in given if schema.newest is not None), default=None)
    tally: dict[str, Counter[str]] = {}
    for topic, sums in (pair for schema in given if schema.tally for pair in schema.tally.items()):
        tally.setdefault(topic, Counter()).update(sums)
    totals = {topic: dict(sums) for topic, sums in tally.items()}
    if len(totals.get("currencies", ())) > 1:
        check_one_currency({sign: each.origin for each in given for sign in each.tally.get("currencies", ())})
    return replace(merged, first_step=min(schema.first_step for schema in given), newest=newest, tally=totals)


def check_one_currency(files: Mapping[str, str]) -> None:
    """`files` names a file for each sign that amounts were written with."""
    if len(files) > 1:
        found = " and ".join(f"{sign} in {file}" for sign, file in files.items())
        raise InputError(f"the rewards mix currencies: {found}. Convert to one currency.")


def spellings(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Each name as `known` spells it."""
    own, exact = list(names), set(known)
    folded = {name.casefold(): name for name in exact.difference(own)}
    return {name: name if name in exact else folded.get(name.casefold(), name) for name in own}


def _check_roles(first: LogSchema, second: LogSchema) -> None:
    for one, several in ((first, second), (second, first)):
        if "number" in one.roles and "episode" in several.roles:
            raise InputError(
                f"{one.origin} has one row an episode, and {several.origin} has several. If rows with the same "
                f"{one.roles['number']!r} are one episode, name it as `columns.episode`. If not, set that to false."
            )
    if first.roles.get("curve") != second.roles.get("curve") and "curve" in first.roles.keys() & second.roles.keys():
        raise InputError(
            f"{first.origin} has the curve {first.roles['curve']!r}, and {second.origin} {second.roles['curve']!r}. "
            "Name the one to read with `columns.reward`."
        )
    for role in _NEEDED_EVERYWHERE:
        if (role in first.roles) != (role in second.roles) and (role != "step" or "episode" in first.roles):
            has, lacks = (first, second) if role in first.roles else (second, first)
            raise InputError(
                f"{lacks.origin} has no column for the {role}, and {has.origin} has {has.roles[role]!r}. "
                "The files of one dataset need the same columns."
            )


def _merge(first: LogSchema, second: LogSchema) -> LogSchema:
    _check_roles(first, second)
    has_probs = "action_probs" in first.columns or "action_probs" in second.columns
    if has_probs and first.labels.get("action") != second.labels.get("action"):
        raise InputError(f"{first.origin} and {second.origin} list the probabilities of different actions.")
    spelled = spellings(second.columns, [*first.columns, *chain(*first.stacked.values())])
    for role, root in (("obs", "obs"), ("action", "action"), ("probs", "action_probs")):
        own, other = ([name.casefold() for name in schema.parts(root)] for schema in (first, second))
        is_mapping = root not in (*first.stacked, *second.stacked, *own, *other)  # Whose keys may come and go.
        if own and other and own != other and not is_mapping:
            raise InputError(
                f"{second.origin} has the {role} columns {second.roles[role]}, but {first.origin} has "
                f"{first.roles[role]}. List those to use, in order, under `columns.{role}`."
            )
    times = _shared_times(first, second, spelled)
    columns, skipped = dict(first.columns), {**second.skipped, **first.skipped}
    for name, column in ((spelled[name], column) for name, column in second.columns.items()):
        earlier = columns.setdefault(name, column)
        if name in times and earlier.is_text != column.is_text:  # One file types its times, and the other cannot.
            columns[name] = Column("float64")
            continue
        if wider := _widen(name, earlier, column):
            columns[name] = wider
            continue
        clash = f"it is {column} in {second.origin}, but {earlier} earlier in {first.origin}"
        if root_of(name) in _REQUIRED:
            hint = (
                " To read a column as text everywhere, list it under `text`." if column.shape == earlier.shape else ""
            )
            raise InputError(f"{name} must be alike in every row: {clash}.{hint}")
        skipped.setdefault(name, clash)
    return replace(
        first,
        roles={**second.roles, **first.roles},
        columns={name: column for name, column in columns.items() if name not in skipped},
        spaces=_shared_spaces(first.spaces, second.spaces),
        times=times,
        doubts=tuple({doubt.code: doubt for doubt in (*second.doubts, *first.doubts)}.values()),
        labels={n: list(dict.fromkeys([*first.labels.get(n, ()), *second.labels.get(n, ())])) for n in first.labels},
        stacked={**second.stacked, **first.stacked},
        rules=tuple(dict.fromkeys(first.rules + second.rules)),
        skipped=skipped,
    )


def _shared_spaces(first: Mapping[str, Space], second: Mapping[str, Space]) -> dict[str, Space]:
    """The spaces that both declare. Of two ranges of actions, it is the range that holds both."""
    shared = {name: space for name, space in first.items() if second.get(name) == space}
    actions = [spaces.get("action", {}) for spaces in (first, second)]
    if "action" not in shared and all(space.get("type") == "Discrete" for space in actions):
        start = min(space["start"] for space in actions)
        shared["action"] = discrete(max(space["start"] + space["n"] for space in actions) - start, start)
    return shared


def _shared_times(first: LogSchema, second: LogSchema, spelled: Mapping[str, str]) -> dict[str, float]:
    """The columns that are times, in one unit, wherever they have a value."""
    one = {name: first.times.get(name) for name in first.columns}
    other = {spelled[name]: second.times.get(name) for name in second.columns}
    return {name: unit for name, unit in (one | other).items() if unit and one.get(name, unit) == unit}


def _widen(name: str, first: Column, second: Column) -> Column | None:
    if name == "id" and first != second:
        return Column(TEXT)
    if first.is_text == second.is_text or first.shape or second.shape or name.startswith(("obs", "final_obs")):
        return first.widen(second)
    return Column(TEXT)
