# Set AGENT_TOKEN to any word, start `python server.py`, and then: rollbook run job.yaml
store: runs/language_agent
datasets:
  agent:
    env: {factory: game:GuessTheNumber}
    policy:
      factory: client:connect
      kwargs:
        url: http://127.0.0.1:8123/
        token: {$secret: AGENT_TOKEN}
    key: model-v1 # Rollbook cannot see into the server. Change this when the model there changes.
    episodes: 40
    episodes_per_shard: 40
    num_envs: 16
