# Workers as pods. Needs `pip install dask-kubernetes`, the Dask operator on the cluster, and a store on S3.
# Checked against Rollbook's schema, but never run on Kubernetes.
class: dask_kubernetes.operator.KubeCluster
options:
  name: rollbook
  image: your-registry/rollbook:latest # The same Python, Rollbook and simulator as where you run the job.
  n_workers: 0
  worker_command: ["dask", "worker", "--nthreads", "1"]
  resources:
    requests: {cpu: "1", memory: 4Gi}
    limits: {memory: 4Gi}
  env: # Workers read their own credentials; Rollbook sends none.
    - {name: AWS_ENDPOINT_URL, value: "http://minio.storage:9000"}
    - {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: rollbook-s3, key: id}}}
    - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: rollbook-s3, key: secret}}}
    - {name: DASK_DISTRIBUTED__WORKER__DAEMON, value: "False"}
adapt: {minimum: 1, maximum: 32}
