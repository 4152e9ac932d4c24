"""The environment's side: given the stored seeds and actions, does it answer as it did?"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from gymnasium.vector import AutoresetMode

from ....storage.batch import Array, Batch
from ....storage.doubts import Doubt, Spoils
from ....storage.errors import InputError
from ....storage.shard import read_shard
from ....storage.spaces import flatten
from ...batches.spaces import stack, unstack
from ...environments.innermost import EARLY_ENDINGS, LATE_ENDINGS, same_rewards
from ...environments.native import NativeSimulator
from ...environments.reporters import unheard_reports
from ...environments.simulator import Simulator
from ...support.heartbeat import heartbeat
from ..omission import NO_PARTS, stored_spaces
from ..recipe import Recipe
from ..replay import ABSOLUTE, RELATIVE, Mismatch, applied_actions, check_same_spaces, compare, replay_episode
from ..scenarios import Values
from ..slots import favored_short_slots
from ..stepper import TIME_LIMIT, Answer, LocalStepper
from ..vector_loop import native_seed, native_width
from .discrepancy import Discrepancy
from .sample import Excerpt, Excerpts, read_episodes
from .turns import replay_turns

_EPISODES_TO_DIAGNOSE = 4

_USE_THE_SEED = (
    "Have `reset` call super().reset(seed=seed), and draw every random number from self.np_random. Keep no state in "
    "a class or a module."
)
_LEAKS = (
    "the environment carries state from one episode into the next, or between instances, so results depend on "
    "num_envs and the shard size",
    "Freeze a running normalizer such as NormalizeObservation, or move it into the policy. Choose each start from "
    "self.np_random, and not from a counter. `fresh_env: true` makes every episode a new instance's first, which "
    "mends only a reset that leaves something behind.",
    Spoils.DECISIONS,
)
WANDERS = (
    "the environment does not repeat an episode from its seed and actions",
    f"{_USE_THE_SEED} If it cannot repeat, say `check: false`.",
    Spoils.NOTHING,
)

# Replays one episode in an instance, and says where that first differs.
Replay: TypeAlias = Callable[[Any], str | None]


@dataclass(frozen=True)
class _Replays:
    """`run` takes some of the replays, and runs them in turn, starting with a new instance."""

    replays: Sequence[Replay]
    run: Callable[[Sequence[Replay]], Iterator[str | None]]


def check_environment(recipe: Recipe, sample: Excerpts) -> Discrepancy | None:
    """One instance replays the episodes in another order than they were made in, so any state that it carries shows."""
    has_agents = "" not in sample.excerpts[0].groups
    plan = (_native_replays if recipe.native else _agents_replays if has_agents else _plain_replays)(recipe, sample)
    differences = list(plan.run(plan.replays))
    if differences[-1] is None:
        return None
    # If new instances agree with each other, the difference came from what an instance had run before.
    suspects = plan.replays[len(differences) - 1 :][:_EPISODES_TO_DIAGNOSE]
    repeats = all(list(plan.run([replay])) == list(plan.run([replay])) for replay in suspects)
    cause, remedy, spoils = _LEAKS if repeats and not recipe.environment.fresh else WANDERS
    if recipe.environment.borrowed:  # There are no new instances to tell the two apart.
        cause, remedy = f"{WANDERS[0]}, or carries state from one episode into the next", _USE_THE_SEED
        spoils = Spoils.DECISIONS
    if recipe.callbacks is not None:
        remedy += " Callbacks do not run in a replay, so one that changes the environment has this effect too."
    return Discrepancy(differences[-1], cause, remedy, spoils)


def _until_different(replays: Sequence[Replay], instance: Any) -> Iterator[str | None]:
    for replay in replays:
        try:
            difference = replay(instance)
        except InputError as error:  # It would be refused if it were run now.
            difference = str(error).rstrip(".")
        yield difference
        if difference:
            return


def _plain_replays(recipe: Recipe, sample: Excerpts) -> _Replays:
    spec = recipe.environment

    def run(replays: Sequence[Replay]) -> Iterator[str | None]:
        with spec.opened() as simulators:
            stepper = LocalStepper(spec, recipe.options, simulators)
            yield from _until_different(replays, stepper)

    return _Replays(_each_episode(_replay_one_agent, recipe, sample), run)


def _agents_replays(recipe: Recipe, sample: Excerpts) -> _Replays:
    spec = recipe.environment

    def run(replays: Sequence[Replay]) -> Iterator[str | None]:
        with spec.opened() as simulators:
            is_spent = False

            def instance_for(values: Values) -> Simulator:
                nonlocal is_spent
                if is_spent or spec.varied:
                    spec.renew(simulators, 0, values)
                is_spent = not spec.borrowed and spec.fresh is not False
                return simulators[0]

            yield from _until_different(replays, instance_for)

    return _Replays(_each_episode(_replay_agents, recipe, sample), run)


def _each_episode(replay: Callable[..., str | None], recipe: Recipe, sample: Excerpts) -> list[Replay]:
    return [partial(replay, recipe, excerpt, number) for excerpt in sample.excerpts for number in excerpt.steps]


def _replay_one_agent(recipe: Recipe, excerpt: Excerpt, number: int, stepper: LocalStepper) -> str | None:
    batch, steps = excerpt.groups[""], excerpt.steps[number]
    episode, raw_rewards, doubts = batch.select(batch.index == number), [], set[Doubt]()

    def on_answer(answer: Answer) -> None:
        doubts.update(doubt for _, doubt in answer.doubts)
        if answer.steps is not None:
            raw_rewards.append(answer.steps.rewards.get("raw_reward", [np.nan])[0])

    check_same_spaces(stored_spaces(stepper.first.spaces, recipe.omit), episode.spaces)
    warned, limit = excerpt.notes.get("warnings", {}), excerpt.notes.get("limits", {}).get("max_steps")
    if (limit or TIME_LIMIT in warned) and limit != stepper.first.longest_episode:
        return f"its time limit was {limit or 'unknown'} and is now {stepper.first.longest_episode or 'unknown'}"
    values = recipe.values_of(number)
    mismatch = replay_episode(
        stepper, episode, values, tolerance=ABSOLUTE, relative=RELATIVE, steps=steps, on_answer=on_answer
    )
    if mismatch is not None:
        return f"in episode {number}, {mismatch}"
    if not same_rewards(_stored_raw_rewards(episode)[:steps], np.array(raw_rewards)):
        return f"in episode {number}, the rewards inside its wrappers are not those that are stored"
    if EARLY_ENDINGS in doubts and EARLY_ENDINGS.code not in warned:
        return f"a wrapper ends episode {number} before the environment does"
    if LATE_ENDINGS in doubts and LATE_ENDINGS.code not in warned:
        return f"a wrapper goes on with episode {number} after the environment has terminated it"
    return None


def _stored_raw_rewards(batch: Batch) -> Array:
    return batch["raw_reward" if "raw_reward" in batch else "reward"]


def _replay_agents(
    recipe: Recipe, excerpt: Excerpt, number: int, instance_for: Callable[[Values], Simulator]
) -> str | None:
    simulator = instance_for(recipe.values_of(number))
    by_agent = {agent: batch.select(batch.index == number) for agent, batch in excerpt.groups.items()}
    by_agent = {agent: batch for agent, batch in by_agent.items() if len(batch)}
    rows = {agent: {tick: row for row, tick in enumerate(batch["tick"].tolist())} for agent, batch in by_agent.items()}
    env, ticks = simulator.env, max(map(max, rows.values())) + 1
    simulator.reporters.reset_episode()
    with simulator.reporters.running():
        answer = recipe.reset(env, int(next(iter(by_agent.values()))["seed"][0]), recipe.values_of(number))
        if simulator.takes_turns:
            difference = replay_turns(env, by_agent, excerpt.steps[number] * len(by_agent), ABSOLUTE, RELATIVE)
            return difference and f"in episode {number}, {difference}"
        obs, _ = answer
        for tick in range(min(ticks, excerpt.steps[number])):
            present = {str(name): name for name in env.agents}
            acting = {agent: own[tick] for agent, own in rows.items() if tick in own}
            if absent := sorted(acting.keys() - present.keys()):
                return f"in episode {number}, agent {absent[0]} is no longer there at tick {tick}"
            seen = {agent: stack(by_agent[agent].spaces["obs"], "obs", [obs[present[agent]]]) for agent in acting}
            actions = {
                name: unstack(applied_actions(by_agent[agent], np.array([acting[agent]])))[0]
                for agent, name in present.items()
                if agent in acting
            }
            obs, rewards, *_ = env.step(actions)
            heartbeat()
            for agent, row in acting.items():
                values = seen[agent] | {"reward": rewards[present[agent]]}
                if mismatch := _first_mismatch(tick, by_agent[agent], row, values):
                    return f"for agent {agent} in episode {number}, {mismatch}"
    return None


def _first_mismatch(step: int, batch: Batch, rows: Any, values: dict[str, Any]) -> Mismatch | None:
    found = (compare(step, name, batch[name][rows], value, ABSOLUTE, RELATIVE) for name, value in values.items())
    return next(filter(None, found), None)


def native_opening(recipe: Recipe, sample: Excerpts) -> tuple[int, Batch]:
    """The first shard's slots, and the episodes that they began with."""
    shard = sample.first_shard
    width = native_width(recipe, shard.episodes)
    whole = shard if len(shard.taken) >= width else shard.whole(sample.store)
    return width, read_episodes(sample.store, whole, shard.episodes[:width])[""]


