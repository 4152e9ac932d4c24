"""Episodes in memory and at rest. Knows nothing of simulators, policies or Dask."""
