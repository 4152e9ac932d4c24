"""`estimates:`."""

from pydantic import Field

from .base import Keyed, Share
from .policies import PolicyField


class EstimateSection(Keyed):
    dataset: str = Field(description="The dataset whose episodes are used.")
    target: PolicyField
    gamma: Share = 0.99
