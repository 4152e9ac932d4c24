"""What every kind of task uses: heartbeats, timeouts, hashing and the state of the process."""
