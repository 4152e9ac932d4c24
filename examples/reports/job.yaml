# Three CartPole policies and two estimates. The manual's picture of a report is of this job.
#
#   rollbook run job.yaml
#   rollbook report runs
store: runs
datasets:
  baseline: {env: CartPole-v1, policy: {factory: "policies:linear", kwargs: {gain: 1.0}}, episodes: 1000, max_steps: 200}
  nudged: {env: CartPole-v1, policy: {factory: "policies:linear", kwargs: {gain: 1.1}}, episodes: 1000, max_steps: 200}
  tuned: {env: CartPole-v1, policy: {factory: "policies:linear", kwargs: {gain: 1.5}}, episodes: 1000, max_steps: 200}
metrics:
  pushes_right: {of: action, single_episode: mean, scope: debug}
estimates:
  candidate:
    dataset: baseline
    target: {factory: "policies:linear", kwargs: {gain: 1.2}}
    estimators: [tis, pdis, sntis, snpdis]
  bold:
    dataset: baseline
    target: {factory: "policies:linear", kwargs: {gain: 6.0}}
    estimators: [tis, pdis, sntis, snpdis]
