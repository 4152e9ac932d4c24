"""Signs that a log does not mean what it was taken for."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from ...batch import Batch, Floats, root_of
from ...doubts import Doubt, Spoils
from ...layout import Layout
from ...spaces import is_continuous, leaves
from ..source import Settings
from .roles import RETURNS, find_column, fold
from .schema import LogSchema
from .times import OWN_NAMES, own_time

Doubts: TypeAlias = Iterator[Doubt]

_DAY_AND_MONTH = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d")
_EPISODE_LIKE = re.compile(r"info\.(\w*_)?(episode|traj|trajectory|rollout)_?(id|idx|no|num|key|uid|uuid)")
# What may come and go between words. A sign, or a point between digits, is part of a label's meaning.
_SEPARATORS = re.compile(
    r"(?<=[^\W\d_])[\s_.,'’/\-‐–]+(?=[^\W_])|(?<=\d)[\s_]+(?=[^\W\d_])|[.!]+$|[\u200b-\u200d\ufeff]"
)


def shard_doubts(batch: Batch, schema: LogSchema, settings: Settings) -> Doubts:
    """Those that the episodes of one shard show."""
    for name, rows in batch.columns.items():
        if root_of(name) == "obs" and rows.dtype.kind == "f" and np.isnan(rows).any():
            yield Doubt(f"gaps in {name}", f"{name} has empty cells, which a policy is given as NaN.", Spoils.NOTHING)
    yield from _repeated_outcome(batch, schema, settings)
    yield from list(_summed_returns(batch, schema, settings)) or _running_total(batch, schema, settings)
    yield from _chance_of_treatment(batch, schema)
    yield from _chained_rows(batch, schema, settings)
    yield from _runs_of_terminals(batch, schema, settings)
    if "step" not in settings.columns:
        yield from _short_truncations(batch, schema)
    if settings.ids == "per_file" and settings.duplicates != "keep":
        yield from _repeated_episodes(batch)


def dataset_doubts(layout: Layout, schema: LogSchema, settings: Settings) -> Doubts:
    """Those that a whole dataset's columns, labels and counts show."""
    yield from schema.doubts
    yield from _similar_labels(layout, has_declared_actions="labels" in settings.action_space)
    yield from _unused_columns(layout, schema, settings)
    yield from _unread_time(layout, schema, settings)
    yield from _normalized_actions(layout, schema, settings)
    if settings.behavior == "uniform" and "actions" in schema.tally:
        yield from _unseen_actions(schema, settings)


def _repeated_outcome(batch: Batch, schema: LogSchema, settings: Settings) -> Doubts:
    """A reward that varies between episodes, and never within one."""
    if "reward" not in schema.roles or "outcome" in {*schema.roles, *settings.columns} or "length" in schema.roles:
        return
    first = batch["reward"][batch.first_row]
    several = batch.length > 1
    repeats = (batch.length - 1)[first != 0]
    has_evidence = (repeats > 0).sum() >= 3 and repeats.sum() >= 12
    if has_evidence and np.ptp(first[several]) > 0 and (batch["reward"] == first[batch.owner]).all():
        yield Doubt(
            "repeated outcome",
            f"{schema.roles['reward']!r} is the same in every row of an episode, and each row adds to the return. "
            "If it is the whole episode's outcome, name it as `columns.outcome`, which counts once. "
            "If every row does earn it, set `columns: {outcome: false}`.",
            Spoils.DECISIONS,
        )


def _summed_returns(batch: Batch, schema: LogSchema, settings: Settings) -> Doubts:
    """A column that is named as a whole episode's total, with values in several rows of an episode."""
    name = schema.roles.get("reward", "")
    if fold(name) not in RETURNS or fold(name) == "r" or "reward" in settings.columns or "length" in schema.roles:
        return
    if (np.add.reduceat(batch["reward"] != 0, batch.first_row, dtype=np.int64) > 1).any():
        yield Doubt(
            "summed returns",
            f"{name!r} is named as an episode's total, but several rows of an episode have one, and they are added up. "
            "If each row is an episode, set `columns: {episode: false}`. If it is a step, name it as `columns.reward`.",
            Spoils.DECISIONS,
        )


