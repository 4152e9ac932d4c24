"""The Python functions. They take the job file's keys, and build the same graphs."""
