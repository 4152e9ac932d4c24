"""A store's contents for a terminal."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.filesize import decimal

from ....storage.batch import dimension
from ...results.history import Failure
from ...results.runs import RunResult
from ...results.summaries import Summary
from ...words import counted
from .metrics import show_dataset
from .results import show_result
from .text import plain, table, warnings


def show_listing(listing: Mapping[str, Any]) -> RenderableType:
    counts = ["version", "episodes", "steps", "shards"]
    rows = table(["dataset"], [*counts, "size"])
    for name, dataset in listing["datasets"].items():
        rows.add_row(plain(name), *(f"{dataset[key]:,}" for key in counts), decimal(dataset["bytes"]))
    return rows if listing["datasets"] else "The store has no datasets."


def show_latest(result: RunResult, failures: Sequence[Failure]) -> RenderableType:
    return Group(show_result(result), *warnings([*(failure.sentence for failure in failures), *result.warnings]))


def show_description(dataset: Mapping[str, Any], summary: Summary | None) -> RenderableType:
    title = f"{dataset['name']} (version {dataset['version']})"
    heading = plain(f"{title}: {counted(dataset['episodes'], 'episode')}, {counted(dataset['steps'], 'step')}", "bold")
    columns = table(["column", "one row a", "type", "shape"], [])
    for name, column in dataset["columns"].items():
        kind = f"{len(column['labels']):,} labels" if "labels" in column else column["dtype"]
        columns.add_row(*map(plain, (name, dimension(name), kind, tuple(column["shape"]) or "")))
    recipe = (plain(f"{key}: {json.dumps(value, ensure_ascii=False)}") for key, value in dataset["recipe"].items())
    return Group(
        *(show_dataset(title, summary) if summary else [heading]),
        "",
        columns,
        "",
        *recipe,
        *warnings(dataset["outdated"]),
    )
