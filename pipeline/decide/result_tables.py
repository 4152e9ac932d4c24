"""Lets a table of results stand where a sweep does: each run's rows at a checkpoint of a task become a dataset.

These exist only in memory. They select episodes of the table's shards, as a subset does.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...storage.batch import Ints
from ...storage.doubts import Spoils
from ...storage.errors import InputError, suggest
from ...storage.manifest import Manifest
from ...storage.names import family
from ...storage.notes import noted
from ...storage.shard import Entry, as_ranges, expand_ranges
from ...tasks.batches.columns import short_name
from ...tasks.statistics.sample import Sample
from ..results.comparisons import Pivot
from ..results.sources import Sources
from ..results.summaries import Series, Summary
from .candidates import DECLINED, Candidate, Roles, agent_of, candidate_of, in_name, sweep_tags
from .table_columns import TableColumns
from .table_design import Member, design_of, is_table, methods_in


def divide_tables(
    sources: Sources, manifests: Sequence[Manifest], roles: Roles, *, by_method: bool = False
) -> tuple[Roles, list[str]]:
    """In `sources`, put members in the place of each table among `manifests`.

    Args:
        by_method: Name the members after their method, and not after their table.

    Returns:
        The roles that are left for tags to have, and what the user must be told.
    """
    remarks: dict[str, list[str]] = {}
    taken: set[str] = set()
    placed: dict[str, Sequence[Manifest]] = {}
    for manifest in manifests:
        members, settings = [Member({}, np.arange(manifest.episodes))], []
        if _is_divisible(sources, manifest):
            design = design_of(manifest, sources.store, roles)
            members, settings, taken = design.members, design.settings, taken | set(design.taken.values())
            for remark in design.remarks:
                remarks.setdefault(remark, []).append(manifest.name)
        is_whole = not members[0].tags and len(members[0].rows) == manifest.episodes
        if not is_whole or (by_method and roles.of(manifest.tags).method):
            placed[manifest.name] = list(
                member_datasets(sources, manifest, members, roles, settings if by_method else None)
            )
    kept = (own for name, manifest in sources.manifests.items() for own in placed.get(name, [manifest]))
    sources.manifests = {manifest.name: manifest for manifest in kept}
    tags = {tag for manifest in manifests for own in placed.get(manifest.name, [manifest]) for tag in own.tags}
    _refuse_unknown(roles, tags | taken, manifests)
    only_orders = roles.step in taken and roles.step not in tags
    told = [f"{', '.join(dict.fromkeys(map(family, names)))}: {remark}" for remark, names in remarks.items()]
    return replace(roles, step=None) if only_orders else roles, told


def final_rows(sources: Sources, manifest: Manifest) -> Manifest | None:
    """Of a training log or a learning curve, the episodes that show where each run ended. None if that is all."""
    if not _is_divisible(sources, manifest):
        return None
    rows = design_of(manifest, sources.store, Roles()).final
    if len(rows) == manifest.episodes:
        return None
    lengths = TableColumns(manifest, sources.store).lengths()
    return replace(manifest, entries=entries_of(manifest, lengths, rows), origins=())


def split_by_method(sources: Sources, table: Manifest) -> list[Manifest]:
    """A dataset for each of its methods and their settings. Empty if it has only one."""
    members = methods_in(table, sources.store) if _is_divisible(sources, table) else []
    if len(members) < 2:
        return []
    lengths = TableColumns(table, sources.store).lengths()
    return [
        replace(
            table,
            name=f"{table.name}/{_captures(member.tags)}",
            entries=entries_of(table, lengths, member.rows),
            tags={**table.tags, **member.tags},
            origins=(),
        )
        for member in members
    ]


def as_methods(
    sources: Sources, manifests: Sequence[Manifest], metric: str, roles: Roles
) -> tuple[Sources, list[Candidate]]:
    """One or two datasets as `compare` takes them: a table by its tasks and runs, if both have most of those tasks.

    A table stays whole if the metric is empty for a whole task or run, so that those episodes count as missing.
    """
    divided, roles, candidates = sources.copy(), replace(roles, step=DECLINED), []
    for manifest in manifests:
        members = design_of(manifest, sources.store, roles).members if _is_divisible(sources, manifest) else []
        own = list(member_datasets(divided, manifest, members, roles)) if members[1:] else [manifest]
        candidates.append(candidate_of(manifest.name, own, Roles()))
    one, other = candidates[0].tasks.keys(), candidates[-1].tasks.keys()
    is_divided = any(each.is_method for each in candidates) and 2 * len(one & other) >= min(len(one), len(other))
    if is_divided and all(metric in divided.samples(run) for each in candidates for run in each.manifests):
        return divided, candidates
    return sources, [Candidate(manifest.name, {"": (manifest,)}, roles=roles) for manifest in manifests]


def _captures(tags: Mapping[str, str]) -> str:
    return ",".join(f"{key}={in_name(value)}" for key, value in tags.items())


def with_own_names(table: Pivot, manifests: Sequence[Manifest]) -> Pivot:
    """With a method such as `meta/llama` spelled as its file has it, and not as a dataset's name must."""
    own = {in_name(tag): tag for each in manifests if is_table(each) for tag in each.tags.values()}
    return table.replace(
        rows=[own.get(row, row) for row in table.rows],
        columns=[own.get(column, column) for column in table.columns],
        cells=[
            cell.replace(row=own.get(cell.row, cell.row), column=own.get(cell.column, cell.column))
            for cell in table.cells
        ],
    )


