"""Plain functions from arrays, or one shard, to a small value. Nothing here imports Dask."""