def _running_total(batch: Batch, schema: LogSchema, settings: Settings) -> Doubts:
    """A reward that only ever moves away from zero within an episode, by uneven amounts and again and again."""
    if "reward" not in schema.roles or {"outcome", "cost", "length"} & {*schema.roles, *settings.columns}:
        return
    reward, goes_on = batch["reward"], batch.time[1:] > 0
    if not goes_on.any() or not ((reward >= 0).all() or (reward <= 0).all()):
        return
    growth = np.where(goes_on, np.diff(np.abs(reward)), 0)
    growth[np.abs(growth) < 1e-6 * np.abs(reward[1:])] = 0  # Rounding.
    grows_again = (growth > 0) & (reward[:-1] != 0)
    if (growth < 0).any() or len(np.unique(batch.owner[1:][grows_again])) < 20:
        return
    if np.ptp(growth[goes_on]) > 0.01 * growth.max():  # Otherwise it is a clock, as a bonus for lasting is.
        yield Doubt(
            "running total",
            f"{schema.roles['reward']!r} never shrinks within an episode, as a running total does not, and each row "
            "adds to the return. If it is one, log each row's increase in its place. "
            "If every row does earn it, set `columns: {outcome: false}`.",
            Spoils.DECISIONS,
        )


def similar_names(labels: Iterable[str]) -> str | None:
    """Says so, if two of them differ only in case, punctuation or Unicode form."""
    seen: dict[str, str] = {}
    for label in labels:
        plain = _SEPARATORS.sub("", unicodedata.normalize("NFKC", label).casefold().strip())
        if seen.setdefault(plain, label) != label:
            looks_alike = unicodedata.normalize("NFC", label) == unicodedata.normalize("NFC", seen[plain])
            show = ascii if looks_alike else repr
            return (
                f"both {show(seen[plain])} and {show(label)}, which differ only in case, punctuation "
                "or Unicode form. They count as two values. If they are one, spell them alike in the log."
            )
    return None


def _miscalibration(second: Floats, chance: Floats) -> float:
    """How many standard errors a 0/1 action is from being drawn with these chances, in level or in slope."""
    scores = []
    for direction in (np.ones(len(chance)), chance - chance.mean()):
        variance = float((chance * (1 - chance) * direction**2).sum())
        scores.append(abs(float(((second - chance) * direction).sum())) / np.sqrt(variance + 1e-9))
    return float(max(scores))


def _chance_of_treatment(batch: Batch, schema: LogSchema) -> Doubts:
    """Of two actions, probabilities that do not fit the actions as they were read, and fit them read another way."""
    space, roles = batch.spaces.get("action", {}), schema.roles
    if space.get("n") != 2 or "log_prob" not in batch or "probs" in roles or "weight" in roles:
        return
    known = batch.present("log_prob")
    if not known.any():
        return
    second, taken = (batch["action"][known] - space["start"]).astype(np.float64), np.exp(batch["log_prob"][known])
    taken = np.minimum(taken, 1)
    as_read = np.where(second == 1, taken, 1 - taken)
    if _miscalibration(second, as_read) < 4:
        return
    if "prob" in roles and _miscalibration(second, taken) < 3:
        yield Doubt(
            "chance of treatment",
            f"{roles['prob']!r} is read as the probability of the action taken, but it fits the actions only as the "
            "chance of the second action, whichever was taken. If it is that, name it as `columns.prob_treated`.",
            Spoils.ESTIMATES,
        )
    elif "prob" in roles and _miscalibration(second, 1 - taken) < 3:
        yield Doubt(
            "chance of treatment",
            f"{roles['prob']!r} is read as the probability of the action taken, but it fits the actions only as the "
            "chance of the first action, whichever was taken. If it is that, name it as `columns.prob_treated`, "
            "and list that action second in `action_space: {labels: [...]}`.",
            Spoils.ESTIMATES,
        )
    elif "prob_treated" in roles and _miscalibration(second, 1 - as_read) < 3:
        yield Doubt(
            "chance of treatment",
            f"{roles['prob_treated']!r} is read as the chance of the second action, but it fits the first. "
            "List the treatment second in `action_space: {labels: [...]}`.",
            Spoils.ESTIMATES,
        )


