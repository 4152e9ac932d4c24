"""Comparisons, rankings and gates: all that turns results into a decision."""
