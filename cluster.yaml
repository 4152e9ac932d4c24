# One single-threaded worker process for each core, on loopback.
class: distributed.LocalCluster
options:
  threads_per_worker: 1 # A simulator that crashes takes only its own task with it.
  host: 127.0.0.1
  dashboard_address: null
config:
  distributed.worker.daemon: false # Lets a simulator start processes of its own.