def _is_divisible(sources: Sources, manifest: Manifest) -> bool:
    """Trials that have a proxy are one sample of one policy."""
    return is_table(manifest) and not sources.summary(manifest).proxies


def _refuse_unknown(roles: Roles, known: set[str], manifests: Sequence[Manifest]) -> None:
    columns = {short_name(each.layout, name) for each in filter(is_table, manifests) for name in each.layout.columns}
    for option, name in (("--method", roles.method), ("--step", roles.step), ("--task", roles.task)):
        if name not in (None, DECLINED, *known) and (columns or option == "--method"):
            advice = suggest(str(name), known | columns) if known | columns else ""
            raise InputError(f"{option}: none of these datasets has a column, capture or tag {name!r}. {advice}")


def member_datasets(
    sources: Sources, table: Manifest, members: Sequence[Member], roles: Roles, settings: Sequence[str] | None = None
) -> Iterator[Manifest]:
    """Each with its samples and summary. A doubt that spoils nothing is said once, and not for each member.

    Args:
        settings: If given, members are named after their method with these tags, and not after their table.
    """
    doubts = [doubt for doubt in sources.doubts(table) if doubt.code != "clustered" or not members[0].tags]
    sources.warnings += [f"{table.name}: {doubt.text}" for doubt in doubts if doubt.spoils == Spoils.NOTHING]
    notes = table.layout.notes | noted(doubt for doubt in doubts if doubt.spoils != Spoils.NOTHING)
    layout, lengths = replace(table.layout, notes=notes), TableColumns(table, sources.store).lengths()
    samples, summary, run = sources.samples(table), sources.summary(table), sources.runs.get(table.name)
    for member in members:
        swept, root = {**sweep_tags(table), **member.tags}, family(table.name)
        if settings is not None and (method := roles.of(swept).method):
            root = in_name(" ".join([swept.pop(method), *(f"{name}={swept.pop(name)}" for name in settings)]))
        manifest = replace(
            table,
            name="/".join(filter(None, [root, _captures(swept), agent_of(table)])),
            entries=entries_of(table, lengths, member.rows),
            layout=layout,
            tags={**table.tags, **member.tags},
            origins=(),
        )
        own = {name: _selected(sample, member.rows) for name, sample in samples.items()}
        own = {name: sample for name, sample in own.items() if len(sample.present)}
        sources.add(manifest, _summary(summary, manifest, own), own, run)
        yield manifest


def entries_of(table: Manifest, lengths: Ints, rows: Ints) -> tuple[Entry, ...]:
    entries, first = [], 0
    for entry in table.entries:
        own = rows[(rows >= first) & (rows < first + entry.episodes)]
        places = own - first if entry.select is None else expand_ranges(entry.select)[own - first]
        if len(own):
            entries.append(replace(entry, select=as_ranges(places), episodes=len(own), steps=int(lengths[own].sum())))
        first += entry.episodes
    return tuple(entries)


def _selected(sample: Sample, rows: Ints) -> Sample:
    """A unit that all its episodes share is the run or the task itself, and one that none share is the episode."""
    own = replace(sample.select(rows), ids=lambda: {name: keys[rows] for name, keys in sample.ids().items()})
    if sample.is_rate:  # Even where these rows have only zeros.
        own = replace(own, scale=replace(own.scale, zeros_are_rate=True))
    is_no_unit = own.units is not None and len(np.unique(own.units)) in (1, len(own))
    return replace(own, units=None, tasks=None) if is_no_unit else own


def _summary(whole: Summary, manifest: Manifest, samples: Mapping[str, Sample]) -> Summary:
    """It has only the means."""
    series: dict[str, Series] = {}
    for name in (name for name in samples if name in whole.series):
        mean, count = samples[name].mean(), len(samples[name].present)
        found = {"results": {"mean": mean.value}, "intervals": {"mean": mean.ends} if mean.ends else {}}
        series[name] = whole.series[name].replace(count=count, stderr=mean.stderr, steps=None, **found)
    return Summary(**manifest.counts(), series=series, groups=whole.groups, episode_values=whole.episode_values)
