# Workers as SLURM jobs. Needs `pip install dask-jobqueue`, and a store on a shared file system or on S3.
# Checked against Rollbook's schema, but never run on SLURM.
class: dask_jobqueue.SLURMCluster
options:
  queue: gpu # Your partition.
  cores: 1 # One thread a process, so that a crash takes only its own task.
  processes: 1
  memory: 8GB
  walltime: "02:00:00"
  job_extra_directives: ["--gres=gpu:1"]
  worker_extra_args: ["--resources", "GPU=1", "--lifetime", "110m", "--lifetime-stagger", "4m"]
  job_script_prologue: ["export DASK_DISTRIBUTED__WORKER__DAEMON=False"] # Lets a simulator start processes.
adapt: {minimum: 0, maximum: 16}
resources: {GPU: 1}
