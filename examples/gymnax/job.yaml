# A simulator and a policy that are both written in JAX. Needs: pip install gymnax
store: runs
datasets:
  balance:
    env: {factory: "cartpole:make"}
    vectorization: native
    policy:
      factory: cartpole:balance
      kwargs: {gain: 1.0}
      pad_batch: true       # One batch size, so that JAX compiles the policy once.
    num_envs: 256
    episodes: 2000
    episodes_per_shard: 2000  # Each shard compiles the simulator again.
