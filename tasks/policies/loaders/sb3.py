"""A Stable-Baselines3 policy as one of ours. Its kind follows from the parts that it has."""

import copy
from typing import Any

import cloudpickle
import numpy as np
import torch
import torch.distributions as td
from gymnasium import spaces

from ....storage.errors import InputError
from ....storage.spaces import Space, bounds, is_continuous, leaves
from ...batches.spaces import rebuild
from ...support.tensors import torch_device
from ..distributions import Categorical
from .frame_stack import FrameStack, parts_of, shows_stacking, stacked_frames, with_bounds_end_to_end
from .sb3_files import Normalizer, read_policy
from .table import LoadOptions

# What PettingZoo's board games observe. Its tutorials train a model on the first part alone.
_GAME_PARTS = {"observation", "action_mask"}


def load_sb3(path: str, options: LoadOptions) -> "Sb3Policy":
    return wrap(read_policy(path).to(torch_device(options.device)), options.normalizer, options.frame_stack)


def adapt(model: Any) -> "Sb3Policy":
    """From a live algorithm, with the statistics of its VecNormalize if it has one, or from its `policy`."""
    wrapper = model.get_vec_normalize_env() if hasattr(model, "get_vec_normalize_env") else None
    # A trained one holds tensors that `deepcopy` refuses.
    policy = cloudpickle.loads(cloudpickle.dumps(getattr(model, "policy", model)))
    return wrap(policy, None if wrapper is None else Normalizer(wrapper))


def wrap(policy: Any, normalizer: Normalizer | None, frames: int | None = None, given: Any = None) -> "Sb3Policy":
    """`frames` is how many observations VecFrameStack joined, if known. `given` is the space of one, if known."""
    if not hasattr(policy, "obs_to_tensor"):
        raise InputError(f"a {type(policy).__name__} is not a Stable-Baselines3 algorithm or policy.")
    has_memory = hasattr(policy, "lstm_actor") or (frames or 1) > 1
    return (WithMemory if has_memory else Sb3Policy)(policy, normalizer, frames, given)


def _from_zero(space: Any) -> Any:
    """The actions that the model really gives. Stable-Baselines3 numbers them from 0, whatever the space's start."""
    if isinstance(space, spaces.Discrete) and space.start:
        return spaces.Discrete(space.n)
    if isinstance(space, spaces.MultiDiscrete) and space.start.any():
        return spaces.MultiDiscrete(space.nvec)
    return space


def _is_array_space(leaf: Space) -> bool:
    """Whether Gymnasium has such an array space. A log's whole numbers have no bounds, which it needs."""
    return leaf["type"] in ("Box", "MultiBinary") and (is_continuous(leaf) or bool(np.isfinite(bounds(leaf)).all()))


class Sb3Policy:
    """Gives the distribution that `predict` samples from, before any clipping. A Q-network is greedy."""

    def __init__(self, policy: Any, normalizer: Normalizer | None, frames: int | None, given: Any = None) -> None:
        policy.set_training_mode(False)
        self._policy, self._normalizer = policy, normalizer
        self.stacked_frames, self._is_told_frames = frames or 1, frames is not None
        self._stack = FrameStack(policy.observation_space, frames, given) if frames and frames > 1 else None
        self._part: str | None = None
        self.observation_space = self._stack.frame_space if self._stack else policy.observation_space
        self.action_space = _from_zero(policy.action_space)
        self.ignores_start, self.is_normalized = self.action_space is not policy.action_space, normalizer is not None
        self.greedy = hasattr(policy, "q_net") or hasattr(policy, "quantile_net")
        self.needs_mask = any(kind.__name__.startswith("Maskable") for kind in type(policy).__mro__)
        if normalizer is not None and normalizer.shapes and self._has_images():
            self.observation_space = None  # VecNormalize rewrote the bounds, and checks the shapes itself.

    def _has_images(self) -> bool:
        return any(len(part.shape) == 3 for part in parts_of(self.observation_space).values())

    def for_observations(self, space: Space) -> "Sb3Policy":
        """This model as it must be called on an environment's observations, if it was trained on a form of them."""
        if self._part is not None or not all(map(_is_array_space, leaves(space, "obs").values())):
            return self
        own, given = self._policy.observation_space, rebuild(space)
        if isinstance(given, spaces.Dict) and given.keys() == _GAME_PARTS and not isinstance(own, spaces.Dict):
            fitted = copy.copy(self.for_observations(space["spaces"]["observation"]))
            fitted._part = "observation"
            if fitted.observation_space is not None:
                fitted.observation_space = spaces.Dict({**given, "observation": fitted.observation_space})
            return fitted
        frames = stacked_frames(own, given)
        if frames > 1 and (frames == self.stacked_frames or not self._is_told_frames):
            if not (self._is_told_frames or shows_stacking(own, frames)):
                raise InputError(
                    f"it was made for the observation space {own}, which is {frames} times the size of this one, "
                    f"{given}. If it was trained under VecFrameStack, give the policy `frame_stack: {frames}`. "
                    "Otherwise the environment needs the `wrappers` that the policy was trained with."
                )
            return wrap(self._policy, self._normalizer, frames, given)
        if self._stack is None and (reordered := with_bounds_end_to_end(own, given)) is not own:
            fitted = copy.copy(self)
            fitted.observation_space = reordered
            return fitted
        return self

    def __call__(self, obs: Any, *state: Any) -> Any:
        return self._answer(self._normalized(self._own_part(obs)))

    def _answer(self, obs: Any) -> Any:
        policy, inputs = self._policy, self._policy.obs_to_tensor(obs)[0]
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

    def _own_part(self, obs: Any) -> Any:
        return obs if self._part is None else obs[self._part]

    def _normalized(self, obs: Any) -> Any:
        return obs if self._normalizer is None else self._normalizer(obs)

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


class WithMemory(Sb3Policy):
    """A model with an LSTM, with stacked frames, or with both."""

    def initial_state(self, batch_size: int) -> dict[str, Any]:
        state: dict[str, Any] = {"frames": self._stack.initial_state(batch_size)} if self._stack else {}
        if hasattr(self._policy, "lstm_actor"):
            layers, _, size = self._policy.lstm_hidden_state_shape
            zeros = torch.zeros(layers, batch_size, size, device=self._policy.device)
            state["lstm"] = zeros, zeros
        return state

    def __call__(self, obs: Any, *given: Any) -> Any:
        obs, state = self._own_part(obs), dict(given[0])
        if self._stack is None:
            obs = self._normalized(obs)
        elif self._has_statistics_of_one_frame(obs):
            obs, state["frames"] = self._stack(self._normalized(obs), state["frames"])
        else:
            obs, state["frames"] = self._stack(obs, state["frames"])
            obs = self._normalized(obs)
        if "lstm" not in state:
            return self._answer(obs), state
        inputs = self._policy.obs_to_tensor(obs)[0]
        starts = torch.zeros(state["lstm"][0].shape[1], device=self._policy.device)
        distribution, state["lstm"] = self._policy.get_distribution(inputs, state["lstm"], starts)
        return self._distribution(distribution), state

    def _has_statistics_of_one_frame(self, obs: Any) -> bool:
        """RL Zoo normalizes and then stacks. Others do the reverse, and their statistics have a whole stack's shape."""
        shapes = {key: part.shape[1:] for key, part in parts_of(obs).items()}
        return self._normalizer is None or self._normalizer.shapes.items() <= shapes.items()
