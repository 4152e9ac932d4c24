"""Which metrics a dataset gets: the standard ones, its reporters' and callbacks', presets, and the job's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ...storage.batch import dimension
from ...storage.design_names import TASK
from ...storage.doubts import Doubt, Spoils
from ...storage.errors import InputError
from ...storage.manifest import Manifest
from ..batches.columns import (
    leaves_below,
    named_columns,
    resolve_column,
    sampling_weight_column,
    short_name,
    stored_column,
)
from ..batches.segments import By
from ..batches.units import Unit
from ..statistics.passes import Pass
from .metric import ENDINGS, RETURN, STANDARD, SUCCESS, SUCCESS_ONCE, WHERE_POSSIBLE, Metric
from .presets import PRESETS
from .single_episode import FOR_TEXT

CUSTOM = "CUSTOM/"
_OUTCOMES = (RETURN.name, SUCCESS)


@dataclass(frozen=True)
class Reported:
    """A reporter whose summary is not wholly that of a `Metric`.

    Attributes:
        key: Its `SCOPE/name` in the store. `name` differs only if another metric has that.
        columns: Those of its episode values; none if it never reported, or if its aggregator failed.
        built_in, functions: Its multi-episode built-ins, and the places of those that only the environment has.
    """

    key: str
    name: str
    columns: tuple[str, ...] = ()
    built_in: tuple[str, ...] = ()
    functions: tuple[int, ...] = ()


@dataclass
class Selection:
    """Built from a dataset's layout alone."""

    manifest: Manifest
    metrics: dict[str, Metric] = field(default_factory=dict)
    reported: list[Reported] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    of_job: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._layout = self.manifest.layout
        self._columns = {name: column for name, column in self._layout.columns.items() if not name.startswith("has.")}

    @staticmethod
    def of(
        manifest: Manifest,
        declared: Mapping[str, Metric],
        presets: Sequence[str],
        unit: Unit | Literal[False] | None = None,
    ) -> "Selection":
        """`declared` is by job key. A job's metric replaces a preset's or a reporter's of the same name.

        A unit belongs to the data. So one that any metric names, or else `unit`, holds for all that name none.
        """
        chosen = Selection(manifest)
        chosen.metrics = {metric.name: metric for metric in STANDARD if set(metric.of) <= chosen._columns.keys()}
        told = chosen._layout.notes.get("import", {})
        if told.get("results") and not told["columns"].keys() & {"terminated", "truncated", "done"}:
            chosen.metrics = {name: metric for name, metric in chosen.metrics.items() if metric not in ENDINGS}
        own = {m.name: m for where, metric in declared.items() for m in chosen._fitted(metric, where)}
        for preset in presets:
            chosen._add_preset(preset, own)
        for key, declaration in sorted(chosen._layout.notes.get("reporters", {}).items()):
            if key not in own:
                chosen._add_reporter(key, declaration)
        for column in sorted(chosen._layout.notes.get("custom metrics", {}).keys() & chosen._columns.keys()):
            name = CUSTOM + column.removeprefix("episode.")
            chosen.metrics[name] = Metric(name, (column,), "last", ("mean", "min", "max"))
        chosen.metrics |= own
        chosen.of_job = list(own)
        for metric in WHERE_POSSIBLE:
            stored = chosen._columns.get(metric.of[0])
            is_redundant = (
                metric.name == SUCCESS_ONCE and manifest.steps == manifest.episodes and "env" not in manifest.recipe
            )
            if stored is not None and not (stored.is_text or stored.shape or is_redundant):
                chosen.metrics.setdefault(metric.name, metric)
        unit = unit.bound(chosen._layout, "unit") if unit and unit.reason == "declared" else unit
        given = [each for each in (*(metric.unit for metric in own.values()), unit) if each is not None]
        chosen._apply_design(next(filter(None, given), False if given else None))
        return chosen

    @property
    def measured(self) -> tuple[list[str], list[str | None]]:
        """For a `UnitSearch`: the columns that say how well episodes went, and those that split them."""
        metrics = self.metrics.values()
        outcomes = [metric.of[0] for metric in metrics if metric.name in self.of_job or metric.name in _OUTCOMES]
        return outcomes, [column for m in metrics for column in (m.by, *(split.column for split in m.splits))]

    def _apply_design(self, unit: Unit | Literal[False] | None) -> None:
        weight = sampling_weight_column(self._layout)
        for name, metric in self.metrics.items():
            own = unit if metric.unit is None else metric.unit
            self.metrics[name] = replace(metric.bounded(self._layout), unit=own, sampling_weight=weight)
            is_reported = any(reported.name == name and reported.functions for reported in self.reported)
            if weight and (is_reported or any(not isinstance(how, str) for how in metric.multi_episode)):
                self._note(
                    "unweighted function", f"your multi-episode function for {name} is not given the sampling weights."
                )

    def _split(self, metric: Metric, where: str) -> Metric:
        """With its `by` bound to the columns. One plain column keeps its values' types, and so their order."""
        splits = tuple(self._bound(split, where) for split in metric.splits)
        if len(splits) == 1 and splits[0].column in self._columns and not (splits[0].bins or splits[0].per_second):
            return replace(metric, by=splits[0].column, splits=())
        return replace(metric, splits=splits)

    def _bound(self, split: By, where: str) -> By:
        """A metric can also be split by what a reporter last said."""
        column = split.column and resolve_column(self._layout, split.column, where, features=True)
        if column not in self._columns or dimension(column) != "report":
            return split.bound(self._layout, where)
        if self._columns[column].shape:
            raise InputError(f"{where}: {column} holds several values at a time, and a group is named by one.")
        return replace(split, column=column)

    def _fitted(self, metric: Metric, where: str) -> Iterator[Metric]:
        """A job's metric, checked against the columns. A built-in over a subtree gives one for each leaf."""
        key = f"{where}.of, for {self.manifest.name}"
        of = tuple(resolve_column(self._layout, column, key, features=True) for column in metric.of)
        unit = metric.unit and metric.unit.bound(self._layout, f"{where}.unit")
        if passes := next((how for how in metric.multi_episode if Pass.named(how)), None):
            unit = self._tasks_for(unit, f"{where}: {passes}")
        per = metric.per and self._denominator(metric.per, f"{where}.per")
        metric = self._split(replace(metric, of=of, per=per, unit=unit), f"{where}.by")
        if (
            of == RETURN.of
            and metric.single_episode != "sum"
            and self._layout.notes.get("import", {}).get("totals_only")
        ):
            raise InputError(f"{where}: the log has only each episode's total reward, so only its `sum` is known.")
        if not isinstance(metric.single_episode, str) or metric.combine or of[0] != stored_column(of[0]):
            yield metric
            return
        fitting = [
            leaf
            for leaf in self._leaves(of[0])
            if metric.single_episode in FOR_TEXT or not self._columns[leaf].is_text
            if metric.single_episode == "count" or not (self._columns[leaf].is_text and self._columns[leaf].shape)
        ]
        if not fitting:
            raise InputError(
                f"{where}.of: {of[0]} holds text, which has no {metric.single_episode}. For a single label, "
                f"set single_episode to {' or '.join(FOR_TEXT)}, or to your own function."
            )
        for leaf in fitting:
            yield replace(metric, name=metric.name + leaf.removeprefix(of[0]), of=(leaf,))

    def _tasks_for(self, given: Unit | Literal[False] | None, what: str) -> Unit:
        """The unit whose episodes are tries of one task."""
        if given is False or sampling_weight_column(self._layout):
            raise InputError(f"{what} counts each task once, so it cannot go with `unit: false` or sampling weights.")
        columns = named_columns(self._layout).values()
        named = (Unit(column, "task") for column in columns if TASK.fullmatch(short_name(self._layout, column)))
        if (unit := given or Unit.of_tasks(self._layout) or next(named, None)) is None:
            raise InputError(
                f"{what} needs tasks, and {self.manifest.name} has none. Give it `tasks` and `tries`, or name the "
                "column that says which task an episode is of with `unit`."
            )
        return unit

    def _denominator(self, name: str, where: str) -> str:
        column = resolve_column(self._layout, name, where, features=True)
        stored = self._columns.get(column)
        if column == stored_column(column) and (stored is None or stored.is_text or stored.shape):
            raise InputError(f"{where}: {column} must be one column of numbers.")
        return column

    def _leaves(self, root: str) -> list[str]:
        return leaves_below(self._columns, root)

    def _note(self, code: str, text: str) -> None:
        self.doubts.append(Doubt(code, text, Spoils.NOTHING))

    def _add_preset(self, preset: str, own: Mapping[str, Metric]) -> None:
        missing: dict[str, None] = {}
        for metric in (metric for metric in PRESETS[preset].metrics if metric.name not in own):
            columns = {name: self._columns.get(name) for name in metric.of}
            unfit = [n for n, c in columns.items() if c is None or c.is_text or (metric.combine and c.shape)]
            missing |= dict.fromkeys(unfit)
            if not unfit:
                self.metrics[metric.name] = metric
        if missing:
            keys = ", ".join(name.removeprefix("info.") for name in missing)
            self._note(
                "preset keys",
                f"the preset {preset} leaves out the metrics of keys that info has no number for: {keys}.",
            )

    def _add_reporter(self, key: str, declaration: Mapping[str, Any]) -> None:
        name, single, root = key, declaration["single_episode"], f"episode.{key}"
        if key in self.metrics:
            name = f"{key}.reported"
            self._note(
                "reporter renamed", f"{key} is taken by one of Rollbook's metrics, so that reporter's is {name}."
            )
        others = [other for other in self._layout.notes["reporters"] if other.startswith(f"{key}.")]
        theirs = {leaf for other in others for leaf in self._leaves(f"episode.{other}")}
        columns = tuple(leaf for leaf in self._leaves(root) if leaf not in theirs)
        is_number = columns == (root,) and not (self._columns[root].shape or self._columns[root].is_text)
        multi = [how and (how.removeprefix("like:") if is_number else how) for how in declaration["multi_episode"]]
        built_in = tuple(dict.fromkeys(how for how in multi if how and ":" not in how))
        functions = tuple(place for place, how in enumerate(multi) if how not in built_in)
        failure = self._layout.notes.get("failed reporters", {}).get(key)
        if failure and failure["episode"] < self.manifest.episodes:
            self._note(
                "reporter failed",
                f"{name} has no summary, because its single-episode aggregator failed in episode {failure['episode']}. "
                f"The episodes are stored, and a metric `of: report.{key}` can aggregate its reports.\n"
                + failure["error"],
            )
            self.reported.append(Reported(key, name, (), built_in))
            return
        if functions or not columns:
            self.reported.append(
                Reported(key, name, columns, built_in if columns else (), functions if columns else ())
            )
        # Where the user's function gives a mean too, it gets the interval of this one.
        summary = tuple(dict.fromkeys((*built_in, "mean"))) if functions else built_in
        for leaf in (leaf for leaf in columns if not (self._columns[leaf].is_text and self._columns[leaf].shape)):
            of, how = (f"report.{key}", single) if single and f"report.{key}" in self._columns else (leaf, "last")
            metric = Metric(name + leaf.removeprefix(root), (of,), how, summary)
            self.metrics[metric.name] = metric


def with_standard(metric: Metric, where: str) -> Metric:
    """A job's metric that has a standard one's name may add aggregators and groups, but not change its meaning."""
    if (standard := next((known for known in STANDARD if known.name == metric.name), None)) is None:
        return metric
    per_episode = dimension(standard.of[0]) == "episode" and metric.single_episode in ("mean", "first", "last")
    is_alike = metric.of == standard.of[:1] and (per_episode or metric.single_episode == standard.single_episode)
    if metric.per or not is_alike:
        raise InputError(
            f"{where}: {metric.name} is a standard metric, the {standard.single_episode} of {standard.of[0]}, "
            "and this one is something else. Give it another name or scope."
        )
    aggregators = tuple(dict.fromkeys(standard.multi_episode + metric.multi_episode))
    given = {key: getattr(metric, key) for key in ("unit", "range", "better")}
    return replace(standard, multi_episode=aggregators, splits=metric.splits, **given)
