"""Gives what a policy reports during a call to the episodes that the call was about."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ...storage.batch import Ints
from ..environments.reporters import MetricCore, MetricRegistry, direct_reports
from ..policies.acting import Actor
from .recorder import Recorder
from .stepper import Stepper

_WHOSE = "the policy's reports do not say which episode they are about. Report one value for each row of its batch"


class PolicyReports(MetricRegistry):
    """A call's reports under one name are either one for each row, or each an array with a value for each row."""

    def __init__(self, actor: Actor, recorder: Recorder) -> None:
        super().__init__()
        self._actor, self._recorder = actor, recorder
        self._calls: dict[tuple[int, str], tuple[Ints, MetricCore, list[Any]]] = {}

    def listening(self) -> AbstractContextManager[None]:
        return direct_reports(lambda: self)

    def share(self, stepper: Stepper) -> None:
        """Pass on what has been reported since the last time."""
        calls, self._calls = self._calls, {}
        for (call, key), (slots, reporter, values) in calls.items():
            if call < self._actor.first_kept_call:
                continue
            if (by_row := _by_row(values, len(slots))) is None:
                self._recorder.skipped |= dict.fromkeys((f"report.{key}", f"episode.{key}"), _WHOSE)
                continue
            for slot, own in zip(slots.tolist(), by_row, strict=True):
                for value in own if slot >= 0 else ():
                    registry = stepper.registry(slot)
                    registry.time = int(self._recorder.time[slot])
                    registry.hear(reporter, value)

    def hear(self, reporter: MetricCore, value: Any) -> None:
        call = self._actor.calls, reporter._key
        self._calls.setdefault(call, (self._actor.asked_slots(), reporter, []))[2].append(value)

    def _admit(self, reporter: MetricCore, *, is_new: bool) -> None:
        """A reporter joins an episode's registry when it first speaks there."""


def _by_row(values: list[Any], rows: int) -> list[list[Any]] | None:
    are_batches = all(isinstance(value, list | tuple | np.ndarray) and np.ndim(value) for value in values)
    if are_batches and all(len(value) == rows for value in values) and (len(values) != rows or rows == 1):
        return [[value[row] for value in values] for row in range(rows)]
    return [[value] for value in values] if len(values) == rows else None
