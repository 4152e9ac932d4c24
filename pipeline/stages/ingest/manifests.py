"""The manifest that an import comes to, with its notes and doubts, and the words that tell of it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from ....storage.design_names import RUN, STEP
from ....storage.doubts import Doubt, Spoils, is_notable_loss
from ....storage.layout import Layout, unify, with_varied_as_text
from ....storage.logs.ingest.inferred_spaces import join_spaces
from ....storage.logs.ingest.schema import LogSchema
from ....storage.logs.source import Settings
from ....storage.manifest import Manifest
from ....storage.notes import ImportNote, merged, noted
from ....storage.shard import Entry
from ....storage.spaces import show
from ....tasks.audits.cut_episodes import unfinished_doubts
from ...words import counted
from .ledger import Ledger

_NUMBERED = re.compile(r"([A-Za-z]+)[_=-]?(\d+)")


def joined_layout(entries: Sequence[Entry], schema: LogSchema, settings: Settings, previous: Manifest | None) -> Layout:
    """Labels keep the codes that they had, and new ones follow in sorted order."""
    layouts = [entry.layout for entry in entries]
    tables: dict[str, tuple[str, ...]] = {}
    has_probs = schema.parts("action_probs") or "prob_treated" in schema.roles
    are_numbers = "action" in schema.columns and not schema.columns["action"].is_text
    for name, column in unify(layouts).columns.items():
        is_fixed = name == "action" and ("labels" in settings.action_space or has_probs or are_numbers)
        if column.labels is not None and not is_fixed:
            earlier = previous.layout.columns.get(name) if previous else None
            order = [*((earlier and earlier.labels) or ()), *schema.labels.get(name, ()), *sorted(column.labels)]
            tables[name] = tuple(filter(set(column.labels).__contains__, dict.fromkeys(order)))
    for name in (name for name in tables if name.startswith("final_obs")):
        tables[name] = tables[name.removeprefix("final_")]
    layout = unify(layouts, labels=tables)
    spaces = {name: join_spaces([part.spaces[name] for part in layouts], name, layout.labels) for name in layout.spaces}
    return with_varied_as_text(replace(layout, spaces=spaces))


def _account(schema: LogSchema, settings: Settings) -> dict[str, Any]:
    """What each column was taken for, and which rule ended episodes."""
    rules = list(filter(None, schema.rules))
    by_job = {
        "last_row": "at the last row, which terminates each",
        "length": f"at {settings.length} steps, which truncates each",
        "idle": f"after {settings.idle or 0:,.0f} s without a row, by the log's latest time",
    }
    if "length" in schema.roles:
        rules = [f"after as many steps as {schema.roles['length']!r} says, the last of which has the whole return"]
    elif schema.holds_results:
        rules.append("after one step, as each row is the result of a whole episode")
    elif settings.end in by_job:
        rules.append(by_job[settings.end])
    elif settings.end is None and "" in schema.rules:
        rules.append(
            "at the last row, as no column says terminated or truncated; `end` sets another rule"
            if "episode" in schema.roles
            else "after one step, as there is no episode column"
        )
    return {"columns": dict(schema.roles), "end": "; otherwise ".join(rules) or "never, as `end` is unfinished"}


def summary(manifest: Manifest, settings: Settings) -> Iterator[str]:
    """What an import tells the user that it did."""
    told, space = manifest.layout.notes["import"], manifest.layout.spaces.get("action")
    yield "columns: " + "; ".join(f"{role} = {given}" for role, given in told["columns"].items())
    if space is not None:
        yield f"the action space is {show(space)}" + (
            "." if settings.action_space else "; `action_space` sets another."
        )
    else:
        yield "there is no action column, so the episodes can be measured and compared, and give no estimates."
    if "reward" not in manifest.layout.columns:
        yield "there is no reward column, so the episodes have no return."
    if manifest.layout.time is not None:
        yield f"the log's time is {manifest.layout.time}" + (
            "." if "time" in settings.columns else "; `columns.time` sets another."
        )
    if waiting := told.get("waiting"):
        until = "`within` has passed"
        if settings.wait is None:
            until = f"{told['wait'] / 86_400:.3g} days have passed, as the delays seen demand; `within` sets another"
        yield f"{counted(waiting, 'episode')} may still get a reward, and stay unfinished until {until}."
    elif settings.rewards is not None and "wait" not in told:
        yield "no decision waits for a reward, so the table of rewards is taken to be complete."
    if dropped := told.get("dropped"):
        yield f"{counted(dropped, 'row')} left out as exact copies."
    yield f"{counted(manifest.episodes, 'episode')}, {manifest.unfinished:,} unfinished. They end {told['end']}."


def dataset_manifest(
    name: str,
    recipe: Mapping[str, Any],
    entries: Sequence[Entry],
    settings: Settings,
    ledger: Ledger,
    agent: str,
    previous: Manifest | None,
) -> Manifest:
    """One agent's dataset, with notes on how it was read."""
    from ....storage.logs.ingest.doubts import dataset_doubts, similar_names
    from ....storage.logs.ingest.times import own_time

    schema = ledger.merged[agent]
    layout = joined_layout(entries, schema, settings, previous)
    manifest = Manifest(name, recipe, tuple(entries), layout)
    doubts = [
        *_incomplete(manifest, schema, ledger, agent),
        *_miscounted(manifest, schema, ledger, agent),
        *(() if settings.duplicates == "keep" or ledger.count(agent, "dropped") else _copied_files(ledger)),
        *(_pooled_runs(manifest, ledger) if schema.holds_results and not settings.pooled else ()),
        *dataset_doubts(layout, schema, settings),
        *ledger.doubts,
    ]
    if "agent" in schema.roles and (similar := similar_names(ledger.merged)):
        doubts.append(Doubt("labels of agents", f"{schema.roles['agent']!r} has {similar}", Spoils.NOTHING))
    where_true = {
        "skipped_for_reward": ledger.count(agent, "skipped for reward"),
        "waiting": ledger.count(agent, "waiting"),
        "time": own_time(schema, settings),
        "behavior": settings.behavior,
        "totals_only": "length" in schema.roles,
        "results": schema.holds_results,
        "declined": [role for role, wanted in settings.columns.items() if wanted is False],
        "end_is_guessed": settings.end is None and "" in schema.rules and "episode" in schema.roles,
        "wait": ledger.wait,
        "duplicates": settings.duplicates,
        "dropped": ledger.count(agent, "dropped"),
        "has_code": settings.missing_code is not None,
        "fuller_version": previous and (previous.version if ledger.has_lost_rows else previous.fuller_version),
    }
    told = _account(schema, settings) | {"skipped": ledger.count(agent, "skipped")}
    told |= {fact: value for fact, value in where_true.items() if value}
    notes = merged(layout.notes, noted(doubts), {"import": cast(ImportNote, told)})
    if schema.times:
        notes["times"] = schema.times
    step = re.fullmatch(r"step=(\d+)", agent)  # A member of `evaluations.npz` is tagged as a sweep's checkpoint is.
    return replace(manifest, layout=replace(layout, notes=notes), tags={"step": step[1]} if step else {})


