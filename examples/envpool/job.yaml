# EnvPool steps its environments in C++. Needs: pip install envpool
store: runs
datasets:
  balance:
    env: {factory: "envpool:make_gymnasium", kwargs: {task_id: CartPole-v1}}  # Rollbook adds num_envs and seed.
    vectorization: native
    policy: {factory: "policies:balance", kwargs: {gain: 1.0}}
    episodes: 2000
