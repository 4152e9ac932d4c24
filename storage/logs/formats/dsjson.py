"""Vowpal Wabbit's DSJSON: one decision a line, with its context, the actions in ranked order, and a cost."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...doubts import Doubt, Spoils
from ...errors import InputError
from ...layout import SAMPLING_WEIGHT
from ...spaces import Space, discrete
from ..source import MAX_CHOICES

VARYING_ACTIONS = Doubt(
    "varying actions",
    "the actions on offer differ between decisions, and an action is only its number in each. "
    "An estimate is right only for a target that chooses among those on offer.",
    Spoils.NOTHING,
)
SKIPPED_LINES = Doubt(
    "skipped events",
    "some lines are left out, as Vowpal Wabbit leaves them out: events marked _skipLearn, whose action was never "
    "confirmed as taken, and lines that hold no decision.",
    Spoils.NOTHING,
)
_SIGN = re.compile(r'"(_label_cost|_outcomes|a)"\s*:')
_SAMPLED_LINES = 1000


def holds_decisions(lines: Sequence[str]) -> bool:
    """From a file's first lines. It may begin with other things, such as rewards for an earlier file's decisions."""
    line = next((line for line in lines[:_SAMPLED_LINES] if is_record(line) and _SIGN.search(line)), "")
    try:
        return _is_decision(json.loads(line))
    except ValueError:
        return False


def is_record(line: str) -> bool:
    return line.lstrip().startswith("{")


def counts(record: Mapping[str, Any]) -> bool:
    """Whether Vowpal Wabbit would learn from it. It needs the ranking `a` only where actions have features."""
    if record.get("_skipLearn") is True:
        return False
    has_label_alone = "_label_Action" in record and "a" not in record and "_multi" not in (record.get("c") or {})
    return bool(record.get("a")) or has_label_alone or "_outcomes" in record or "_label_ca" in record


def _is_decision(record: Mapping[str, Any]) -> bool:
    is_ranking = isinstance(record.get("a"), list) and isinstance(record.get("p"), list) and "c" in record
    return is_ranking or "_label_cost" in record or ("_outcomes" in record and "c" in record)


def decision_row(record: Mapping[str, Any], where: str) -> dict[str, Any]:
    """A decision as a table's row. Its reward is minus its cost."""
    if "_outcomes" in record or "_label_ca" in record:
        raise InputError(f"{where}: DSJSON is read only with one discrete action a decision, and not slates or slots.")
    ranked, cost = record.get("a") or [None], record.get("_label_cost")
    if isinstance(cost, str):
        raise InputError(f"{where}: _label_cost is the text {cost!r}, where DSJSON has a number.")
    row = {
        "action": record.get("_label_Action", ranked[0]),
        "prob": record.get("_label_probability", (record.get("p") or [None])[0]),
        "reward": None if cost is None else 0.0 - cost,
        "timestamp": record.get("Timestamp"),
        "event_id": record.get("EventId"),
    }
    if dropped := record.get("pdrop"):
        if not 0 < dropped < 1:
            raise InputError(f"{where}: pdrop is {dropped}, but a row that was kept needs one below 1.")
        row[SAMPLING_WEIGHT] = 1 / (1 - dropped)
    return row | dict(_features("obs", record.get("c") or {}))


def offered(records: Sequence[Mapping[str, Any]]) -> tuple[dict[str, Space], bool]:
    """The action space, and whether every decision offers all of it."""
    offers = {frozenset(record.get("a") or ()) for record in records}
    actions = frozenset().union(*offers)
    if not actions or max(actions) - min(actions) >= MAX_CHOICES:
        return {}, not actions
    space = discrete(max(actions) - min(actions) + 1, min(actions))
    return {"action": space}, all(len(offer) == space["n"] for offer in offers)


def _features(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The shared context. Keys that begin with `_` hold the actions' own features, and labels."""
    if isinstance(value, Mapping):
        for key, part in value.items():
            if not key.startswith("_"):
                yield from _features(f"{name}.{key}", part)
    elif isinstance(value, list) and all(isinstance(part, Mapping) for part in value):
        for part in value:
            yield from _features(name, part)
    elif isinstance(value, list) and not all(isinstance(part, int | float) for part in value):
        yield name, " ".join(part if isinstance(part, str) else json.dumps(part) for part in value)
    else:
        yield name, value
