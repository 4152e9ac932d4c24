"""Runs plans: the graph of works, a run's session and record, and the schedulers."""
