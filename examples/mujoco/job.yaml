# pip install 'rollbook[mujoco]', then: rollbook run job.yaml
store: runs/ant
datasets:
  flailing:
    env:
      id: Ant-v5
      wrappers: [sensors:Torques]
    policy: random
    episodes: 20
    max_steps: 100
metrics:
  # Added later, this is computed from the stored reports without simulating again.
  typical_torque: {of: report.SAFETY/torque, single_episode: rms, multi_episode: mean, scope: safety}
  distance: {of: info.distance_from_origin, single_episode: last}
