"""Decides whether a rollout gets hosts, starts them, and makes sure that they hold the driver's own simulator."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import cloudpickle
import psutil

from ....storage.errors import RollbookError
from ...environments.innermost import layers_of
from ...environments.simulator import Simulator
from ...support.attempts import current_attempt
from ...support.memory import spare_bytes
from ...support.secrets import scrub
from ..arrangement import MOST_WAITING_HOSTS, Arrangement, best_hosts, hosts_pay
from ..callbacks import reaches_environments
from ..costs import Costs
from ..recipe import Recipe
from ..trial import Trial, are_alike
from .constants import changeable_packages, first_changed, is_library, read_constants
from .group import Host, HostGroup
from .host import Order, Ready, describe
from .launcher import CAN_FORK, Machine, current_machine

_ONE_PROCESS = "this simulates in one process, since"
_EXIT_SECONDS = 2.0
_GAME_STEPS, _WORTH_WARMING_STEPS = 1000, 8000
_HOST_BYTES = 64 << 20


class _UnsuitedError(Exception):
    """Its text finishes `_ONE_PROCESS`."""


@contextmanager
def hosts_for(recipe: Recipe, episodes: int, costs: Costs, simulators: list[Simulator]) -> Iterator[list[HostGroup]]:
    """The groups of hosts that are to run these episodes, or none if this process is to.

    Args:
        simulators: Holds one instance. It is left empty if hosts take over, and otherwise holds at least one.
    """
    machine, hosts = current_machine(), list[Host]()
    is_needed = machine.isolates and (recipe.records_errors or current_attempt().after_crash)
    groups: list[HostGroup] = []
    try:
        try:
            if arrangement := _arrange(recipe, episodes, costs, machine, simulators[0], is_needed=is_needed):
                groups = _hire(recipe, arrangement, costs.trial, simulators, hosts, is_needed=is_needed)
        except _UnsuitedError as error:
            machine.launcher.refusals[recipe.environment.code.token] = str(error)
            machine.note(f"{_ONE_PROCESS} {error}")
            _dismiss(hosts)
            simulators[:] = simulators or [recipe.environment.make()]
        yield groups
    finally:
        _dismiss(hosts)


def warm_up(recipe: Recipe, episodes: int) -> None:
    """Atari's wrappers take seconds to import, and its games are known to be long. So that begins before any timing."""
    machine, spec = current_machine(), recipe.environment
    is_long = episodes * min(spec.max_steps or _GAME_STEPS, _GAME_STEPS) >= _WORTH_WARMING_STEPS
    if CAN_FORK and machine.cores > 1 and "ale_py" in spec.packages and is_long and not recipe.native:
        named = (code.target.partition(":")[0] for code in spec.wrappers if not (code.is_live or code.modules))
        machine.launcher.warm_up(["ale_py", *named])


def _arrange(
    recipe: Recipe, episodes: int, costs: Costs, machine: Machine, first: Simulator, *, is_needed: bool
) -> Arrangement | None:
    # With `num_envs: 1` it may stand for one robot, and a host would add nothing but isolation.
    may_help = machine.cores and recipe.num_envs != 1 and episodes > 1 and costs.is_plain and not costs.is_only_one
    if not CAN_FORK or first.borrowed or not (is_needed or may_help):
        return None
    costs, cores = replace(costs, is_alone=first.alone), max(machine.cores, 1)
    most = max(recipe.num_envs or MOST_WAITING_HOSTS, 2 * cores) if may_help else 1
    arrangement = best_hosts(recipe, episodes, costs, cores, most)
    if not is_needed and not hosts_pay(recipe, episodes, costs, arrangement):
        return None
    if recipe.callbacks and (first.reporters.reporters or reaches_environments(recipe.callbacks)):
        machine.note(
            f"{_ONE_PROCESS} its callbacks may look at the environment, by `base_env`, `worker` or a reporter."
        )
        return None
    if not is_needed and (refusal := machine.launcher.refusals.get(recipe.environment.code.token)):
        raise _UnsuitedError(refusal)
    return arrangement


