"""Finds the methods, tasks, training runs and checkpoints among the columns of a table of results."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ...storage.batch import Array, Floats, Ints
from ...storage.design_names import METHOD, RUN, SETTING, STEP, TASK
from ...storage.errors import InputError
from ...storage.logs.ingest.roles import MEANS, fold
from ...storage.manifest import Manifest
from ...storage.store import Store
from ...tasks.batches.circumstances import is_circumstance, usual_columns
from ...tasks.statistics.drift import drifts
from ..words import counted
from .candidates import DECLINED, Roles, parse_step
from .table_columns import TableColumns, label_of, row_groups
from .table_settings import settings_of

_MOST_METHODS, _MOST_TASKS, _MOST_CHECKPOINTS = 64, 1000, 40
_LONG_LOG = 20  # Rows of one run, from which its last tenth has an interval.
_LENGTH = re.compile(r"((n|num|ep|episode|max)_)?(steps|frames)|(n|num|max)_\w+")  # Of one episode.
_START = re.compile(r"(env|eval|reset|episode|ep|start|test)_seed")
_TRAINING_SEED = re.compile(r"(train|training|model|policy)_seed")
_KINDS = {"--method": "method", "--task": "task", "--unit": "training run"}
_DECLINABLE = (("--method", METHOD), ("--step", STEP))
_FIRST_DATE = 3e8  # Seconds since 1970. No training takes so long.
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
        settings: The columns, such as a learning rate, whose values make variants of a method.
    """

    members: list[Member]
    final: Ints
    taken: Mapping[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    settings: list[str] = field(default_factory=list)


def is_table(manifest: Manifest) -> bool:
    return manifest.layout.notes.get("import", {}).get("results", False) and manifest.episodes > 0


def curve_of(manifest: Manifest) -> str | None:
    """Which of a trainer's curves was read."""
    return manifest.layout.notes.get("import", {}).get("columns", {}).get("curve")


class _Search:
    """Finds a column for each role. One that a capture or tag of the dataset has is not looked for.

    Attributes:
        named, taken: By option, the columns that the user named, and those that have their role.
        labels: By name, the values of the columns for method, task, run and settings.
    """

    def __init__(self, columns: TableColumns, roles: Roles) -> None:
        self.columns, tags = columns, columns.manifest.tags
        self._given, self.tagged = _by_option(roles), _by_option(roles.of(tags))
        given = {option: name for option, name in self._given.items() if name not in (None, DECLINED, *tags)}
        self.named = {option: name for option, name in given.items() if name and columns.given(name, option)}
        self.taken: dict[str, str] = {}
        self.labels: dict[str, Array] = {}
        self._find_method()
        methods = list(self.labels.values())
        self._find_task()
        self._find_run(methods)
        self.settings = self._find_settings()
        self.labels |= self.settings

    def choices(self, option: str, usual: re.Pattern[str]) -> list[str]:
        if option in self.named:
            return [self.named[option]]
        if self.tagged[option] or self._given[option] == DECLINED:
            return []
        stored = self.columns.stored
        return [name for name in self.columns.named(usual) if stored[name] not in map(stored.get, self.named.values())]

    def _take(self, option: str, name: str, values: Array) -> None:
        self.taken[option], self.labels[name] = name, values

    def _find_method(self) -> None:
        for name in self.choices("--method", METHOD):
            values = self.columns.labels(name, "--method")
            if "--method" in self.named or 1 < len(set(values)) <= _MOST_METHODS:
                self._take("--method", name, values)
                return

    def _find_task(self) -> None:
        """Of very many tasks, each is a unit that pairs the sides, and needs no dataset of its own."""
        found = {name: self.columns.labels(name, "--task") for name in self.choices("--task", TASK)}
        name = max(found, key=lambda own: len(set(found[own])), default=None)
        if name and ("--task" in self.named or len(set(found[name])) <= _MOST_TASKS):
            self._take("--task", name, found[name])

    def _find_run(self, methods: list[Array]) -> None:
        has_tasks = self.tagged["--task"] or self.choices("--task", TASK)
        if name := self.named.get("--unit"):  # Where nothing else divides the rows, a unit such as the user does not.
            if RUN.fullmatch(fold(name)) or has_tasks or self.choices("--step", STEP):
                self._take("--unit", name, self.columns.labels(name, "--unit"))
            return
        for name in sorted(self.choices("--unit", RUN), key=lambda own: own in ("seed", "trial")):
            if _START.fullmatch(name) or (name == "trial" and has_tasks):
                continue
            values = self.columns.labels(name, "--unit")
            repeats = 2 * len(values) >= 3 * len(row_groups([*methods, values], len(values)))
            if len(set(values)) > 1 and (repeats or _TRAINING_SEED.fullmatch(name)):
                self._take("--unit", name, values)
                return

    def _find_settings(self) -> dict[str, Array]:
        columns = self.columns
        method, task, run = (self.labels.get(self.taken.get(option, "")) for option in _KINDS)
        has_role = {columns.stored[name] for name in (*self.named.values(), *self.taken.values())}
        declined = [usual for option, usual in _DECLINABLE if self._given[option] == DECLINED]
        free = [name for name, column in columns.stored.items() if column not in has_role]
        free = [name for name in free if not any(usual.fullmatch(name) for usual in declined)]

        def clock() -> Array | None:
            steps = (columns.read(columns.stored[name]) for name in columns.named(STEP) if not _LENGTH.fullmatch(name))
            return next((step for step in steps if step is not None), _order_of_episodes(columns, self.taken))

        return settings_of(columns, free, method, task, run, clock)


def _by_option(roles: Roles) -> dict[str, str | None]:
    return {"--method": roles.method, "--task": roles.task, "--unit": roles.unit, "--step": roles.step}


def methods_in(manifest: Manifest, store: Store) -> list[Member]:
    """The rows of each method, and of each of its settings."""
    search = _Search(TableColumns(manifest, store), Roles())
    names = [*filter(None, [search.taken.get("--method")]), *search.settings]
    return _members({name: search.labels[name] for name in names}, manifest.episodes)


def design_of(manifest: Manifest, store: Store, roles: Roles) -> Design:
    search = _Search(TableColumns(manifest, store), roles)
    design = _design(search, roles)
    remarks = [f"{name!r} is a setting, so its values are not pooled." for name in search.settings]
    return replace(design, remarks=[*design.remarks, *remarks], settings=list(search.settings))


def _members(labels: Mapping[str, Array], count: int) -> list[Member]:
    groups = row_groups(list(labels.values()), count)
    return [Member({name: values[rows[0]] for name, values in labels.items()}, rows) for rows in groups]


def _design(search: _Search, roles: Roles) -> Design:
    columns, labels, taken = search.columns, search.labels, search.taken
    manifest = columns.manifest
    runs = _members(labels, manifest.episodes)
    remarks = [
        f"{name!r} names {counted(len(set(labels[name])), _KINDS[option])}; {option} false declines that."
        for option, name in taken.items()
    ]
    if curve := curve_of(manifest):
        remarks.insert(0, f"the return is the curve {curve!r}.")
    if roles.step == DECLINED or (search.tagged["--step"] and "--step" not in search.named):
        return Design(runs, np.arange(manifest.episodes), taken, remarks)
    name, step = _training_steps(columns, search.choices("--step", STEP), runs, is_given="--step" in search.named)
    taken |= {"--step": name} if name else {}
    has_runs = "--unit" in taken or bool(search.tagged["--unit"])
    if step is not None and _are_checkpoints(manifest, step, runs, has_runs=has_runs):
        final = np.sort(np.concatenate([run.rows[step[run.rows] == step[run.rows].max()] for run in runs]))
        remarks.append(f"{name!r} names checkpoints, and each run counts with its last; --step false declines that.")
        return Design(list(_checkpoints(runs, name, step)), final, taken, remarks)
    members = _settled(columns, runs, _order_of_episodes(columns, taken) if step is None else step)
    if any(len(own.rows) < len(run.rows) for own, run in zip(members, runs, strict=True)):
        remarks.append(
            "returns drift, as in a training log, so each run counts with its last tenth; --step false counts all."
        )
    return Design(members, np.sort(np.concatenate([own.rows for own in members])), taken, remarks)


def _training_steps(
    columns: TableColumns, names: list[str], runs: list[Member], *, is_given: bool
) -> tuple[str, Floats | None]:
    """An episode's own length has a like name. But it neither grows from row to row, nor takes each value as often."""
    for name in sorted(names, key=lambda own: bool(_LENGTH.fullmatch(own))):
        is_like_length = not is_given and _LENGTH.fullmatch(name)
        if (step := columns.numbers(columns.stored[name])) is None:
            if is_like_length:
                continue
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
        if is_like_length and not (grows and counts.min() == counts.max() > 1):
            continue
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
            yield Member({**run.tags, name: label_of(at)}, run.rows[own == at])


def _order_of_episodes(columns: TableColumns, taken: Mapping[str, str]) -> Floats | None:
    """Only a trainer's clock or a count shows an order of training. The rows' own may be that of their returns.

    A log with dates drifts with the season, and an evaluation that goes through its cases in turn drifts with those.
    """
    layout, others = columns.manifest.layout, columns.stored.keys() - taken.values()
    cases = (name for name in others if _names_cases(columns, name))
    if any(columns.few_labels(name, columns.manifest.episodes) is not None for name in cases):
        return None
    for clock in (columns.stored[name] for name in _CLOCKS if name in columns.stored):
        if (order := columns.numbers(clock)) is not None and _mostly_grows(order) and not _are_dates(columns, clock):
            return order
    is_dated = layout.time is not None and _are_dates(columns, layout.time)
    if is_dated or "subset" in columns.manifest.recipe:
        return None
    order = columns.numbers(layout.time) if layout.time else None
    return columns.numbers("episode.id") if order is None else order


def _names_cases(columns: TableColumns, name: str) -> bool:
    column = columns.stored[name]
    if any(role.fullmatch(name) for role in (TASK, _START, RUN, SETTING)):
        return columns.manifest.layout.columns[column].is_text or not SETTING.fullmatch(name)
    is_label = columns.manifest.layout.columns[column].is_text and column != columns.manifest.layout.time
    is_case = is_label or name == "level" or is_circumstance(column)
    return is_case and column in usual_columns(columns.manifest.layout, ())


def _are_dates(columns: TableColumns, column: str) -> bool:
    """A trainer's `wall_time` has dates too, but its name says whose they are."""
    values = columns.numbers(column)
    return "wall" not in column and (values is None or bool(np.median(values) > _FIRST_DATE))


def _mostly_grows(values: Floats) -> bool:
    """A column named `time` may also say how long each episode took."""
    return len(values) > 1 and bool((np.diff(values) >= 0).mean() >= 0.9 and np.ptp(values) > 0)


def _settled(columns: TableColumns, runs: list[Member], order: Floats | None) -> list[Member]:
    if order is None or "reward" not in columns.manifest.layout.columns:
        return runs
    returns = columns.returns()
    ordered = [run.rows[np.argsort(order[run.rows], kind="stable")] for run in runs]
    if not any(drifts(returns[rows], tests=len(runs)) for rows in ordered):
        return runs
    # A run whose drift is too slow to show was being trained too.
    last_tenths = (np.sort(rows[-max(math.ceil(len(rows) / 10), 2) :]) for rows in ordered)
    return [Member(run.tags, rows) for run, rows in zip(runs, last_tenths, strict=True)]
