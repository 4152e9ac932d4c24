# pip install 'rollbook[metadrive]', then: rollbook run job.yaml
store: runs/driving
datasets:
  cruise: # Your policy, on generated roads 100 and 101.
    env:
      factory: metadrive.envs:MetaDriveEnv
      kwargs:
        config: &roads {start_seed: 100, num_scenarios: 2, map: 1, traffic_density: 0.1, horizon: 120}
    policy: drivers:cruise
    episodes: 2
  idm: # MetaDrive's own driver, on the same roads.
    env:
      factory: metadrive.envs:MetaDriveEnv
      kwargs:
        config: {<<: *roads, agent_policy: "metadrive.policy.idm_policy:IDMPolicy"}
    policy: random # Ignored. The actions stored are the driver's.
    episodes: 2
presets: [driving]
