"""A task with an exact answer, for trying Rollbook and for testing estimators."""

from rollbook.tasks.environments.cliff import CliffPolicy, CliffWalkingWall, solve_cliff

__all__ = ["CliffPolicy", "CliffWalkingWall", "solve_cliff"]
