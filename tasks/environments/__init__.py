"""Making simulators, and the built-in task with an exact answer."""
