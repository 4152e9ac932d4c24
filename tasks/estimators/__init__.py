"""Off-policy estimates: score a target, fit its Q-model, tally each shard, merge, and conclude."""
