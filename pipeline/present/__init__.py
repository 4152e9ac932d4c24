"""Results in words, for a terminal, a notebook, a page, tables and trackers."""
