"""The pieces of a `rollbook.LearnerConnectorPipeline`."""

from rollbook.tasks.connectors import *  # noqa: F403
from rollbook.tasks.connectors import __all__ as __all__
