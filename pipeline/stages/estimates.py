"""Off-policy estimates."""

from typing import Any

from ...storage.errors import InputError
from ...storage.manifest import Manifest
from ..graph import Plan
from ..job.estimates import EstimateSection
from ..session import Session


class Estimate:
    """One of a job's estimates. Building one is cheap, runs no user code and writes nothing."""

    def __init__(self, name: str, section: EstimateSection, session: Session) -> None:
        where = f"estimates.{name}"
        resolver = session.resolver.within(where, section.key, section.depends_on)
        self.section, self.session = section, session
        self.targets = [section.target.resolve(resolver, f"{where}.target")]

    def estimate(self, manifest: Manifest, name: str) -> Plan[dict[str, Any]]:
        """Sections to merge into the result: "estimates" and "estimate_details", each by name.

        An entry of the first is {"pdis": {...}, ...}; one of the second has at least "dataset".
        """
        yield []
        raise InputError("estimators are not available.")
