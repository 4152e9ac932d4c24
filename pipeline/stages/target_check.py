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

from ...storage import cache
from ...storage.keys import content_key
from ...storage.store import Store
from ...tasks.estimators import probe
from ...tasks.estimators.spec import Source
from ...tasks.policies.policy import PolicySpec
from ...tasks.rollout.recipe import is_own_code
from ..engine.graph import Plan, Work
from ..engine.session import Session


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
        if (taken := probe.take_probe(sources, policies)) is None:
            return "", "same"
        steps = cache.save(store, key, taken)
    answers, entries = probe.ask(steps, policies), _entries(store, key)
    if entries and probe.agree(answers, entries[-1]):
        return _digest(entries[-1]), "same"
    cache.save(store, content_key(key, len(entries)), answers)
    if not probe.agree(answers, probe.ask(steps, policies)):
        return _digest(answers), "unsteady"
    return _digest(answers), "changed" if entries else "same"


def _entries(store: Store, key: str) -> list[Any]:
    entries = []
    with suppress(KeyError):
        for number in count():
            entries.append(cache.load(store, content_key(key, number)))
    return entries


def _digest(answers: probe.Answers) -> str:
    return hashlib.sha256(b"".join(values.tobytes() for values in answers.values())).hexdigest()
