"""Whether a recipe's shards may be made in a local worker process, although the job did not ask for any.

A worker must make the episodes that the driver would, and the caller must not miss anything that the code does.
So whatever may tie the code to the driver's process keeps it there. And each worker first replays a sample of
a shard that the driver has made, which shows what no inspection can, such as a setting that the caller has changed.
"""

import os
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import FunctionType

from ...storage.keys import content_key
from ...storage.store import Store
from ...tasks.rollout.costs import Costs
from ...tasks.rollout.recipe import Recipe
from ...tasks.rollout.spot_check.sample import Budget, StoredShard
from ...tasks.rollout.task import Produced, spot_check
from ...tasks.support.process_state import loaded_torch
from ...tasks.support.secrets import scrub
from ...tasks.usercode.importer import imported_by_caller, is_installed
from ..engine.graph import NotPortableError, Portable, Work
from .live_objects import Snapshot, leaving_unchanged
from .shard_plan import ShardCost

_TRIAL = Budget(episodes=4, steps=400)
_NATIVE_TIMING_SECONDS = 0.25  # A native shard that took less was mostly set-up.
_ADVICE = "`--cluster local` would use every core"
_ONE_INSTANCE = f"its environment may not allow a second instance. If it does, {_ADVICE}."


class Portability:
    """Of one recipe."""

    def __init__(self, store: Store, recipe: Recipe, *, may_replay: bool) -> None:
        self._store, self._recipe, self._may_replay = store, recipe, may_replay
        # The checkpoints of a sweep share one trial.
        loaders = [code.token if code.is_live else code.target for code in recipe.codes]
        self._family = content_key(recipe.environment.key, recipe.vectorization, loaders)
        self._lasting_obstacle = cache(self._find_obstacle)

    def obstacle(self) -> str | None:
        """It finishes "this simulates on one core, since". Ask only once the driver has loaded the recipe."""
        is_past_pilot = len(self._recipe.widths) > 1
        return _ONE_INSTANCE if is_past_pilot and self._may_be_unique else self._lasting_obstacle()

    @property
    def _may_be_unique(self) -> bool:
        """The user's own environment may stand for one robot or one port, until the driver has built two at once."""
        return self._recipe.has_own_environment and max(self._recipe.widths, default=1) == 1

    def of_shard(self, key: str, episodes: range, call: Callable[[], Produced], costs: Costs) -> Portable:
        def seconds_each(made: Produced) -> float:
            is_telling = not self._recipe.native or made.cpu_seconds > _NATIVE_TIMING_SECONDS
            return ShardCost.of(made, len(episodes), costs).cpu_seconds_each if is_telling else 0.0

        call, trial = partial(leaving_unchanged, self._recipe.codes, call), partial(self._trial, key, episodes)
        return Portable(self._family, len(episodes), call, self.obstacle, seconds_each, trial)

    def _trial(self, key: str, episodes: range, made: Produced) -> Work | None:
        if self._may_be_unique:
            return None
        replay = partial(_replay, self._store, self._recipe, StoredShard(key, episodes, episodes, made.entries))
        return Work(content_key("trial", key), partial(leaving_unchanged, self._recipe.codes, replay))

    def _find_obstacle(self) -> str | None:
        recipe = self._recipe
        if os.name != "posix":
            return f"workers start by themselves only on Linux and macOS. {_ADVICE}."
        if getattr(sys, "frozen", False) or not sys.executable:
            return "this program has no Python interpreter to start workers with."
        if _uses_gpu(recipe):
            return "it uses a GPU, where each worker process would load a copy of the model."
        if recipe.has_own_environment and (recipe.num_envs == 1 or recipe.native):
            return _ONE_INSTANCE
        if recipe.runs_own_code and not self._may_replay:
            return f"`check: false` forbids trying its episodes in a worker process. {_ADVICE}."
        try:
            held = {module for code in recipe.codes if code.is_live for module in Snapshot(code).modules}
        except Exception as error:
            return scrub(f"its live objects cannot be sent to a worker process ({error}). Give a factory instead.")
        if tie := next(_ties_to_caller(recipe, held - {"__main__"}), None):
            return f"{tie}. {_ADVICE}, with a copy of the code in each process."
        return None


def _replay(store: Store, recipe: Recipe, shard: StoredShard) -> None:
    """Runs in a worker."""
    for side, discrepancy in spot_check(store, recipe, [shard], _TRIAL, ()).items():
        raise NotPortableError(f"does not repeat what the {side} did in this one: {discrepancy.difference}.")


def _ties_to_caller(recipe: Recipe, held: set[str]) -> Iterator[str]:
    """`held` names the modules that its live objects would have a worker import."""
    if recipe.callbacks is not None:
        yield "its callbacks may keep something in this process"
    own = {module.name for code in recipe.codes for module in code.modules if imported_by_caller(module.name)}
    for name in sorted(own | {name for name in held if not _is_library(_package_of(name))}):
        yield f"your program has imported {name} itself, and may share state with it"
    for name in _patched({"gymnasium", "rollbook", *recipe.packages, *map(_package_of, held)}):
        yield f"your program has replaced {name}"
    if (torch := loaded_torch()) is not None and torch.get_default_dtype() != torch.float32:
        yield "your program has changed torch's default dtype"


def _patched(packages: set[str]) -> Iterator[str]:
    """The functions and methods of these installed packages that the caller has replaced with its own."""
    for name, module in list(sys.modules.items()):
        package = _package_of(name)
        if package not in packages or not _is_library(package):
            continue
        members = dict(getattr(module, "__dict__", {}))
        for kind in [value for value in members.values() if issubclass(type(value), type) and value.__module__ == name]:
            members |= {f"{kind.__name__}.{method}": value for method, value in vars(kind).items()}
        for member, value in members.items():
            if type(value) is FunctionType and _is_callers(str(value.__globals__.get("__name__"))):
                yield f"{name}.{member}"


def _is_library(package: str) -> bool:
    if package == "rollbook" or package in sys.stdlib_module_names:
        return True
    return is_installed(getattr(sys.modules.get(package), "__file__", None) or "")


def _is_callers(module: str) -> bool:
    return module == "__main__" or (imported_by_caller(module) and not _is_library(_package_of(module)))


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _uses_gpu(recipe: Recipe) -> bool:
    """By what the job says, or by what a framework has done in this process."""
    devices = [policy.device for policy in recipe.all_policies]
    devices += [(code.kwargs or {}).get("device") for code in recipe.codes]
    if any(str(device).startswith(("cuda", "mps", "xpu", "gpu")) for device in devices):
        return True
    if (torch := loaded_torch()) is not None:
        uses_apples = torch.backends.mps.is_available() and torch.mps.current_allocated_memory()
        if torch.cuda.is_initialized() or uses_apples:
            return True
    if (jax := sys.modules.get("jax")) is not None and jax.default_backend() != "cpu":
        return True
    if (onnxruntime := sys.modules.get("onnxruntime")) is not None and onnxruntime.get_device() != "CPU":
        return True
    tensorflow = sys.modules.get("tensorflow")
    return tensorflow is not None and bool(tensorflow.config.get_visible_devices("GPU"))
