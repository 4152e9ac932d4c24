"""A Stable-Baselines3 policy as one of ours. Its kind follows from the parts that it has."""

from typing import Any

import cloudpickle
import numpy as np
import torch
import torch.distributions as td
from gymnasium import spaces

from ....storage.errors import InputError
from ...support.tensors import torch_device
from ..distributions import Categorical
from .sb3_files import Normalizer, read_policy
from .table import LoadOptions


def load_sb3(path: str, options: LoadOptions) -> "Sb3Policy":
    return wrap(read_policy(path).to(torch_device(options.device)), options.normalizer)


def adapt(model: Any) -> "Sb3Policy":
    """From a live algorithm, with the statistics of its VecNormalize if it has one, or from its `policy`."""
    wrapper = model.get_vec_normalize_env() if hasattr(model, "get_vec_normalize_env") else None
    # A trained one holds tensors that `deepcopy` refuses.
    policy = cloudpickle.loads(cloudpickle.dumps(getattr(model, "policy", model)))
    return wrap(policy, None if wrapper is None else Normalizer(wrapper))


def wrap(policy: Any, normalizer: Normalizer | None) -> "Sb3Policy":
    if not hasattr(policy, "obs_to_tensor"):
        raise InputError(f"a {type(policy).__name__} is not a Stable-Baselines3 algorithm or policy.")
    return (Recurrent if hasattr(policy, "lstm_actor") else Sb3Policy)(policy, normalizer)


def _from_zero(space: Any) -> Any:
    """The actions that the model really gives. Stable-Baselines3 numbers them from 0, whatever the space's start."""
    if isinstance(space, spaces.Discrete) and space.start:
        return spaces.Discrete(space.n)
    if isinstance(space, spaces.MultiDiscrete) and space.start.any():
        return spaces.MultiDiscrete(space.nvec)
    return space


class Sb3Policy:
    """Gives the distribution that `predict` samples from, before any clipping. A Q-network is greedy."""

    def __init__(self, policy: Any, normalizer: Normalizer | None) -> None:
        policy.set_training_mode(False)
        self._policy, self._normalizer = policy, normalizer
        self.observation_space, self.action_space = policy.observation_space, _from_zero(policy.action_space)
        self.ignores_start, self.is_normalized = self.action_space is not policy.action_space, normalizer is not None
        self.greedy = hasattr(policy, "q_net") or hasattr(policy, "quantile_net")
        self.needs_mask = any(kind.__name__.startswith("Maskable") for kind in type(policy).__mro__)
        if normalizer is not None and normalizer.shapes and self._has_images():
            self.observation_space = None  # VecNormalize rewrote the bounds, and checks the shapes itself.

    def _has_images(self) -> bool:
        parts = getattr(self.observation_space, "spaces", {None: self.observation_space})
        return any(len(part.shape) == 3 for part in parts.values())

    def __call__(self, obs: Any, *state: Any) -> Any:
        policy, inputs = self._policy, self._tensors(obs)
        if hasattr(policy, "q_net"):
            return Categorical(logits=policy.q_net(inputs))
        if hasattr(policy, "quantile_net"):
            return Categorical(logits=policy.quantile_net(inputs).mean(dim=1))
        if hasattr(policy, "get_distribution"):
            return self._distribution(policy.get_distribution(inputs))
        if hasattr(getattr(policy, "actor", None), "get_action_dist_params"):
            mean, log_std, extra = policy.actor.get_action_dist_params(inputs)
            return self._distribution(policy.actor.action_dist.proba_distribution(mean, log_std, **extra))
        actions = policy._predict(inputs, deterministic=True).cpu().numpy().reshape(-1, *self.action_space.shape)
        return policy.unscale_action(actions) if policy.squash_output else actions

    def _tensors(self, obs: Any) -> Any:
        return self._policy.obs_to_tensor(obs if self._normalizer is None else self._normalizer(obs))[0]

    def _distribution(self, given: Any) -> Any:
        inner = given.distributions if hasattr(given, "distributions") else given.distribution
        if isinstance(inner, list | td.Categorical):
            logits = [part.logits for part in (inner if isinstance(inner, list) else [inner])]
            return Categorical(logits=torch.cat(logits, dim=1))
        if not isinstance(inner, td.Normal):
            return inner
        shape = (-1, *self.action_space.shape)
        normal = td.Normal(inner.loc.reshape(shape), inner.scale.reshape(shape), validate_args=False)
        if not self._policy.squash_output:
            return normal
        low, high = (np.asarray(bound, np.float64) for bound in (self.action_space.low, self.action_space.high))
        stretch = td.AffineTransform(torch.as_tensor((low + high) / 2), torch.as_tensor((high - low) / 2))
        return td.TransformedDistribution(normal, [td.TanhTransform(), stretch], validate_args=False)


class Recurrent(Sb3Policy):
    def initial_state(self, batch_size: int) -> tuple[Any, Any]:
        layers, _, size = self._policy.lstm_hidden_state_shape
        zeros = torch.zeros(layers, batch_size, size, device=self._policy.device)
        return zeros, zeros

    def __call__(self, obs: Any, *state: Any) -> Any:
        starts = torch.zeros(state[0][0].shape[1], device=self._policy.device)
        given, following = self._policy.get_distribution(self._tensors(obs), state[0], starts)
        return self._distribution(given), following