def _chained_rows(batch: Batch, schema: LogSchema, settings: Settings) -> Doubts:
    """Rows that were each taken for an episode, though most begin where the one before ended."""
    is_told = {"episode", "terminated", "truncated", "done"} & {*schema.roles, *settings.columns}
    if is_told or batch.steps > len(batch) or "obs" not in batch or "final_obs" not in batch:
        return
    seen, after = (batch[name].reshape(len(batch), -1) for name in ("obs", "final_obs"))
    moved = (seen != after).any(axis=1)[:-1]
    if moved.sum() >= 20 and (seen[1:] == after[:-1]).all(axis=1)[moved].mean() > 0.75:
        yield Doubt(
            "no episodes",
            "there is no episode column, so each row is a whole episode, though most begin with the next observation "
            "of the row before. Name the column with `columns.episode`, or give the episodes' length with "
            "`end: {length: N}`.",
            Spoils.DECISIONS,
        )


def _runs_of_terminals(batch: Batch, schema: LogSchema, settings: Settings) -> Doubts:
    """In D4RL's AntMaze, `terminals` is set for as long as the ant is at its goal."""
    if "episode" in schema.roles or "terminated" not in schema.roles or "terminated" in settings.columns:
        return
    ended = batch["terminated"]
    in_a_run = (batch.length[1:] == 1) & ended[:-1]
    longer = batch.length[batch.length > 1]
    if in_a_run.sum() >= max(len(batch) / 3, 5) and len(longer) and longer.mean() >= 10:
        other = "" if "truncated" in schema.roles else ", and give their length with `end: {length: N}`"
        yield Doubt(
            "runs of terminals",
            f"{schema.roles['terminated']!r} is set on runs of rows, and each such row became an episode. If it marks "
            f"a goal and does not end episodes, as in D4RL's AntMaze, set `columns: {{terminated: false}}`{other}. "
            "If it does end them, name it as `columns.terminated`.",
            Spoils.DECISIONS,
        )


def _is_from_rllib(schema: LogSchema) -> bool:
    return schema.roles.get("episode") == "eps_id" or "action_logp" in schema.roles.values()


def _short_truncations(batch: Batch, schema: LogSchema) -> Doubts:
    """A time limit cuts all episodes at one length. With no step numbers, nothing else shows lost first rows."""
    lengths = batch.length[batch["truncated"] & ~batch["terminated"]]
    if _is_from_rllib(schema) and "step" not in schema.roles and len(lengths) and np.ptp(lengths) > 0:
        yield Doubt(
            "short episodes",
            f"truncated episodes have from {lengths.min():,} to {lengths.max():,} steps, so some may lack their first "
            "rows. RLlib's column mode can drop rows, and has no step column to show it. Record in episode mode. "
            "If their time limits do differ, set `columns: {step: false}`.",
            Spoils.DECISIONS,
        )


def _repeated_episodes(batch: Batch) -> Doubts:
    """Episodes of different files that agree in id, length, actions, return and first observation."""
    if "episode.id" not in batch or not (features := [name for name in batch.columns if root_of(name) == "obs"]):
        return
    import pandas as pd

    marks = {"id": batch["episode.id"].tolist(), "length": batch.length}
    for name in (name for name in ("reward", "action", *features) if name in batch and batch[name].dtype.kind != "T"):
        by_step = np.nansum(batch[name].reshape(batch.steps, -1), axis=1, dtype=np.float64)
        marks[name] = np.add.reduceat(by_step * (batch.time + 1), batch.first_row)
    if (pd.DataFrame(marks).duplicated().to_numpy() & (batch.length > 1)).sum() > len(batch) / 4:
        yield Doubt(
            "repeated episodes",
            "many episodes are in several files, with the same id and the same steps, and `ids: per_file` counts each "
            "copy. RLlib repeats all earlier rows in each file unless `output_max_rows_per_file` is set. "
            "Import only each writer's newest file.",
            Spoils.DECISIONS,
        )


