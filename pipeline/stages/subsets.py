"""A job's subsets, chosen from their parents once those are up to date."""

import time
from collections.abc import Mapping
from functools import partial

from ...storage.errors import InputError, RollbookError, suggest
from ...storage.keys import derived_key
from ...storage.layout import format_time
from ...storage.manifest import Manifest, Part, publish_manifest
from ...storage.names import family, members
from ...tasks.subsets import (
    Condition,
    Subset,
    Window,
    choose,
    columns_read,
    needs_audits,
    own_doubts,
    time_span,
)
from ..engine.graph import Plan, Work
from ..engine.session import Session
from ..job.datasets import DatasetSection
from .ingest.audits import audited

_DAY = 86_400


def produce_subsets(
    datasets: Mapping[str, DatasetSection], made: Mapping[str, Manifest], session: Session
) -> tuple[dict[str, Manifest], dict[str, RollbookError]]:
    """The subsets of the datasets that were `made`, with one for each member of a sweep or a team, and the failures."""
    subsets: dict[str, Manifest] = {}
    errors: dict[str, RollbookError] = {}
    parents = made
    while parents:  # A subset may have subsets.
        plans = {}
        for name, section in datasets.items():
            if section.subset is None or not (known := members(parents, family(section.subset))):
                continue
            if not (wanted := members(parents, section.subset)) and not session.waiting:
                hint = suggest(section.subset, known)
                errors[f"datasets.{name}"] = InputError(f"subset: there is no dataset {section.subset!r}. {hint}")
            for parent in wanted:
                member = name + parent.removeprefix(section.subset)
                plans[member] = _produce(member, section.resolve_subset(), parents[parent], session)
        parents, failures = session.drive(plans)
        subsets |= parents
        errors |= {f"datasets.{name}": error for name, error in failures.items()}
    return subsets, errors


def _produce(name: str, subset: Subset, parent: Manifest, session: Session) -> Plan[Manifest]:
    conditions, window, parts = subset.bound(parent), subset.window, parent.parts(session.store)
    windows: list[Window | None] = [None] * len(parts)
    if window:
        spans = yield [_span_work(part) for part in parts]
        window = window.ending(spans)
        windows = [window.within(span) for span in spans]
    choices = yield [_choice_work(part, conditions, own) for part, own in zip(parts, windows, strict=True)]
    manifest = subset.manifest(name, parent, window, choices)
    if needs_audits(manifest):
        [manifest] = yield from audited([manifest], session.store)
    for doubt in own_doubts(manifest, parent):
        session.warn(f"{name}: {doubt.text}")
    if window and window.last:
        session.note(f"{name}: {manifest.episodes:,} of {parent.episodes:,} episodes, in which {window}.")
        if (latest := window.start + window.last) > time.time() + _DAY:
            session.warn(f"{name}: the window ends at the log's latest time, {format_time(latest)}, which is to come.")
    return publish_manifest(session.store, manifest)


def _span_work(part: Part) -> Work:
    time = str(part.layout.time)
    key = derived_key("time span", part.identity([time]), time, part.layout.notes["times"])
    return Work(key, partial(time_span, part), cache=part.store)


def _choice_work(part: Part, conditions: list[Condition], window: Window | None) -> Work:
    layout = part.layout
    asked = [repr(conditions), repr(window), layout.time, layout.notes.get("times")]
    key = derived_key("subset", part.identity(columns_read(layout, conditions, window)), asked)
    return Work(key, partial(choose, part, conditions, window), cache=part.store)
