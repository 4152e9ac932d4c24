"""Serves one environment from another Python, which has NumPy and Gymnasium or the older Gym, and no Rollbook.

It runs as a script there, so it must stay valid for Python 3.8 and import nothing of Rollbook's.
Pickled arrays do not pass between NumPy 1 and 2, so messages hold only built-in types.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

_BUILT_IN = (type(None), bool, int, float, str, bytes, list, tuple, dict)
_PROTOCOL = 4


class _Packer(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        if type(value) in _BUILT_IN:
            return None
        if isinstance(value, Mapping):
            return "plain", dict(value)
        if hasattr(value, "detach"):  # A torch tensor.
            value = value.detach().cpu().numpy()
        if hasattr(value, "__array__") and not isinstance(value, type):
            array = np.asarray(value)
            if array.dtype.kind not in "biuf":
                return "plain", array.tolist()
            return "array", (array.dtype.str, array.shape, array.tobytes(), isinstance(value, np.generic))
        kind: Any = next((kind for kind in _BUILT_IN if isinstance(value, kind)), None)
        return ("other", type(value).__name__) if kind is None else ("plain", kind(value))


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, packed: Any) -> Any:
        form, value = packed
        if form == "array":
            dtype, shape, data, is_scalar = value
            array = np.frombuffer(data, dtype).reshape(shape).copy()
            return array[()] if is_scalar else array
        return type(value, (), {})() if form == "other" else value


def send(file: IO[bytes], message: Any) -> None:
    _Packer(file, _PROTOCOL).dump(message)
    file.flush()


def receive(file: IO[bytes]) -> Any:
    return _Unpacker(file).load()


class _Server:
    """Each public method answers the message of its name."""

    env: Any = None

    def make(self, factory: str | None, name: str | None, kwargs: dict[str, Any]) -> dict[str, Any]:
        self.env = _by_id(str(name), kwargs) if factory is None else _resolve(factory)(**kwargs)
        if callable(self.env.action_space) or hasattr(self.env, "single_action_space"):
            raise TypeError("`env.python` takes a single environment with one agent.")
        return {
            "spaces": [_describe(self.env.observation_space), _describe(self.env.action_space)],
            "limit": _time_limit(self.env),
            "render_mode": getattr(self.env, "render_mode", None),
            "fps": (getattr(self.env, "metadata", None) or {}).get("render_fps"),
        }

    def reset(self, seed: int, options: dict[str, Any] | None) -> Any:
        given = {} if options is None else {"options": options}
        if "seed" in inspect.signature(getattr(self.env, "unwrapped", self.env).reset).parameters:
            answer = self.env.reset(seed=seed, **given)
        else:  # Before version 0.22, Gym took the seed apart.
            self.env.seed(seed)
            answer = self.env.reset(**given)
        return answer if self._has_info(answer) else (answer, {})

    def step(self, action: Any) -> Any:
        answer = self.env.step(action)
        if len(answer) != 4:
            return answer
        obs, reward, done, info = answer
        truncated = bool(done and info.get("TimeLimit.truncated"))
        return obs, reward, bool(done) and not truncated, truncated, info

    def render(self) -> Any:
        return self.env.render()

    def _has_info(self, answer: Any) -> bool:
        if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping)):
            return False
        space = _describe(self.env.observation_space)  # An observation may itself be a pair that ends in a dict.
        return not (space["type"] == "Tuple" and _fits(space, answer))


def _fits(space: dict[str, Any], value: Any) -> bool:
    if space["type"] == "Tuple":
        return isinstance(value, tuple) and len(value) == len(space["parts"]) and all(map(_fits, space["parts"], value))
    if space["type"] == "Dict":
        return isinstance(value, Mapping) and set(value) == {key for key, _ in space["parts"]}
    return not isinstance(value, (tuple, Mapping))


def _resolve(reference: str) -> Any:
    module, _, path = reference.partition(":")
    found = importlib.import_module(module)
    for name in path.split("."):
        found = getattr(found, name)
    return found


def _by_id(reference: str, kwargs: dict[str, Any]) -> Any:
    """From Gymnasium, or else from the older Gym."""
    module, _, name = reference.rpartition(":")
    if module:
        importlib.import_module(module)
    libraries = []
    for library in ("gymnasium", "gym"):
        with contextlib.suppress(ImportError):
            libraries.append(importlib.import_module(library))
    if not libraries:
        raise ImportError("an `id` needs Gymnasium or Gym, and this Python has neither.")
    for each in libraries:
        with contextlib.suppress(each.error.Error):
            each.spec(name)
            break
    return each.make(name, **kwargs)


def _describe(space: Any) -> dict[str, Any]:
    """The name of its class in Gymnasium, and what that is built from."""
    names = {kind.__name__ for kind in type(space).__mro__}
    if "Dict" in names:
        return {"type": "Dict", "parts": [(key, _describe(part)) for key, part in space.spaces.items()]}
    if "Tuple" in names:
        return {"type": "Tuple", "parts": [_describe(part) for part in space.spaces]}
    fields = {
        "Box": ("low", "high"),
        "Discrete": ("n", "start"),
        "MultiDiscrete": ("nvec", "start"),
        "MultiBinary": ("n",),
        "Text": ("max_length", "min_length"),
    }
    for name in names & fields.keys():
        kwargs = {key: getattr(space, key) for key in fields[name] if hasattr(space, key)}
        if name in ("Box", "MultiDiscrete"):
            kwargs["dtype"] = np.dtype(space.dtype).name
        if name == "Text":
            kwargs["charset"] = space.characters
        return {"type": name, "kwargs": kwargs}
    raise TypeError(f"Rollbook cannot store a {type(space).__name__} space. A wrapper can convert it.")


def _time_limit(env: Any) -> int | None:
    limits = []
    while env is not None:
        limits.append(getattr(env, "__dict__", {}).get("_max_episode_steps"))
        env = getattr(env, "__dict__", {}).get("env")
    return min((int(limit) for limit in limits if limit), default=None)


def _end_with(parent: int) -> None:
    """Even in the middle of a step, and with whatever this process has started."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)


def _serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    requests, answers, server = os.fdopen(descriptor, "rb"), os.fdopen(os.dup(descriptor), "wb"), _Server()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, *arguments = receive(requests)
            try:
                value, error = getattr(server, method)(*arguments), None
            except (Exception, SystemExit) as raised:
                frames = [frame for frame in traceback.extract_tb(raised.__traceback__) if frame.filename != __file__]
                lines = traceback.format_list(frames) + traceback.format_exception_only(type(raised), raised)
                value, error = isinstance(raised, ImportError), "".join(lines).rstrip()
            send(answers, (value, error, time.process_time()))
    if hasattr(server.env, "close"):
        server.env.close()


if __name__ == "__main__":
    sys.path.insert(0, os.getcwd())
    _serve(int(sys.argv.pop()))
