"""A callback for Stable-Baselines3. Importing this imports that library."""

import shutil
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from ...storage.errors import InputError
from ...storage.extras import require
from ..words import with_interval
from .answers import Evaluation
from .training import evaluate

_callbacks = require("stable_baselines3.common.callbacks", "sb3", "EvalCallback")
_vector = require("stable_baselines3.common.vec_env", "sb3", "EvalCallback")
_SUCCESS = "info.is_success"


class EvalCallback(_callbacks.EventCallback):  # type: ignore[name-defined,misc]
    """Stands in for Stable-Baselines3's `EvalCallback`, with its arguments, logs and files, and adds intervals.

    Args:
        eval_env: What `rollout` takes, an environment, or a `DummyVecEnv`, whose first environment is used.
        store: Keeps each evaluation as a dataset, named as `<name>-<step>` and tagged with its step.
        keys: Further keywords of `evaluate`, such as `seed` or `tags`.

    Attributes:
        last: The latest `Evaluation`. Without a `store`, its episodes last until the next one.
    """

    def __init__(
        self,
        eval_env: Any,
        callback_on_new_best: Any = None,
        callback_after_eval: Any = None,
        n_eval_episodes: int = 5,
        eval_freq: int = 10_000,
        log_path: str | Path | None = None,
        best_model_save_path: str | Path | None = None,
        deterministic: bool = True,
        render: bool = False,
        verbose: int = 1,
        warn: bool = True,
        *,
        store: str | Path | None = None,
        name: str = "eval",
        **keys: Any,
    ) -> None:
        super().__init__(callback_after_eval, verbose=verbose)
        if render:
            raise InputError("render: give a `store`, and watch any episode afterwards with `rollbook replay --video`.")
        self.callback_on_new_best, self.n_eval_episodes, self.eval_freq = (
            callback_on_new_best,
            n_eval_episodes,
            eval_freq,
        )
        self.log_path, self.best_model_save_path, self.deterministic = log_path, best_model_save_path, deterministic
        self.best_mean_reward = self.last_mean_reward = -np.inf
        self.last: Evaluation | None = None
        self._store, self._name, self._keys = store, name, _environment_keys(eval_env) | keys
        self._scratch: str | None = None
        self._history: dict[str, list[Any]] = {}
        if callback_on_new_best is not None:
            callback_on_new_best.parent = self

    def _init_callback(self) -> None:
        for folder in filter(None, (self.log_path, self.best_model_save_path)):
            Path(folder).mkdir(parents=True, exist_ok=True)
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.init_callback(self.model)

    def _on_step(self) -> bool:
        if self.eval_freq <= 0 or self.n_calls % self.eval_freq:
            return True
        self.last = self._evaluate()
        self.last_mean_reward, goes_on = self.last.mean, True
        self._log(self.last)
        if self.last_mean_reward > self.best_mean_reward:
            self.best_mean_reward = self.last_mean_reward
            if self.best_model_save_path is not None:
                self.model.save(Path(self.best_model_save_path) / "best_model")
            if self.callback_on_new_best is not None:
                goes_on = self.callback_on_new_best.on_step()
        return bool(goes_on and self._on_event())

    def _evaluate(self) -> Evaluation:
        if self._scratch is not None:
            shutil.rmtree(self._scratch, ignore_errors=True)
        keys: dict[str, Any] = self._keys | {"tags": {**self._keys.get("tags", {}), "step": self.num_timesteps}}
        found: Evaluation = evaluate(
            policy={"object": self.model, "deterministic": self.deterministic},
            episodes=self.n_eval_episodes,
            store=self._store,
            name=f"{self._name}-{self.num_timesteps}",
            **keys,
        )
        self._scratch = found.dataset.store if self._store is None else None
        return found

    def _log(self, found: Evaluation) -> None:
        episodes = list(found.dataset)
        row = {
            "results": [own["reward"].sum() for own in episodes],
            "ep_lengths": [len(own["reward"]) for own in episodes],
        }
        self.logger.record("eval/mean_reward", found.mean)
        for end, value in zip(("low", "high"), found.interval or (), strict=False):
            self.logger.record(f"eval/mean_reward_{end}", value)
        self.logger.record("eval/mean_ep_length", np.mean(row["ep_lengths"]))
        if _SUCCESS in found.dataset.columns:
            row["successes"] = [own[_SUCCESS][-1] == 1 for own in episodes]
            self.logger.record("eval/success_rate", np.mean(row["successes"]))
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)
        if self.verbose:
            mean, ends = with_interval(found.mean, found.interval)
            print(f"Eval num_timesteps={self.num_timesteps}, mean return {mean} (95% interval {ends})")
        if self.log_path is not None:
            for key, values in {"timesteps": self.num_timesteps, **row}.items():
                self._history.setdefault(key, []).append(values)
            arrays: dict[str, Any] = self._history
            np.savez(Path(self.log_path) / "evaluations", **arrays)

    def update_child_locals(self, locals_: dict[str, Any]) -> None:
        if self.callback:
            self.callback.update_locals(locals_)


class _Borrowed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The caller's own environment, which must outlive each evaluation."""

    def close(self) -> None:
        pass


def _environment_keys(env: Any) -> dict[str, Any]:
    """A live model brings its own normalization and stacked frames, so those wrappers are taken off."""
    while isinstance(
        env, _vector.VecNormalize | _vector.VecFrameStack | _vector.VecMonitor | _vector.VecTransposeImage
    ):
        env = env.venv
    if isinstance(env, _vector.DummyVecEnv):
        env = env.envs[0]
    elif isinstance(env, _vector.VecEnv):
        raise InputError(
            f"eval_env: a {type(env).__name__} cannot be used. Give a function that makes one environment."
        )
    if not isinstance(env, gymnasium.Env):
        return {"env": env}
    # There is one instance, so episodes take turns on it.
    return {"env": lambda: _Borrowed(env), "num_envs": 1, "threads": 1, "check": False}