def _incomplete(manifest: Manifest, schema: LogSchema, ledger: Ledger, agent: str) -> Iterator[Doubt]:
    """The doubts about episodes that count as unfinished."""
    waiting = ledger.count(agent, "waiting")
    if waiting == manifest.episodes:
        yield Doubt(
            "waiting",
            "every episode may still get a reward, as none is old enough. None is used yet.",
            Spoils.NOTHING,
        )
    yield from unfinished_doubts(manifest, waiting)
    if count := ledger.count(agent, "headless"):
        yield Doubt(
            "headless",
            f"{counted(count, 'episode')} began after step {schema.first_step}. With its first steps missing, "
            f"an episode counts as unfinished. If {schema.roles['step']!r} only orders the rows, "
            "name it as `columns.time`.",
            Spoils.CLOSE_DECISIONS,
        )
    if count := ledger.count(agent, "gapped"):
        yield Doubt(
            "gapped",
            f"{counted(count, 'episode')} lost rows: an observation is not the next observation of the row before. "
            "Such an episode counts as unfinished. Others may lack their first rows, which no column shows.",
            Spoils.CLOSE_DECISIONS,
        )


def _miscounted(manifest: Manifest, schema: LogSchema, ledger: Ledger, agent: str) -> Iterator[Doubt]:
    """The doubts about episodes that were skipped, split or counted twice."""

    def spoiled(count: int, if_few: Spoils = Spoils.NOTHING) -> Spoils:
        """No decision can allow for episodes that are not stored."""
        return Spoils.DECISIONS if is_notable_loss(count, manifest.episodes) else if_few

    if count := ledger.count(agent, "skipped for reward"):
        yield Doubt(
            "missing rewards",
            f"{counted(count, 'episode')} had no reward. If that means nothing was earned, leaving them out "
            "biases every result: set `missing: {reward: 0}`.",
            spoiled(count, Spoils.CLOSE_DECISIONS),
        )
    if count := ledger.count(agent, "skipped"):
        what = "1 bad episode was" if count == 1 else f"{count:,} bad episodes were"
        yield Doubt("bad episodes", f"{what} skipped. One fault found: {ledger.fault}", spoiled(count))
    if count := ledger.count(agent, "stepless"):
        yield Doubt(
            "stepless",
            f"an episode whose one row has no action is left out, and this log has {count:,}. "
            "If empty means that nothing was done, write a name for that action in the log.",
            spoiled(count),
        )
    if "episode" not in schema.roles and "step" in schema.roles and manifest.steps == manifest.episodes:
        yield Doubt(
            "no episodes",
            f"there is no episode column, so each row is a whole episode, though {schema.roles['step']!r} looks like "
            "a step number. Name the column with `columns.episode`, or set `columns: {step: false}`.",
            Spoils.DECISIONS,
        )


