"""`source:`."""

from .base import Section


class SourceSection(Section):
    path: str


SourceField = SourceSection
