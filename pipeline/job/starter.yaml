# yaml-language-server: $schema=job.schema.json
#
# A Rollbook job. Paths and module:name references start from this file's folder.
#
#   rollbook run FILE            do whatever is missing
#   rollbook report runs         write report.html
#   rollbook compare runs A B    say which of two datasets is better

store: runs                      # a folder, or an object-store URL

datasets:
  baseline:
    env: CartPole-v1             # or {id: ..., kwargs: {...}}, or {factory: "my_envs:make"}
    policy: random
    episodes: 200                # raise it later, and only the new episodes are run
    seed: 0                      # datasets with one seed are compared episode by episode

  # trained:
  #   env: CartPole-v1
  #   policy: {path: model.zip}  # or {factory: "my_policies:make", kwargs: {gain: 2.0}}
  #   episodes: 200

  # logged:
  #   source:
  #     path: logs/*.csv
  #     columns: {episode: user, step: t, obs: [x, y], action: arm, reward: r, prob: p}

# Return, length and how episodes end are always computed. Add any stored column here.
metrics:
  largest_reward: {of: reward, single_episode: max, multi_episode: [mean, min], scope: debug}
  # success_rate: {of: info.is_success, single_episode: last}

# What another policy would be worth, from the episodes that you already have.
# estimates:
#   candidate:
#     dataset: baseline
#     target: {factory: "my_policies:make", kwargs: {gain: 3.0}}
#     gamma: 0.99

# Exit with status 3 unless these hold.
# require:
#   - {dataset: baseline, metric: PERFORMANCE/return_mean, at_least: 15}
