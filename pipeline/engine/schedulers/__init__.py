"""Where graphs run: local threads, or a Dask cluster."""