def _copied_files(ledger: Ledger) -> Iterator[Doubt]:
    seen: dict[str, str] = {}
    for name, (digest, _) in ledger.files.items():
        # Hive's folders are columns, so equal files in two of them hold different rows.
        if seen.setdefault(digest, name) != name and ledger.schemas.get(name) and "=" not in name.rpartition("/")[0]:
            text = f"{name} is a copy of {seen[digest]}, so its episodes count twice. Remove one of them."
            yield Doubt("copies", text, Spoils.DECISIONS)
            break


def _pooled_runs(manifest: Manifest, ledger: Ledger) -> Iterator[Doubt]:
    """Rows do not know their file. So training runs or checkpoints that only the paths tell apart are lost."""
    if manifest.episodes <= len(ledger.files):
        return
    columns = {name.partition(".")[2].lower() for name in manifest.layout.columns}
    first: dict[tuple[str, int], re.Match[str]] = {}
    for part in (part for name in ledger.files for part in _NUMBERED.finditer(name)):
        word, depth = part[1].lower(), part.string.count("/", part.end())
        if word in columns or not (RUN.fullmatch(word) or STEP.fullmatch(word)):
            continue
        other = first.setdefault((word, depth), part)
        if other[2] != part[2] and other.string != part.string:
            text = (
                f"{other.string} and {part.string} are named like two training runs or checkpoints, and their rows are "
                f"pooled. Give `path` a capture for each part that differs, as in {part[0].removesuffix(part[2])}"
                f"{{{word}}}. If they are one sample of one policy, say `pooled: true`."
            )
            yield Doubt("pooled runs", text, Spoils.DECISIONS)
            return