def _native_replays(recipe: Recipe, sample: Excerpts) -> _Replays:
    """Slots share a generator, so only the first shard's opening can be replayed: all slots, until one ends."""
    shard, (width, batch) = sample.first_shard, native_opening(recipe, sample)
    steps = min(int(batch.length.min()), max(sample.budget.steps // width, 100))

    def run(replays: Sequence[Replay]) -> Iterator[str | None]:
        with unheard_reports(""), closing(NativeSimulator(recipe.environment, width)) as simulator:
            yield from _until_different(replays, simulator)

    replay = partial(_replay_slots, recipe, batch, native_seed(recipe, shard.episodes.start), steps)
    # The second finds what the first left behind.
    return _Replays([replay, replay, partial(_unequal_shares, recipe, sample)], run)


def _unequal_shares(recipe: Recipe, sample: Excerpts, simulator: NativeSimulator) -> str | None:
    """A shard with no `seed` gave each episode to the first slot that was free, which is fair only if all are alike."""
    shard = sample.last_shard
    if simulator.has_alike_slots or shard.entries is None or "seed" in shard.entries[""].layout.columns:
        return None
    lengths = read_shard(sample.store, shard.entries[""], ["length"]).length
    steps = lengths + (simulator.autoreset_mode() == AutoresetMode.NEXT_STEP)
    if favored_short_slots(steps, native_width(recipe, shard.episodes)):
        return "its slots differ, and those with short episodes gave more than their share"
    return None


def _replay_slots(recipe: Recipe, batch: Batch, seed: int, steps: int, simulator: NativeSimulator) -> str | None:
    simulator.autoreset_mode()
    check_same_spaces(stored_spaces(simulator.spaces, recipe.omit), batch.spaces)
    if simulator.env.num_envs < len(batch):  # A factory that takes no notice of num_envs.
        batch = batch.select(slice(simulator.env.num_envs))
    slots = np.arange(simulator.env.num_envs) % len(batch)
    obs, _ = simulator.reset(seed)
    for step in range(steps):
        rows, live = batch.first_row + step, slice(len(batch))
        parts = flatten(batch.spaces.get("obs", NO_PARTS), "obs", obs)
        seen = {name: np.array(values[live]) for name, values in parts}
        obs, reward, *_ = simulator.step(applied_actions(batch, rows[slots]))
        heartbeat()
        if mismatch := _first_mismatch(step, batch, rows, seen | {"reward": reward[live]}):
            return f"in the first {len(batch)} episodes, {mismatch}"
        raw_rewards = simulator.take_raw_rewards()
        if raw_rewards is not None and not same_rewards(_stored_raw_rewards(batch)[rows], raw_rewards[live]):
            return "the rewards inside its wrappers are not those that are stored"
    return None
