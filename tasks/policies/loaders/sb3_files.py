"""Reads the files that Stable-Baselines3 saves. They are pickles, so reading one runs its code.

Only the policy is rebuilt. Loading the whole algorithm would allocate its replay buffer, reseed the
global generators, and unpickle schedules that work under one Python version alone.
"""

import base64
import io
import json
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from ....storage.errors import InputError
from ....storage.extras import require


class _Saved:
    """Stands in for an object of Gym's, or a random generator, and keeps its attributes."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


class _Unpickler(pickle.Unpickler):
    """Needs no Gym, whose generators today's NumPy could not read anyway."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "gym" or module.startswith("numpy.random"):
            return type(name, (_Saved,), {"_generator_ctor": _Saved})
        return super().find_class(re.sub(r"^numpy\.core\b", "numpy._core", module), name)


def _space(saved: Any) -> Any:
    """A new Gymnasium space like a saved one of Gym's or Gymnasium's, whose generator was not read."""
    fields = vars(saved)
    if "low" in fields:
        return spaces.Box(fields["low"], fields["high"], dtype=fields["dtype"])
    if "nvec" in fields:
        return spaces.MultiDiscrete(fields["nvec"], start=fields.get("start"))
    if "spaces" in fields:
        return spaces.Dict([(key, _space(part)) for key, part in fields["spaces"].items()])
    if type(saved).__name__ == "MultiBinary":
        return spaces.MultiBinary(fields["n"])
    return spaces.Discrete(fields["n"], start=fields.get("start", 0))


def read_policy(path: str) -> Any:
    """The torch module that acts, from a model's zip."""
    require("stable_baselines3", "sb3", "A Stable-Baselines3 model")
    import torch

    with zipfile.ZipFile(path) as archive:
        if not {"data", "policy.pth"} <= set(archive.namelist()):
            raise InputError(f"{path} is not a Stable-Baselines3 model: it lacks `data` or `policy.pth`.")
        data = json.loads(archive.read("data"))
        weights = torch.load(io.BytesIO(archive.read("policy.pth")), map_location="cpu", weights_only=True)

    def item(key: str) -> Any:
        if isinstance(value := data[key], dict) and ":serialized:" in value:
            return _Unpickler(io.BytesIO(base64.b64decode(value[":serialized:"]))).load()
        return value

    if data["policy_class"].get("__module__", "").startswith("sb3_contrib"):
        require("sb3_contrib", "sb3", "This model")
    kind, options = item("policy_class"), dict(item("policy_kwargs"))
    options = {key: value for key, value in options.items() if key not in ("device", "sde_net_arch")}
    if data.get("use_sde"):
        options["use_sde"] = True
    if "mlp_extractor" in " ".join(weights):
        options, weights = _unshared(options, weights)
    if kind.__name__.startswith("ARS"):  # Before sb3-contrib 1.7, a linear policy's one layer had no number.
        weights = {re.sub(r"^action_net\.(?=weight|bias)", "action_net.0.", key): item for key, item in weights.items()}
    shown = _space(item("observation_space")), _space(item("action_space"))
    with torch.random.fork_rng(devices=[]):
        policy = kind(*shown, **options) if kind.__name__.startswith("ARS") else kind(*shown, lambda _: 0.0, **options)
    policy.load_state_dict(weights)
    return policy


def _unshared(options: dict[str, Any], weights: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Before version 1.8, actor and critic could share layers. Each is given its own copy."""
    layers = options.get("net_arch")
    if isinstance(layers, list) and layers and isinstance(layers[-1], dict):
        options = {**options, "net_arch": {net: layers[:-1] + layers[-1].get(net, []) for net in ("pi", "vf")}}
    shared = sum(".shared_net." in key for key in weights)  # Two arrays a layer, and two modules a layer.
    result = {}
    for key, values in weights.items():
        if (found := re.fullmatch(r"mlp_extractor\.(shared|policy|value)_net\.(\d+)\.(\w+)", key)) is None:
            result[key] = values
        elif found[1] == "shared":
            result |= {f"mlp_extractor.{net}_net.{found[2]}.{found[3]}": values for net in ("policy", "value")}
        else:
            result[f"mlp_extractor.{found[1]}_net.{int(found[2]) + shared}.{found[3]}"] = values
        if key.startswith("features_extractor."):
            result |= {f"{net}_{key}": weights.get(f"{net}_{key}", values) for net in ("pi", "vf")}
    return options, result


class Normalizer:
    """What a VecNormalize does to observations, with its statistics frozen."""

    def __init__(self, saved: Any) -> None:
        statistics = saved.obs_rms if saved.norm_obs else {}
        by_key = statistics if isinstance(statistics, dict) else {None: statistics}
        self._clip = saved.clip_obs
        self._parts = {key: (part.mean.copy(), np.sqrt(part.var + saved.epsilon)) for key, part in by_key.items()}

    @staticmethod
    def read(path: str) -> "Normalizer":
        require("stable_baselines3", "sb3", "A VecNormalize file")
        saved = _Unpickler(io.BytesIO(Path(path).read_bytes())).load()
        if not hasattr(saved, "norm_obs"):
            raise InputError(f"{path} holds a {type(saved).__name__}, and not what VecNormalize.save writes.")
        return Normalizer(saved)

    @property
    def shapes(self) -> dict[str | None, tuple[int, ...]]:
        """Of the observations, under None or under their keys."""
        return {key: mean.shape for key, (mean, _) in self._parts.items()}

    def __call__(self, obs: Any) -> Any:
        parts = dict(obs) if isinstance(obs, dict) else {None: obs}
        for key, (mean, std) in self._parts.items():
            if key not in parts or parts[key].shape[1:] != mean.shape:
                found = {name: values.shape[1:] for name, values in parts.items()}
                raise InputError(
                    f"its normalization statistics have the shape {self.shapes.get(None, self.shapes)}, "
                    f"but observations have {found.get(None, found)}."
                )
            parts[key] = np.clip((parts[key] - mean) / std, -self._clip, self._clip).astype(np.float32)
        return parts.get(None, parts)
