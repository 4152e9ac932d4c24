"""Answers drawn from a store alone: comparisons, the report page, TensorBoard events and replays."""
