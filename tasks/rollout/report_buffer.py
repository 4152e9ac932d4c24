"""Lays finished episodes' reports out as columns, with each episode's value and notes on the aggregators."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ...storage.batch import Array, Batch, Ints, ragged_rows
from ...storage.notes import Notes
from ..environments.reporters import MetricCore, MetricRegistry, Reports, aggregators_of
from ..reducers import multi_episode, single_episode
from ..usercode.code import user_traceback
from .buffer import Columns


@dataclass(frozen=True)
class Reported:
    """What one reporter said in an episode. It holds none of the user's functions, so it can leave a process.

    Attributes:
        value, error: What an aggregator of the user's own made of the values, or how that failed.
    """

    declaration: dict[str, Any]
    values: list[Any]
    times: list[int]
    value: Any = None
    error: str | None = None


EpisodeReports: TypeAlias = dict[str, Reported]


def episode_reports(registry: MetricRegistry, record: Mapping[str, Reports]) -> EpisodeReports:
    """By key, for each of a registry's reporters. `record` is from its `stop_recording`."""
    found = {}
    for key, reporter in registry.reporters.items():
        reports, (aggregator, _) = record.get(key) or Reports(), aggregators_of(reporter)
        stated = [place for place, value in enumerate(reports.values) if value is not None]
        values, times = [reports.values[place] for place in stated], [reports.times[place] for place in stated]
        outcome = _tried(partial(aggregator, list(reports.values))) if stated and callable(aggregator) else ()
        found[key] = Reported(_declaration(reporter), values, times, *outcome)
    return found


def _tried(aggregate: Callable[[], Any]) -> tuple[Any, str | None]:
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            return aggregate(), None
    except Exception as error:
        return None, user_traceback(error)


class ReportBuffer:
    """One shard's reports. Episodes are numbered from 0 here, and `episodes` gives the dataset's numbers.

    Its notes have two topics, both by `SCOPE/name`. "reporters" has the aggregators that each
    declared: a built-in's name, `like:` and the name for `numpy.mean` and its kind, or null for a
    function that only the environment has. "failed reporters" has the first episode whose aggregator
    raised, and the error.
    """

    def __init__(self, episodes: range) -> None:
        self._episodes = episodes
        self._raw: dict[str, _RawColumn] = {}
        self._values = Columns()
        self._declared: dict[str, Any] = {}
        self._failed: dict[str, Any] = {}

    def add(self, episode: int, reports: EpisodeReports, *, first_step: int = 0) -> None:
        """Take an episode's reports. Its step 0 was at the registry's time `first_step`."""
        for key, reported in reports.items():
            self._declared.setdefault(key, reported.declaration)
            if not reported.values:
                continue
            raw = self._raw.get(key) or self._raw.setdefault(key, _RawColumn(f"report.{key}"))
            times = np.maximum(np.array(reported.times) - first_step, 0)
            raw.add(episode, times, reported.values)
            if (built_in := reported.declaration["single_episode"]) is None:
                self._add_value(episode, key, reported.value, reported.error)
            elif not raw.values.skipped:
                self._add_value(episode, key, *_tried(partial(single_episode.apply, built_in, reported.values, times)))

    def _add_value(self, episode: int, key: str, value: Any, error: str | None) -> None:
        if error is None:
            self._values.add_values(f"episode.{key}", np.array([episode]), [value])
        elif (number := self._episodes[episode]) <= self._failed.get(key, {"episode": number})["episode"]:
            self._failed[key] = {"episode": number, "error": error}

    def finish(self, batch: Batch, notes: Notes) -> tuple[Batch, Notes]:
        """`batch` and `notes` with the reports added. One from outside an episode's steps goes to the nearest."""
        if not self._declared:
            return batch, notes
        columns, labels = self._values.finish(np.arange(len(batch)))
        skipped = {**notes.get("skipped", {}), **self._values.skipped}
        for raw in self._raw.values():
            more, more_labels = raw.finish(batch)
            columns, labels, skipped = columns | more, labels | more_labels, skipped | raw.values.skipped
        declared = dict(sorted(self._declared.items()))
        ours: Notes = {"skipped": skipped, "reporters": declared, "failed reporters": self._failed}
        return replace(batch.with_columns(columns), labels={**batch.labels, **labels}), notes | ours


class _RawColumn:
    """One reporter's values, which arrive in the order that episodes end."""

    def __init__(self, name: str) -> None:
        self.name, self.values = name, Columns()
        self._times: dict[int, Ints] = {}
        self._count = 0

    def add(self, episode: int, times: Ints, values: list[Any]) -> None:
        if any(issubclass(kind, Mapping) for kind in set(map(type, values))):
            self.values.skip(self.name, "it holds dicts. Give each of their values a reporter of its own")
        self.values.add_values(self.name, np.arange(self._count, self._count + len(values)), values)
        self._times[episode] = times
        self._count += len(values)

    def finish(self, batch: Batch) -> tuple[dict[str, Array], dict[str, tuple[str, ...]]]:
        if self.values.skipped or not self._count:
            return {}, {}
        episodes, sizes = np.array(list(self._times)), np.array([len(times) for times in self._times.values()])
        by_episode = np.zeros(len(batch), np.int64)
        by_episode[episodes] = sizes
        columns, labels = self.values.finish(ragged_rows((np.cumsum(by_episode) - by_episode)[episodes], sizes))
        owner, times = np.repeat(episodes, sizes), np.concatenate(list(self._times.values()))
        steps = batch.first_row[owner] + np.minimum(times, batch.length[owner] - 1)
        return columns | {f"count.{self.name}": np.bincount(steps, minlength=batch.steps).astype(np.int32)}, labels


def _declaration(reporter: MetricCore) -> dict[str, Any]:
    def described(aggregator: Any) -> str | None:
        if not callable(aggregator):
            return str(aggregator)
        return (like := multi_episode.built_in_like(aggregator)) and f"like:{like}"

    single, multi = aggregators_of(reporter)
    return {"single_episode": None if callable(single) else single, "multi_episode": [described(a) for a in multi]}
