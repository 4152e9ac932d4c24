# pip install 'rollbook[pettingzoo]' mpe2, then: rollbook run job.yaml
store: runs/tag
datasets:
  tag: # Gives tag/adversary_0, tag/adversary_1 and tag/agent_0.
    env:
      id: mpe2:mpe/simple_tag-v4
      kwargs: {num_adversaries: 2, num_good: 1, num_obstacles: 0, max_cycles: 25}
    policies:
      adversary_*: {factory: "players:chase", epsilon: 0.2}
      agent_0: random
    episodes: 40
metrics:
  caught_it: {of: reward, single_episode: any, multi_episode: mean, datasets: tag/adversary_0}
require:
  - {dataset: tag/adversary_0, metric: PERFORMANCE/return_mean, at_least: 10}
