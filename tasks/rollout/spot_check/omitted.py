"""Gets omitted columns back by replaying stored actions, so that the policy's side has what the policy saw."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from ....storage.batch import Batch
from ....storage.errors import RunError
from ....storage.spaces import flatten
from ...environments.native import NativeSimulator
from ...environments.reporters import unheard_reports
from ...support.heartbeat import heartbeat
from ..buffer import RolloutBuffer
from ..recipe import Recipe
from ..replay import ABSOLUTE, RELATIVE, applied_actions, compare
from ..stepper import Answer, LocalStepper, Request
from ..vector_loop import native_seed
from .discrepancy import Discrepancy
from .environment import WANDERS, native_opening
from .sample import Excerpt, Excerpts, beginnings

_STEPS = 8


def with_omitted(recipe: Recipe, sample: Excerpts) -> Excerpts | Discrepancy:
    """The episodes' openings with all their columns, unless two replays give different observations."""
    first, second = (list(_native(recipe, sample) if recipe.native else _plain(recipe, sample)) for _ in range(2))
    for one, other in zip(first, second, strict=True):
        for name in (name for name in one.columns if name.startswith("obs")):
            if compare(0, name, one[name], other[name], ABSOLUTE, RELATIVE):
                return Discrepancy(f"{name} is not as it was, so the policy cannot be checked", *WANDERS)
    notes = sample.excerpts[0].notes
    return replace(sample, excerpts=[Excerpt({"": b}, dict.fromkeys(b.index.tolist(), _STEPS), notes) for b in first])


def _plain(recipe: Recipe, sample: Excerpts) -> Iterator[Batch]:
    with recipe.environment.opened() as simulators:
        stepper, slots = LocalStepper(recipe.environment, recipe.options, simulators), np.zeros(1, np.int64)
        for excerpt in sample.excerpts:
            batch, buffer = beginnings(excerpt.groups[""], np.full(len(excerpt.groups[""]), _STEPS)), RolloutBuffer()
            for episode, seed in enumerate(batch["seed"].tolist()):
                values = recipe.values_of(int(batch.index[episode]))
                seen = _answer(stepper, Request(slots[:0], seeds={0: seed}, values={0: values})).starts
                assert seen is not None
                buffer.episodes.add_values("reset_info", slots + episode, seen.infos)
                for time in range(batch.length[episode]):
                    rows = buffer.add_step(slots + episode, slots + time, seen.obs)
                    actions = applied_actions(batch, slots + batch.first_row[episode] + time)
                    steps = _answer(stepper, Request(slots, actions)).steps
                    assert steps is not None
                    seen = steps.seen
                    buffer.steps.add_values("info", rows, seen.infos)
            yield _completed(recipe, batch, buffer.finish(simulators[0].spaces))


def _answer(stepper: LocalStepper, request: Request) -> Answer:
    heartbeat()
    for fault in (answer := stepper.ask(request)).faults.values():
        raise RunError(f"the environment failed in a replay.\n{fault.text}") from fault.error
    return answer


def _native(recipe: Recipe, sample: Excerpts) -> Iterator[Batch]:
    width, whole = native_opening(recipe, sample)
    with unheard_reports(""), closing(NativeSimulator(recipe.environment, width)) as simulator:
        simulator.autoreset_mode()
        steps, buffer = min(int(whole.length.min()), _STEPS), RolloutBuffer()
        kept = np.arange(min(len(whole), simulator.env.num_envs, sample.budget.episodes))
        first_rows = np.resize(whole.first_row, simulator.env.num_envs)
        obs, _ = simulator.reset(native_seed(recipe, sample.first_shard.episodes.start))
        for time in range(steps):
            seen = {name: np.asarray(values)[kept] for name, values in flatten(simulator.spaces["obs"], "obs", obs)}
            buffer.add_step(kept, np.full(len(kept), time), seen)
            obs, *_ = simulator.step(applied_actions(whole, first_rows + time))
            heartbeat()
        batch = beginnings(whole.select(kept), np.full(len(kept), steps))
        yield _completed(recipe, batch, buffer.finish(simulator.spaces))


def _completed(recipe: Recipe, stored: Batch, replayed: Batch) -> Batch:
    columns = {name: values for name, values in replayed.columns.items() if recipe.omits(name)}
    labels = {name: table for name, table in replayed.labels.items() if name in columns}
    return replace(stored.with_columns(columns), labels={**stored.labels, **labels}, spaces=replayed.spaces)
