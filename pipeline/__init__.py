"""Jobs, their plans and Dask graphs, and the ways in: Python and the command line."""
