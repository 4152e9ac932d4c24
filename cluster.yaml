# One single-threaded worker process for each core, on loopback. Every key is in docs/guides/clusters.md.
class: distributed.LocalCluster
options:
  threads_per_worker: 1 # A simulator that crashes takes only its own task with it.
  host: 127.0.0.1
  dashboard_address: null # With bokeh installed, 8787 serves Dask's dashboard on loopback.
