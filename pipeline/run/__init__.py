"""Runs a whole job, or says what a run would do."""
