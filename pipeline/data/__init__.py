"""Stored datasets and results as users hold them, and as other libraries' types."""
