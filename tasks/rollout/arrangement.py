"""How many environments run at once, and in how many processes, going by what they and the policy cost."""

import math
from dataclasses import dataclass

from .costs import FULLEST_BATCH, SLOW_CALL_SECONDS, Costs
from .frames import FRAME_BYTES
from .recipe import Recipe

# Hosts must save this long, or they are not worth their start.
WORTH_HOSTS_SECONDS = 1.0
MOST_WAITING_HOSTS = 32

_ROWS_OVER_CALL = 4  # A batch is full once its rows take this many times as long as the call itself.
_ROWS_OVER_TRIP = 20
_ROUND_SECONDS, _ROW_SECONDS = 1e-4, 2e-6  # What the loop itself spends on a call, and on each row.
_MESSAGE_SECONDS, _PIPE_BYTES_A_SECOND = 1e-4, 5e8
_SLOW_BUILD_SECONDS = 0.01
_HIRING_SECONDS = 0.25  # What hosts cost each dataset, even once their launcher runs.
_HELD_BYTES, _HELD_FRAME_BYTES = 512 << 20, 4 << 30  # Of running episodes, before any compression.


@dataclass(frozen=True)
class Arrangement:
    """`groups` take turns with the policy. Each has `hosts` processes, and all together `width` environments."""

    width: int
    hosts: int
    groups: int
    seconds_a_step: float


def local_width(recipe: Recipe, episodes: int, costs: Costs) -> int:
    """For environments in the policy's process. More make a call cheaper a step, but each takes time to build."""
    return _width(recipe, episodes, costs, costs.step_seconds, groups=1)


def local_seconds_a_step(recipe: Recipe, episodes: int, costs: Costs) -> float:
    width = 1 if costs.is_alone else local_width(recipe, episodes, costs)
    return costs.step_seconds + costs.row_seconds + _ROW_SECONDS + (costs.call_seconds + _ROUND_SECONDS) / width


def best_hosts(recipe: Recipe, episodes: int, costs: Costs, cores: int, most_hosts: int) -> Arrangement:
    """The quicker of one group and two, on this many cores and in at most `most_hosts` processes."""
    model = recipe.policy.load()
    can_split = min(episodes, most_hosts, recipe.num_envs or 2) > 1 and not (
        model and (model.keeps_state or model.most_rows)
    )
    options = [_with_hosts(recipe, episodes, costs, cores, most_hosts, groups) for groups in (1, 2)[: 1 + can_split]]
    return min(options, key=lambda option: (option.seconds_a_step, option.groups))


def hosts_pay(recipe: Recipe, episodes: int, costs: Costs, hosts: Arrangement) -> bool:
    local = local_seconds_a_step(recipe, episodes, costs)
    saved = (local - hosts.seconds_a_step) * episodes * costs.assured_steps
    return hosts.seconds_a_step < 0.85 * local and saved > max(WORTH_HOSTS_SECONDS / costs.datasets, _HIRING_SECONDS)


def _with_hosts(recipe: Recipe, episodes: int, costs: Costs, cores: int, most_hosts: int, groups: int) -> Arrangement:
    row_seconds = costs.row_seconds + _ROW_SECONDS + costs.step_bytes / _PIPE_BYTES_A_SECOND
    if costs.waits or costs.is_alone:  # A host for each environment.
        enough = math.ceil(cores * costs.step_seconds / (costs.step_cpu_seconds + _MESSAGE_SECONDS))
        width = min(recipe.num_envs or min(groups * enough, MOST_WAITING_HOSTS), episodes, most_hosts)
        width = min(width, _most_rows(recipe))
        hosts = at_once = math.ceil(width / groups)
    else:
        # A message's round trip costs so much that even a quick policy needs many rows.
        trip = costs.call_seconds + _ROUND_SECONDS + cores * _MESSAGE_SECONDS
        rows = _ROWS_OVER_TRIP * trip / max(costs.step_seconds, 1e-9) if costs.call_seconds < SLOW_CALL_SECONDS else 0
        width = _width(recipe, episodes, costs, costs.step_seconds / cores, groups, rows)
        # Two groups keep up with the policy on fewer cores, and leave it the others.
        busy = costs.step_seconds / (row_seconds + groups * costs.call_seconds / width) if groups > 1 else cores
        hosts = at_once = max(min(cores, math.ceil(2 * busy), width // groups, most_hosts // groups), 1)
    rows = width / groups
    driver = row_seconds + (costs.call_seconds + _ROUND_SECONDS + hosts * _MESSAGE_SECONDS) / rows
    stepping = max(costs.step_seconds / at_once, costs.step_cpu_seconds / cores)
    if groups == 1:
        return Arrangement(width, hosts, 1, driver + stepping)
    waiting_policy = (1 - costs.policy_cpu_share) * (costs.row_seconds + costs.call_seconds / rows)
    cpu = (costs.step_cpu_seconds + driver - waiting_policy) / cores
    return Arrangement(width, hosts, 2, max(driver, cpu, (driver + stepping) / 2))


def _width(recipe: Recipe, episodes: int, costs: Costs, step_seconds: float, groups: int, rows: float = 0) -> int:
    """`step_seconds` is what one more environment adds to a step of all, and `rows` the fewest that a group wants."""
    most = min(episodes, _most_rows(recipe))
    if recipe.num_envs:
        return min(recipe.num_envs, most)
    wanted = groups * max(4 * math.sqrt(episodes), full_batch(costs, step_seconds), rows)
    if costs.build_seconds > _SLOW_BUILD_SECONDS:  # Where one more build costs what it saves in calls.
        calls_seconds = episodes * costs.likely_steps * groups * (costs.call_seconds + _ROUND_SECONDS)
        balance = math.sqrt(calls_seconds / costs.build_seconds)
        wanted = min(wanted, max(balance, groups * costs.step_seconds / max(step_seconds, 1e-9)))
    # A width that divides the episodes evenly. Equally long ones then leave no batch half empty.
    rounds = max(int(episodes / max(wanted, 1)), math.ceil(episodes / (groups * FULLEST_BATCH)))
    held = _HELD_FRAME_BYTES if costs.step_bytes >= FRAME_BYTES else _HELD_BYTES
    fitting = int(held / max(costs.step_bytes * costs.likely_steps, 1))
    return min(max(min(math.ceil(episodes / rounds), fitting), groups), most)


def full_batch(costs: Costs, step_seconds: float) -> int:
    """For a slow policy, the rows that make a call worth its cost. Otherwise 0."""
    if costs.call_seconds * costs.chunk < SLOW_CALL_SECONDS:
        return 0
    return int(min(_ROWS_OVER_CALL * costs.call_seconds / max(costs.row_seconds + step_seconds, 1e-9), FULLEST_BATCH))


def _most_rows(recipe: Recipe) -> int:
    models = [(spec, spec.load()) for spec in recipe.all_policies]
    limits = [limit for spec, model in models if model for limit in (model.most_rows, spec.batch_size) if limit]
    return min(limits, default=1 << 30)
