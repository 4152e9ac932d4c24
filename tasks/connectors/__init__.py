"""The pieces of a `rollbook.LearnerConnectorPipeline`."""

from ..batches.episode_list import Episode, Episodes
from .columns import (
    AddColumns,
    AddNextObservations,
    AddObservations,
    AddPositions,
    AddPreviousActionReward,
    AddViews,
    FrameStack,
)
from .observations import FlattenObservations, NormalizeObservations
from .returns import AddNStepReturns, AddReturnsToGo, ClipRewards, GeneralizedAdvantageEstimation
from .selection import CutEpisodes, FilterEpisodes
from .sequences import PadSequences, ToTensors

__all__ = [
    "AddColumns",
    "AddNStepReturns",
    "AddNextObservations",
    "AddObservations",
    "AddPositions",
    "AddPreviousActionReward",
    "AddReturnsToGo",
    "AddViews",
    "ClipRewards",
    "CutEpisodes",
    "Episode",
    "Episodes",
    "FilterEpisodes",
    "FlattenObservations",
    "FrameStack",
    "GeneralizedAdvantageEstimation",
    "NormalizeObservations",
    "PadSequences",
    "ToTensors",
]
