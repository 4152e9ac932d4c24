"""Datasets imported from logs."""

from collections.abc import Sequence

from ...storage.errors import InputError
from ...storage.manifest import Manifest
from ...tasks.policies.policy import PolicySpec
from ..graph import Plan
from ..job.datasets import DatasetSection
from ..session import Session


class Import:
    recipe = None

    def __init__(self, name: str, section: DatasetSection, session: Session) -> None:
        raise InputError(f"datasets.{name}.source: importing logs is not available.")

    def check(self, targets: Sequence[PolicySpec]) -> Plan[None]:
        raise NotImplementedError

    def produce(self) -> Plan[list[Manifest]]:
        raise NotImplementedError
