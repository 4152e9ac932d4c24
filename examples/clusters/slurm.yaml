# Workers as SLURM jobs. Needs `pip install dask-jobqueue`, and a store on a shared file system or on S3.
# An option that is left out here comes from your site's Dask settings, under `jobqueue.slurm`.
class: dask_jobqueue.SLURMCluster
options:
  queue: gpu # Your partition.
  cores: 1 # One thread a process, so that a crash takes only its own task.
  processes: 1
  memory: 8GB
  walltime: "02:00:00"
  job_extra_directives: ["--gres=gpu:1"]
  worker_extra_args: ["--resources", "GPU=1", "--lifetime", "110m", "--lifetime-stagger", "4m"]
adapt: {minimum: 0, maximum: 16}
resources: {GPU: 1}
driver: # `rollbook submit` puts the run itself on the queue, with these over the options above.
  memory: 4GB
  walltime: "24:00:00" # It must outlast the whole run, with its workers' time in the queue.
  job_extra_directives: [] # It needs no GPU.
