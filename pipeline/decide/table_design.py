"""Finds the methods, tasks, training runs and checkpoints among the columns of a table of results."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from ...storage.batch import Array, Floats, Ints, root_of
from ...storage.design_names import METHOD, RUN, STEP, TASK
from ...storage.errors import InputError
from ...storage.logs.ingest.roles import MEANS, fold
from ...storage.manifest import Manifest
from ...storage.store import Store
from ...tasks.batches.columns import decoded, episode_values, find_column, resolve_column
from ...tasks.statistics.drift import drifts
from ..words import counted
from .candidates import DECLINED, Roles, parse_step

_MOST_METHODS, _MOST_TASKS, _MOST_CHECKPOINTS = 64, 1000, 40
_LONG_LOG = 20  # Rows of one run, from which its last tenth has an interval.
_LENGTH = re.compile(r"((n|num|ep|episode|max)_)?(steps|frames)|(n|num|max)_\w+")  # Of one episode.
_START = re.compile(r"(env|eval|reset|episode|ep|start|test)_seed")
_TRAINING_SEED = re.compile(r"(train|training|model|policy)_seed")
_CLOCKS = ("t", "time", "wall_time", "walltime")


@dataclass(frozen=True)
class Member:
    """The rows that a sweep would have as one dataset."""

    tags: Mapping[str, str]
    rows: Ints


@dataclass(frozen=True)
class Design:
    """How a table divides.

    Attributes:
        members: Without the early rows of runs that drift.
        final: The rows that count for each run: those of its last checkpoint, or its last tenth.
        taken: By option, the column that has its role.
        remarks: What the user is told of all that.
    """

    members: list[Member]
    final: Ints
    taken: Mapping[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def is_table(manifest: Manifest) -> bool:
    return manifest.layout.notes.get("import", {}).get("results", False) and manifest.episodes > 0


class _Columns:
    """A table's columns of one value a row, by their own names."""

    def __init__(self, manifest: Manifest, store: Store) -> None:
        self.manifest, self._parts = manifest, manifest.parts(store)
        self.stored = {
            fold(name.partition(".")[2]): name
            for name, column in manifest.layout.columns.items()
            if root_of(name) in ("info", "episode") and not column.shape and name != "episode.id"
        }

    def given(self, name: str, option: str) -> str | None:
        """None if it is absent, since another dataset may have it."""
        try:
            resolve_column(self.manifest.layout, name, option)
        except InputError:
            return None
        self.stored[name] = find_column(self.manifest.layout, name, option)
        return name

    def named(self, usual: re.Pattern[str]) -> list[str]:
        return [name for name in self.stored if usual.fullmatch(name)]

    def read(self, column: str) -> Array | None:
        """None if it is empty in some rows."""
        found = []
        for part in self._parts:
            values, present = episode_values(batch := part.read([column]), column)
            if not present.all():
                return None
            found.append(decoded(batch, column, values))
        return np.concatenate(found)

    def numbers(self, column: str) -> Floats | None:
        known = self.manifest.layout.columns.get(column)
        values = None if known is None or known.is_text else self.read(column)
        return None if values is None else values.astype(np.float64)

    def returns(self) -> Floats:
        batches = (part.read(["reward"]) for part in self._parts)
        return np.concatenate([np.add.reduceat(batch["reward"], batch.first_row) for batch in batches])

    def labels(self, name: str, option: str) -> Array:
        if (values := self.read(self.stored[name])) is None:
            raise InputError(
                f"{self.manifest.name}: {name!r} is empty in some rows. Fill it in, or decline it with {option} false."
            )
        distinct, codes = np.unique(values, return_inverse=True)
        return np.array([_label(value) for value in distinct.tolist()], dtype=object)[codes]


