# The job that wrote ../store: run once with `episodes: 5` for `walks`, then as it stands.
# That store must never be written again. A later format gets a folder of its own.
store: ../store
datasets:
  walks: {env: {factory: "things:Walk"}, policy: "things:policy", episodes: 4, episodes_per_shard: 3}
  team: {env: {factory: "things:Pair"}, policy: random, episodes: 2, episodes_per_shard: 2}
  logged: {source: {path: log.csv}}
metrics:
  late: {of: info.late, datasets: walks}
estimates:
  uniform: {dataset: logged, target: random, gamma: 0.9, estimators: [pdis]}
