"""A file for each log format, and the table that lists them."""