def _hire(
    recipe: Recipe,
    arrangement: Arrangement,
    trial: Trial | None,
    simulators: list[Simulator],
    hosts: list[Host],
    *,
    is_needed: bool,
) -> list[HostGroup]:
    """Adds each host to `hosts` as it starts, so that the caller can end them whatever happens."""
    machine, spec, first = current_machine(), recipe.environment, simulators[0]
    modules = _modules_of(recipe, first)
    packages = changeable_packages(modules)
    packed = _pack(recipe)
    while simulators:
        simulators.pop().close()
    installed = sorted(name for name in modules if is_library(name.partition(".")[0]))
    count = min(arrangement.groups * arrangement.hosts, arrangement.width)
    bounds = [math.ceil(arrangement.width * place / count) for place in range(count + 1)]
    orders = [Order(packed, range(*pair), is_exact=bool(recipe.num_envs)) for pair in pairwise(bounds)]
    try:
        # The first ones show whether the others are worth starting, and how many will fit.
        for order in orders[: 2 * max(machine.cores, 1)]:
            is_tried = not is_needed and len(hosts) < 2
            hosts.append(
                Host(machine, installed, replace(order, trial=trial, packages=packages) if is_tried else order)
            )
        readies = [host.wait_until_ready() for host in hosts]
        if not is_needed:
            _compare(first, packages, trial, readies[:2])
        for order in _fitting(orders[len(hosts) :], hosts[0], machine):
            hosts.append(Host(machine, installed, order))
        for host in hosts[len(readies) :]:
            host.wait_until_ready()
    except RollbookError as error:
        if is_needed:
            raise
        lines = str(error).splitlines()
        raise _UnsuitedError(
            f"another could not build its environment: {' '.join(dict.fromkeys([lines[0], lines[-1]]))}"
        ) from None
    machine.launcher.most_hosts = max(machine.launcher.most_hosts, len(hosts))
    if own := sorted(module.name for code in (spec.code, *spec.wrappers) for module in code.modules):
        machine.note(f"simulators run in processes of their own. Each imports {own[0]} anew, and runs its top level.")
    cut = math.ceil(len(hosts) / arrangement.groups)
    return [HostGroup(part) for part in (hosts[:cut], hosts[cut:]) if part]


def _pack(recipe: Recipe) -> bytes:
    try:
        return bytes(cloudpickle.dumps((recipe.environment, recipe.reset_options)))
    except Exception as error:
        raise _UnsuitedError(scrub(f"its environment cannot be pickled ({error}). Name a factory instead.")) from None


def _modules_of(recipe: Recipe, first: Simulator) -> set[str]:
    """Those that the environment is known to run."""
    spec = recipe.environment
    codes = [spec.code, *spec.wrappers]
    classes = {kind.__module__ for layer in (*layers_of(first.env), first.core) for kind in type(layer).__mro__}
    live = {str(getattr(code.target, "__module__", "")) for code in codes if code.is_live}
    return classes | live | {module.name for code in codes for module in code.modules} | spec.packages


def _compare(first: Simulator, packages: Sequence[str], trial: Trial | None, readies: Sequence[Ready]) -> None:
    """Raise unless the hosts would make the driver's episodes, and the caller would miss nothing that they do."""
    ready, here = readies[0], read_constants(packages)
    if name := first_changed(here, ready.before, ready.after):
        raise _UnsuitedError(f"{name} has another value here than in a new process. Set it in your factory instead.")
    for name in (name for name, value in ready.before.items() if ready.after.get(name) != value):
        if not is_library(name.partition(".")[0]):
            raise _UnsuitedError(
                f"running it changes {name}, which your program may read. Name a factory by module:name."
            )
    if ready.description != describe(first):
        raise _UnsuitedError("a new process gives its environment other spaces, wrappers or limits.")
    # Chance that differs from host to host does no harm. Hosts that shared a stream of it would repeat each other.
    is_random = len(readies) > 1 and trial and not are_alike(ready.outcomes[0], readies[1].outcomes[0])
    if trial and not is_random and not all(are_alike(trial.outcome, outcome) for outcome in ready.outcomes):
        raise _UnsuitedError("another does not repeat the steps that its environment took in this one.")


def _fitting(orders: Sequence[Order], host: Host, machine: Machine) -> Sequence[Order]:
    """Each is taken to need what `host` and its children do. Half of the free memory is left for others."""
    if not orders:
        return orders
    try:
        process = psutil.Process(host.pid)
        each = max(sum(own.memory_full_info().uss for own in (process, *process.children(True))), _HOST_BYTES)
    except psutil.Error:
        each = _HOST_BYTES
    if (count := max(spare_bytes(), 0) // 2 // each) < len(orders):
        machine.note(f"fewer simulators run at once than would pay, since each may take {each / 2**30:.1f} GiB.")
    return orders[:count]


def _dismiss(hosts: list[Host]) -> None:
    """They get a moment to close their simulators and files."""
    deadline = time.monotonic() + _EXIT_SECONDS
    for host in hosts:
        host.dismiss()
    while hosts:
        hosts.pop().end(deadline)
