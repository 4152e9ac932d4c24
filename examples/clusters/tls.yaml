# A running scheduler behind TLS, whose workers were started with `dask worker --nthreads 1 --resources GPU=1`.
address: tls://scheduler.example:8786
security: # Paths start from this file's folder.
  tls_ca_file: tls/ca.pem
  tls_client_cert: tls/client.pem
  tls_client_key: tls/client-key.pem
resources: {GPU: 1}
wait: 10m
