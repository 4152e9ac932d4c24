"""The job file: its schema, a section to a module, and how it is read."""
