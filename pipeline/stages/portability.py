"""Whether a recipe's shards go whole to Dask workers on this machine, although the job asked for none.

Hosts spread only simulators. Workers also spread a policy that computes on the CPU, and loops that have no hosts.
But each must load its own copy of everything, so whatever may tie the code to the driver's process keeps it there.
"""

import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import psutil

from ...storage.errors import RollbookError
from ...storage.store import Store
from ...tasks.rollout.arrangement import MOST_WAITING_HOSTS, best_hosts, local_seconds_a_step
from ...tasks.rollout.costs import Costs
from ...tasks.rollout.hosts.constants import Constants, changeable_packages, first_changed, is_library, read_constants
from ...tasks.rollout.recipe import Recipe
from ...tasks.rollout.spot_check.sample import Budget, StoredShard
from ...tasks.rollout.task import spot_check
from ...tasks.support.memory import spare_bytes
from ...tasks.support.process_state import loaded_torch
from ...tasks.usercode.importer import imported_by_caller

T = TypeVar("T")

# Workers must save this long, or they are not worth their start.
WORTH_WORKERS_SECONDS = 6.0

_SHARD_BYTES = 256 << 20  # What a worker holds beyond what the driver does, while it makes a shard.
_TRIAL = Budget(episodes=4, steps=400)

_agreed: set[str] = set()  # In a worker, the tokens of the environments that it has compared with the driver's.


class NotPortableError(RollbookError):
    """A worker has stored nothing, and the driver must do the work."""


def seconds_saved(recipe: Recipe, episodes: int, costs: Costs, cpu_seconds_each: float, cores: int) -> float:
    """By workers, for one dataset. `cpu_seconds_each` is for an episode of a loop that has no hosts."""
    if not costs.is_plain:
        return episodes * cpu_seconds_each * (1 - 1 / cores)
    here = local_seconds_a_step(recipe, episodes, costs)
    if recipe.num_envs != 1:
        here = min(here, best_hosts(recipe, episodes, costs, cores, max(MOST_WAITING_HOSTS, 2 * cores)).seconds_a_step)
    if costs.waits or costs.policy_cpu_share < 0.5:  # More copies of a server's client gain nothing.
        return 0.0
    each = max(episodes * min(costs.datasets, cores) // cores, 1)
    there = local_seconds_a_step(recipe, each, costs) / min(cores, episodes * costs.datasets)
    return (0.85 * here - there) * episodes * costs.assured_steps


def obstacle(recipe: Recipe, costs: Costs, cores: int) -> str | None:
    """Why it must stay in the driver, if it must. Ask only once the driver has loaded the recipe."""
    if getattr(sys, "frozen", False) or not sys.executable:
        return "this program has no Python interpreter to start workers with"
    if cores * (psutil.Process().memory_info().rss + _SHARD_BYTES) > spare_bytes() // 2:
        return "a copy for each core would take over half of the free memory"
    if recipe.has_own_environment and (recipe.num_envs == 1 or recipe.native or costs.is_only_one):
        return "its environment may not allow a second instance"
    modules = (module.name for code in recipe.codes for module in code.modules)
    if recipe.callbacks or any(code.is_live for code in recipe.codes) or any(map(imported_by_caller, modules)):
        return "its callbacks, live objects or modules may share state with your program"
    if (torch := loaded_torch()) is not None and torch.get_default_dtype() != torch.float32:
        return "your program has changed torch's default dtype"
    return None


def packages_of(recipe: Recipe) -> list[str]:
    """The installed ones that the caller may have changed."""
    return [name for name in changeable_packages({"gymnasium", *recipe.packages}) if is_library(name)]


def if_alike(
    recipe: Recipe, packages: Sequence[str], drivers: Constants, repeats: Callable[[], bool], call: Callable[[], T]
) -> T:
    """Runs in a worker, which must have the driver's simulator. `repeats` tries steps that the driver has made."""
    if (token := recipe.environment.code.token) not in _agreed:
        before = read_constants(packages)
        try:
            does_repeat = repeats()  # This also imports all that the simulator needs.
        except RollbookError as error:
            raise NotPortableError(f"a worker cannot load it ({str(error).splitlines()[-1]})") from None
        if name := first_changed(drivers, before, read_constants(packages)):
            raise NotPortableError(f"{name} has another value here than in a new process")
        if not does_repeat:
            raise NotPortableError("a worker does not repeat the steps that were made here")
        _agreed.add(token)
    return call()


def repeats_shard(store: Store, recipe: Recipe, shard: StoredShard) -> bool:
    return not spot_check(store, recipe, [shard], _TRIAL, ())


def uses_gpu(recipe: Recipe) -> bool:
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