def design_of(manifest: Manifest, store: Store, roles: Roles) -> Design:
    """A role that one of the dataset's captures or tags has is not looked for among its columns."""
    columns, tagged = _Columns(manifest, store), roles.of(manifest.tags)
    given = {"--method": roles.method, "--task": roles.task, "--unit": roles.unit, "--step": roles.step}
    named = {option: name for option, name in given.items() if name and name != DECLINED and name not in manifest.tags}
    named = {option: name for option, name in named.items() if columns.given(name, option)}
    labels: dict[str, Array] = {}
    taken: dict[str, str] = {}

    def choices(option: str, tag: str | None, usual: re.Pattern[str]) -> list[str]:
        if option in named:
            return [named[option]]
        others = {columns.stored[name] for name in named.values()}
        free = [name for name in columns.named(usual) if columns.stored[name] not in others]
        return [] if tag or given[option] == DECLINED else free

    def take(option: str, name: str, values: Array) -> None:
        taken[option], labels[name] = name, values

    for name in choices("--method", tagged.method, METHOD):
        values = columns.labels(name, "--method")
        if "--method" in named or 1 < len(set(values)) <= _MOST_METHODS:
            take("--method", name, values)
            break
    methods = list(labels.values())
    by_variety = ((name, columns.labels(name, "--task")) for name in choices("--task", tagged.task, TASK))
    name, values = max(by_variety, key=lambda pair: len(set(pair[1])), default=("", np.zeros(0)))
    # Beyond that many, each task is a unit that pairs the sides, and needs no dataset of its own.
    if name and ("--task" in named or len(set(values)) <= _MOST_TASKS):
        take("--task", name, values)
    has_tasks = bool(name or tagged.task)
    steps = choices("--step", tagged.step, STEP)
    for name in sorted(choices("--unit", tagged.unit, RUN), key=lambda own: own in ("seed", "trial")):
        if "--unit" in named:  # Where nothing else divides the rows, a unit such as the user needs no division.
            if RUN.fullmatch(fold(name)) or has_tasks or steps:
                take("--unit", name, columns.labels(name, "--unit"))
        elif not (_START.fullmatch(name) or (name == "trial" and has_tasks)):
            values = columns.labels(name, "--unit")
            repeats = 2 * len(values) >= 3 * len(_groups([*methods, values], len(values)))
            if len(set(values)) > 1 and (repeats or _TRAINING_SEED.fullmatch(name)):
                take("--unit", name, values)
                break

    runs = [
        Member({name: values[rows[0]] for name, values in labels.items()}, rows)
        for rows in _groups(list(labels.values()), manifest.episodes)
    ]
    kinds = {"--method": "method", "--task": "task", "--unit": "training run"}
    remarks = [
        f"{name!r} names {counted(len(set(labels[name])), kinds[option])}; {option} false declines that."
        for option, name in taken.items()
    ]
    if roles.step == DECLINED or (tagged.step and "--step" not in named):
        return Design(runs, np.arange(manifest.episodes), taken, remarks)
    name, step = _training_steps(columns, steps, runs, is_given="--step" in named)
    taken |= {"--step": name} if name else {}
    if step is not None and _are_checkpoints(manifest, step, runs, has_runs="--unit" in taken or bool(tagged.unit)):
        final = np.sort(np.concatenate([run.rows[step[run.rows] == step[run.rows].max()] for run in runs]))
        remarks.append(
            f"{name!r} names {counted(len(np.unique(step)), 'checkpoint')}, and each run counts with its last; "
            "--step false declines that."
        )
        return Design(list(_checkpoints(runs, name, step)), final, taken, remarks)
    members = _settled(columns, runs, step if step is not None else _order_of_episodes(columns))
    if cut := sum(len(own.rows) < len(run.rows) for own, run in zip(members, runs, strict=True)):
        where = "" if len(runs) == 1 else f" in {cut:,} of {len(runs):,} runs"
        remarks.append(
            f"the return drifts{where}, as in a training log, so only the last tenth of such a run counts: "
            f"{sum(len(own.rows) for own in members):,} of {manifest.episodes:,} episodes; --step false counts all."
        )
    return Design(members, np.sort(np.concatenate([own.rows for own in members])), taken, remarks)


