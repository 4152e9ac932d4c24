"""Off-policy estimates: score a target, fit its Q-model, sum each shard, merge the sums, and finalize them."""
