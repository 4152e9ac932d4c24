"""Hosts: child processes that step simulators, while the policy and the recording stay in one process."""
