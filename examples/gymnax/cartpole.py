import gymnax
import jax
import jax.numpy as jnp
from gymnax.wrappers import GymnaxToVectorGymWrapper

import rollbook as rb


def make(num_envs):
    env, params = gymnax.make("CartPole-v1")
    return GymnaxToVectorGymWrapper(env, num_envs, params)


def balance(gain):
    @jax.jit
    def logits(obs):
        right = gain * (3 * obs[:, 2] + 0.75 * obs[:, 3])
        return jnp.stack([jnp.zeros_like(right), right], axis=1)

    return lambda obs: rb.Categorical(logits=logits(obs))