def _similar_labels(layout: Layout, *, has_declared_actions: bool = False) -> Doubts:
    for name, labels in layout.labels.items():
        is_label = root_of(name) in ("action", "obs", "info", "episode") and name != "episode.id"
        if is_label and (similar := similar_names(labels)):
            splits_an_action = name == "action" and not has_declared_actions
            yield Doubt(
                f"labels of {name}",
                f"{name} has {similar}" + " If they are two, list the actions under `action_space`." * splits_an_action,
                Spoils.ESTIMATES if splits_an_action else Spoils.NOTHING,
            )


def _unused_columns(layout: Layout, schema: LogSchema, settings: Settings) -> Doubts:
    """Columns whose names suggest a role that is never guessed."""
    for name in layout.columns:
        own = name.removeprefix("info.")
        is_guessed = not {"episode", "number", "terminated", "truncated", "done"} & {*schema.roles, *settings.columns}
        if is_guessed and settings.length is None and _EPISODE_LIKE.fullmatch(fold(name)):
            yield Doubt(
                "no episodes",
                f"there is no episode column, so each row is a whole episode, though {own!r} looks like one. "
                "Name it with `columns.episode`, or set `columns: {episode: false}`.",
                Spoils.DECISIONS,
            )


def _unread_time(layout: Layout, schema: LogSchema, settings: Settings) -> Doubts:
    """Dates with two readings stay text, and then no test over time is made."""
    needs_time = settings.behavior is not None or (settings.rewards is not None and settings.rewards.time is not False)
    if not needs_time or "time" in settings.columns or own_time(schema, settings):
        return
    texts = {name.removeprefix("info."): column for name, column in layout.columns.items() if column.is_text}
    name = find_column(OWN_NAMES, texts)
    if name and (not (labels := texts[name].labels) or any(map(_DAY_AND_MONTH.match, labels))):
        lost = "no decision waits for its reward" if settings.rewards else "the shares are not tested over time"
        yield Doubt(
            "unread time",
            f"{name!r} is kept as text, so {lost}. Name it as `columns.time`, and say how to read it with "
            "`time_format`, such as '%d/%m/%Y'. If it is not the time, set `columns: {time: false}`.",
            Spoils.DECISIONS if settings.rewards else Spoils.ESTIMATES,
        )


def _normalized_actions(layout: Layout, schema: LogSchema, settings: Settings) -> Doubts:
    declared = settings.action_space
    is_confirmed = set(declared.get("low", ())) == {-1} and set(declared.get("high", ())) == {1}
    # Without probabilities, the log was written in RLlib's format by something other than its policies.
    if is_confirmed or not _is_from_rllib(schema) or "log_prob" not in layout.columns or "action" not in layout.spaces:
        return
    if any(map(is_continuous, leaves(layout.spaces["action"], "action").values())):
        yield Doubt(
            "normalized actions",
            "with `normalize_actions`, its default, RLlib logs continuous actions on a scale of -1 to 1, and not in "
            "the environment's units. A target must act on the log's scale. "
            "Once yours does, say so with `action_space: {low: -1, high: 1}`.",
            Spoils.ESTIMATES,
        )


def _unseen_actions(schema: LogSchema, settings: Settings) -> Doubts:
    choices, rows = len(schema.tally["actions"]), sum(schema.tally["actions"].values())
    if not settings.action_space and choices > 10 and rows / choices < np.log(choices) + 3:
        yield Doubt(
            "unseen actions",
            f"`behavior: uniform` is read as uniform over the {choices:,} actions in the log. With so few rows, "
            "others may have been possible and never taken. Declare them all with `action_space`.",
            Spoils.ESTIMATES,
        )
