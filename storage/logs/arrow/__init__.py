"""Arrow columns: to and from NumPy, and parsed from text."""
