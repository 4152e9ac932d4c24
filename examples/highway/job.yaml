# pip install 'rollbook[highway]', then: rollbook run job.yaml
store: runs/highway
datasets:
  careful:
    env: &road
      id: highway_env:highway-fast-v0
      kwargs: {config: {duration: 10, vehicles_count: 10}}
    policy: drivers:keep_distance
    episodes: 6
  random: {env: *road, policy: random, episodes: 6} # The same seed, so the same traffic.
metrics:
  crash_rate: {of: info.crashed, single_episode: any, multi_episode: mean, scope: safety}
  speed: {of: info.speed, single_episode: mean}
  right_lane: {of: info.rewards.right_lane_reward, single_episode: mean, multi_episode: mean}
