# Workers as pods. Needs `pip install dask-kubernetes`, the Dask operator on the cluster, and a store on S3.
# Written against the source of dask-kubernetes 2026.3.0, but never run on Kubernetes.
#
# dask-kubernetes starts a program called `dask-scheduler`, which Dask no longer installs. Add it to your image:
#   RUN printf '#!/bin/sh\nexec dask scheduler "$@"\n' > /usr/local/bin/dask-scheduler \
#    && chmod +x /usr/local/bin/dask-scheduler
#
# KubeCluster takes no `security`. Use a network policy to keep other pods away from the scheduler.
class: dask_kubernetes.operator.KubeCluster
options:
  name: "rollbook-{uuid}" # With a fixed name, a run that ends would delete the cluster under another run.
  image: your-registry/rollbook:latest # The same Python, Rollbook and simulator as where you run the job.
  n_workers: 0
  worker_command: ["dask", "worker", "--nthreads", "1"]
  idle_timeout: 3600 # Seconds. Removes the cluster of a run that was killed.
  quiet: true
  resources:
    requests: {cpu: "1", memory: 4Gi}
    limits: {memory: 4Gi}
  env: # Workers read their own credentials; Rollbook sends none.
    - {name: AWS_ENDPOINT_URL, value: "http://minio.storage:9000"}
    - {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: rollbook-s3, key: id}}}
    - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: rollbook-s3, key: secret}}}
    - {name: DASK_DISTRIBUTED__WORKER__DAEMON, value: "False"}
adapt: {minimum: 1, maximum: 32}
