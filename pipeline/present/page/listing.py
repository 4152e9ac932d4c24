"""One table of all datasets, with the tags and the settings in which they differ."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ....storage.manifest import Manifest
from ....tasks.reducers.metric import SUCCESS
from ...decide.across_tasks import listed
from ...results.record import Record
from ...results.sources import Sources

MAX_ROWS = 1000
MAX_COLUMNS = 8
_LONGEST_VALUE = 60
# What a recipe holds beside its settings, or what the table shows anyway.
_NOT_SETTINGS = ("key", "episodes", "tags", "grid", "subset", "simulated_again", "agents", "source")


class ListedDataset(Record):
    """`means` has a value and an interval for each metric that it has."""

    name: str
    values: dict[str, str]
    means: dict[str, Any]


class Listing(Record):
    """`columns` are tags, and then settings by their path in the job, as `env.kwargs.g`."""

    columns: list[str]
    metrics: list[str]
    rows: list[ListedDataset]
    remarks: list[str]


def listing(sources: Sources, manifests: Sequence[Manifest], metric: str) -> Listing:
    tags = _differing([manifest.tags for manifest in manifests])
    settings = [dict(_settings(manifest)) for manifest in manifests]
    own = [
        key for key in _differing(settings) if key not in tags and not _repeats_a_tag(key, settings, manifests, tags)
    ]
    columns, others = [*tags, *own][:MAX_COLUMNS], [*tags, *own][MAX_COLUMNS:]
    rows = []
    for manifest, setting in list(zip(manifests, settings, strict=True))[:MAX_ROWS]:
        values = {**setting, **manifest.tags}
        means = {name: mean for name in (metric, SUCCESS) if (mean := _mean(sources, manifest, name))}
        shown = {key: _short(values[key]) for key in columns if key in values}
        rows.append(ListedDataset(name=manifest.name, values=shown, means=means))
    remarks = [f"They also differ in {listed(others)}."] if others else []
    if manifests[MAX_ROWS:]:
        remarks.append(f"These are the first {MAX_ROWS:,} of {len(manifests):,}. `rollbook list` prints them all.")
    metrics = [name for name in dict.fromkeys([metric, SUCCESS]) if any(name in row.means for row in rows)]
    return Listing(columns=columns, metrics=metrics, rows=rows, remarks=remarks)


def _mean(sources: Sources, manifest: Manifest, metric: str) -> dict[str, Any] | None:
    if series := sources.summary(manifest).series.get(metric):
        return {"value": series.mean, "interval": series.interval} if isinstance(series.mean, int | float) else None
    if manifest.name not in sources.summaries and (sample := sources.samples(manifest).get(metric)):
        return {"value": sample.value, "interval": sample.mean().ends}
    return None


def _settings(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """A log has none: its recipe says how it was read, and not how it was made."""
    if "env" in manifest.recipe:
        for key, value in manifest.recipe.items():
            yield from _flattened(key, value) if key not in _NOT_SETTINGS else ()


def _flattened(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flattened(path if key in ("id", "factory", "object") else f"{path}.{key}", item)
    elif value is not None:
        yield path, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _differing(datasets: Sequence[Mapping[str, str]]) -> list[str]:
    """Those that have several values come before those that some datasets merely lack."""
    keys = dict.fromkeys(key for own in datasets for key in own)
    values = {key: {own.get(key) for own in datasets if own} for key in keys}
    return sorted((key for key in keys if len(values[key]) > 1), key=lambda key: len(values[key] - {None}) < 2)


def _repeats_a_tag(
    key: str, settings: Sequence[Mapping[str, str]], manifests: Sequence[Manifest], tags: Sequence[str]
) -> bool:
    """As a grid's value does where it is filled in, or a checkpoint's path."""
    having = [(own[key], manifest.tags) for own, manifest in zip(settings, manifests, strict=True) if key in own]
    is_fixed_by_tags = len({(value, *own.items()) for value, own in having}) == len(
        {(*own.items(),) for _, own in having}
    )
    return is_fixed_by_tags and any(
        all(tag in own and own[tag] in value for value, own in having) and len({own[tag] for _, own in having}) > 1
        for tag in tags
    )


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE // 3]}…{text[-2 * _LONGEST_VALUE // 3 :]}"
