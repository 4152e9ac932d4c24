"""Tests of whether an imported log is what it says. Each tallies every shard, and judges the tallies together."""