def _label(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _groups(columns: list[Array], count: int) -> list[Ints]:
    """The rows of each combination of values, in the order of their first rows."""
    found: dict[tuple[object, ...], list[int]] = {}
    for row, key in enumerate(zip(*columns, strict=True)):
        found.setdefault(key, []).append(row)
    return [np.array(rows) for rows in found.values()] or [np.arange(count)]


def _training_steps(
    columns: _Columns, names: list[str], runs: list[Member], *, is_given: bool
) -> tuple[str, Floats | None]:
    """An episode's own length has a like name. But it neither grows from row to row, nor takes each value as often."""
    for name in (name for name in names if is_given or not _LENGTH.fullmatch(name)):
        if (step := columns.numbers(columns.stored[name])) is None:
            labels = columns.labels(name, "--step")
            if None not in (numbers := [parse_step(label) for label in labels]):
                step = np.array(numbers, dtype=np.float64)
            elif is_given:
                raise InputError(f"--step: the values of {name!r} are not numbers, so they cannot order checkpoints.")
            else:
                continue
        counts = np.unique(step, return_counts=True)[1]
        grows = all((np.diff(step[run.rows]) >= 0).all() for run in runs)
        is_balanced = 2 * counts.min() >= counts.max() and (counts.min() > 1 or _is_regular(step))
        is_plain = not name.endswith("s") and "_" not in name  # As `step` or `checkpoint`.
        if is_given or (len(counts) > 1 and (grows or is_balanced or is_plain)):
            return name, step
    return "", None


def _is_regular(step: Floats) -> bool:
    gaps = np.diff(np.unique(step))
    return len(gaps) > 0 and bool(np.isclose(gaps, np.median(gaps)).mean() >= 0.75)


def _are_checkpoints(manifest: Manifest, step: Floats, runs: list[Member], *, has_runs: bool) -> bool:
    """As opposed to the moments at which training episodes ended."""
    roles = manifest.layout.notes["import"]["columns"]
    points = sum(len(np.unique(step[run.rows])) for run in runs)
    if len(step) >= 2 * points or fold(roles.get("reward", "")) in MEANS:
        return True
    is_shared = _is_regular(step) or points >= 2 * len(np.unique(step))
    return is_shared and "number" not in roles and (has_runs or points < _LONG_LOG * len(runs))


def _checkpoints(runs: list[Member], name: str, step: Floats) -> Iterator[Member]:
    """Of very many, each run's last and enough others to draw a curve."""
    every = np.unique(step)
    drawn = set(every[np.linspace(0, len(every) - 1, min(len(every), _MOST_CHECKPOINTS)).round().astype(int)].tolist())
    for run in runs:
        own = step[run.rows]
        for at in sorted(drawn.intersection(own.tolist()) | {float(own.max())}):
            yield Member({**run.tags, name: _label(at)}, run.rows[own == at])


def _order_of_episodes(columns: _Columns) -> Floats | None:
    """Only a clock or a count shows an order. The rows' own may be that of their returns."""
    clocks = [columns.stored[name] for name in _CLOCKS if name in columns.stored]
    for clock in (*clocks, *filter(None, [columns.manifest.layout.time]), "episode.id"):
        if (order := columns.numbers(clock)) is not None and (clock not in clocks or _mostly_grows(order)):
            return order
    return None


def _mostly_grows(values: Floats) -> bool:
    """A column named `time` may also say how long each episode took."""
    return len(values) > 1 and bool((np.diff(values) >= 0).mean() >= 0.9)


def _settled(columns: _Columns, runs: list[Member], order: Floats | None) -> list[Member]:
    if order is None or "reward" not in columns.manifest.layout.columns:
        return runs
    returns, settled = columns.returns(), []
    for run in runs:
        rows = run.rows[np.argsort(order[run.rows], kind="stable")]
        last = np.sort(rows[-max(-(-len(rows) // 10), 2) :])
        settled.append(Member(run.tags, last) if drifts(returns[rows]) else run)
    return settled
