"""Checks that a few stored episodes still come out of a fresh environment and a freshly loaded policy."""
