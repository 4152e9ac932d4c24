"""Sees, before a cached estimate is reused, that the user's targets still act as they did.

The store keeps a probe of a few steps, and a numbered entry for each way in which the targets have answered it.
The newest entry is part of every key of the estimate, so a change computes it all again.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from ...storage import cache
from ...storage.batch import Batch
from ...storage.keys import content_key
from ...storage.store import Store
from ...tasks.batches.episode_list import cut
from ...tasks.estimators.scores import require_scorable
from ...tasks.estimators.spec import Source
from ...tasks.policies.policy import PolicySpec
from ...tasks.policies.scoring import columns_to_score
from ...tasks.rollout.recipe import is_own_code
from ...tasks.rollout.spot_check.probe import Answers, Probe, first_difference
from ..engine.graph import Plan, Work
from ..engine.session import Session

_MOST_STEPS, _STEPS_AN_EPISODE, _MOST_BYTES = 256, 32, 8 << 20


def needs_check(policy: PolicySpec, *, has_key: bool) -> bool:
    """Whether an estimate of it could be reused though it has changed. A live object is reused only under a `key`."""
    if (code := policy.code) is None or not is_own_code(code):
        return False
    return has_key or bool(code.modules) or isinstance(code.target, str)


class TargetCheck:
    """`key` names the estimate and its dataset, and stays the same as that dataset grows."""

    def __init__(self, key: str, policies: Sequence[PolicySpec], session: Session) -> None:
        self._key, self._policies, self._session = key, policies, session

    def last_seen(self) -> str:
        """What stands for the way that the targets last acted."""
        entries = _entries(self._session.store, self._key)
        return _digest(entries[-1]) if entries else ""

    def check(self, sources: Sequence[Source], where: str) -> Plan[str]:
        """As `last_seen`, after asking them again."""
        task = partial(_ask, self._session.store, self._key, sources, self._policies)
        [(digest, outcome)] = yield [Work(content_key("probe", self._key, self._session.run_id), task)]
        if outcome == "changed":
            self._session.warn(
                f"{where}: a target no longer acts as it did, though its code and files are the same. "
                "So the estimate is computed again."
            )
        elif outcome == "unsteady":
            self._session.warn(
                f"{where}: a target answers the same observations differently each time that it is loaded, so it "
                "samples by itself or has random weights. Have it return its distribution, and seed its factory."
            )
        return str(digest)


def _ask(store: Store, key: str, sources: Sequence[Source], policies: Sequence[PolicySpec]) -> tuple[str, str]:
    try:
        steps = cache.load(store, key)
    except KeyError:
        if (taken := _first_steps(sources, policies)) is None:
            return "", "same"
        steps = cache.save(store, key, taken)
    batch = Batch(steps["columns"], {name: tuple(table) for name, table in steps["labels"].items()}, steps["spaces"])

    def loaded_afresh() -> list[Probe]:
        return [Probe(batch, spec, model) for spec in policies if (model := spec.load(fresh=True)) is not None]

    probes, entries = loaded_afresh(), _entries(store, key)
    answers = [probe.answers() for probe in probes]
    if entries and not first_difference(probes, entries[-1], answers, allow_ties=False):
        return _digest(entries[-1]), "same"
    cache.save(store, content_key(key, len(entries)), answers)
    if first_difference(probes, answers, [probe.answers() for probe in loaded_afresh()], allow_ties=False):
        return _digest(answers), "unsteady"
    return _digest(answers), "changed" if entries else "same"


def _first_steps(sources: Sequence[Source], policies: Sequence[PolicySpec]) -> dict[str, Any] | None:
    """Of evenly spaced episodes, in the form that a store keeps. None if there is no episode."""
    for source in sources:
        columns = [name for policy in policies for name in columns_to_score(policy, source.spaces, final=True)]
        if len(batch := source.read(["action", *columns])):
            for policy in policies:
                require_scorable(batch, policy)
            step_bytes = sum(rows.nbytes for rows in batch.columns.values()) // batch.steps
            steps = min(_MOST_STEPS, max(_MOST_BYTES // step_bytes, 1))
            length = min(_STEPS_AN_EPISODE, steps, batch.steps // len(batch))
            some = batch.select(np.unique(np.linspace(0, len(batch) - 1, steps // length).astype(np.int64)))
            some = cut(some, 0 * some.length, np.minimum(some.length, length))
            return {"columns": dict(some.columns), "labels": dict(some.labels), "spaces": dict(some.spaces)}
    return None


def _entries(store: Store, key: str) -> list[Any]:
    entries = []
    with suppress(KeyError):
        for number in count():
            entries.append(cache.load(store, content_key(key, number)))
    return entries


def _digest(answers: Sequence[Answers]) -> str:
    return hashlib.sha256(b"".join(values.tobytes() for own in answers for values in own.values())).hexdigest()
