"""A LeRobot policy with its processors, from the folder that `save_pretrained` wrote."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from ....storage.batch import Array, Ints
from ....storage.errors import InputError
from ....storage.extras import require
from ...batches.nested import map_arrays
from ...batches.views import ViewRequirement
from ...support.tensors import torch_device
from .table import LoadOptions

_PROCESSORS = ("policy_preprocessor.json", "policy_postprocessor.json")
_NEED_NO_INSTRUCTION = ("act", "diffusion", "tdmpc", "vqbet")


def load_lerobot(path: str, options: LoadOptions) -> Any:
    if absent := [name for name in _PROCESSORS if not Path(path, name).is_file()]:
        raise InputError(
            f"{path} has no {absent[0]}, which says how the policy's numbers are scaled. Save both processors beside "
            "the policy. For an older checkpoint, run python -m lerobot.processor.migrate_policy_normalization."
        )
    policies = require("lerobot.policies", "lerobot", "A LeRobot policy, on Python 3.12 or newer,")
    from lerobot.configs import PreTrainedConfig

    config = PreTrainedConfig.from_pretrained(path)
    config.device, config.pretrained_path = str(torch_device(options.device)), Path(path)
    # By default, weights that the file lacks would stay random.
    network = policies.get_policy_class(config.type).from_pretrained(path, config=config, strict=True)
    on_device = {"device_processor": {"device": config.device}}
    processors = policies.make_pre_post_processors(config, path, preprocessor_overrides=on_device)
    if config.type == "diffusion":
        return Diffusion(network, *processors)
    if config.type == "act" and config.temporal_ensemble_coeff is None:
        return ActionChunking(network, *processors)
    return StepByStep(network, *processors)


class _Processed:
    """A network between its two processors."""

    trained_transform = "none"  # LeRobot clips no action.

    def __init__(self, network: Any, before: Any, after: Any) -> None:
        self._network, self._config, self._before, self._after = network, network.config, before, after

    def _inputs(self, obs: Any) -> dict[str, Any]:
        from lerobot.envs.utils import prepare_canonical_observation, preprocess_observation

        if not isinstance(obs, Mapping):
            raise InputError(
                "a LeRobot policy needs a Dict of observations, with keys such as agent_pos and pixels. "
                "For gym-pusht, give the environment `kwargs: {obs_type: pixels_agent_pos}`."
            )
        if "task" not in obs and self._config.type not in _NEED_NO_INSTRUCTION:
            raise InputError(
                f"a {self._config.type} policy may follow an instruction, and the observations have none. "
                "Give the environment a wrapper that adds it as text, under the key `task`."
            )
        if "robot_state" in obs and "observation.robot_state" not in self._config.input_features:
            raise InputError(
                "the observations have LIBERO's raw `robot_state`. LeRobot's processor for that simulator makes the "
                "policy's state from it and turns the images by 180°, and it is not saved with the policy. "
                "Give the environment a wrapper that does the same, and gives `agent_pos` in its place."
            )
        # LeRobot's own simulators give their observations under the names that its datasets have.
        is_canonical = any(key.startswith("observation.") for key in obs)
        prepare = prepare_canonical_observation if is_canonical else preprocess_observation
        batch = prepare({key: values for key, values in obs.items() if key != "task"})
        rows = len(next(iter(batch.values())))
        inputs = self._before(batch | {"task": obs["task"].tolist() if "task" in obs else [""] * rows})
        needed = self._config.input_features if self._config.type in _NEED_NO_INSTRUCTION else ()
        if missing := [name for name in needed if name not in inputs]:
            raise InputError(
                f"it needs {missing[0]}, and the environment gives {sorted(batch)}. "
                "Give the environment the `kwargs` that the policy was trained with, such as its obs_type."
            )
        return dict(inputs)

    def _actions(self, chunk: Any) -> Array:
        """The processor is given one step at a time, as it is in LeRobot's own evaluation."""
        return np.stack([self._after(step).float().cpu().numpy() for step in chunk.unbind(1)], axis=1)


class ActionChunking(_Processed):
    """ACT, whose chunk follows from the present observation alone."""

    def __init__(self, network: Any, before: Any, after: Any) -> None:
        super().__init__(network, before, after)
        self.trained_chunk = self._config.n_action_steps

    def __call__(self, obs: Any) -> Array:
        return self._actions(self._network.predict_action_chunk(self._inputs(obs)))


class Diffusion(_Processed):
    """Each row has a generator of its own. LeRobot's `noise=` would not do: DDPM draws more at every step."""

    def __init__(self, network: Any, before: Any, after: Any) -> None:
        super().__init__(network, before, after)
        self.trained_chunk = self._config.n_action_steps
        self.views = {"obs": ViewRequirement(timesteps=f"{1 - self._config.n_obs_steps}:0", fill_mode="tile")}

    def __call__(self, views: Mapping[str, Any], seeds: Ints) -> Array:
        import torch

        config, model = self._config, self._network.diffusion
        generators = [torch.Generator().manual_seed(seed) for seed in seeds.tolist()]
        shape = config.horizon, *config.action_feature.shape
        noise = torch.stack([torch.randn(shape, generator=generator) for generator in generators])
        # Oldest first, so that a processor which remembers the state is left with the present one.
        steps = [self._inputs(map_arrays(itemgetter(np.s_[:, k]), views["obs"])) for k in range(config.n_obs_steps)]
        conditioning = model._prepare_global_conditioning(self._stacked(steps))
        noise = noise.to(conditioning)  # It was drawn on the CPU, so that the device does not change it.
        actions = model.conditional_sample(len(seeds), global_cond=conditioning, generator=generators, noise=noise)
        return self._actions(actions[:, config.n_obs_steps - 1 :])  # It predicts from the oldest observation on.

    def _stacked(self, steps: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """[row, step, ...] tensors, and the images as [row, step, camera, channel, height, width]."""
        import torch
        from lerobot.utils.constants import OBS_IMAGES

        batch = {name: torch.stack([step[name] for step in steps], dim=1) for name in self._config.input_features}
        if cameras := self._config.image_features:
            batch[OBS_IMAGES] = torch.stack([batch[name] for name in cameras], dim=2)
        return batch


class StepByStep(_Processed):
    """Any other policy, through `select_action`.

    That keeps one queue and draws from torch's one generator for a whole batch, so a batch holds one episode.
    """

    most_rows = 1

    def __init__(self, network: Any, before: Any, after: Any) -> None:
        from lerobot.processor import bind_relative_anchor

        super().__init__(network, before, after)
        bind_relative_anchor(network, before)

    def reset(self) -> None:
        for part in (self._network, self._before, self._after):
            part.reset()

    def __call__(self, obs: Any, seeds: Ints) -> Array:
        import torch
        from lerobot.processor import policy_output_to_transition, transition_to_policy_action

        with torch.random.fork_rng():
            torch.manual_seed(int(seeds[0]))
            output = self._network.select_action(self._inputs(obs))
        action = transition_to_policy_action(policy_output_to_transition(output))
        return self._actions(action[:, None])[:, 0]
