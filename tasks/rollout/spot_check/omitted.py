"""Gets omitted columns back by replaying stored actions, so that the policy's side has what the policy saw."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ....storage.batch import Batch
from ....storage.spaces import flatten
from ...environments.native import NativeSimulator
from ...environments.reporters import unheard_reports
from ...support.heartbeat import heartbeat
from ..buffer import RolloutBuffer
from ..costs import observed_bytes
from ..recipe import Recipe
from ..replay import ABSOLUTE, RELATIVE, answers, applied_actions, compare
from ..stepper import LocalStepper
from ..vector_loop import native_seed
from .discrepancy import Discrepancy
from .environment import WANDERS, native_opening
from .sample import Excerpt, Excerpts, beginnings

_STEPS = 8
_MOST_BYTES = 128 << 20  # Of observations beyond the openings.


def with_omitted(recipe: Recipe, sample: Excerpts) -> Excerpts | Discrepancy:
    """The episodes' beginnings with all their columns, unless two replays give different observations."""
    first, second = (list(_native(recipe, sample) if recipe.native else _plain(recipe, sample)) for _ in range(2))
    for one, other in zip(first, second, strict=True):
        for name in (name for name in one.columns if name.startswith("obs")):
            if compare(0, name, one[name], other[name], ABSOLUTE, RELATIVE):
                return Discrepancy(f"{name} is not as it was, so the policy cannot be checked", *WANDERS)
    notes = sample.excerpts[0].notes
    excerpts = [Excerpt({"": own}, dict.fromkeys(own.index.tolist(), int(own.length.max())), notes) for own in first]
    return replace(sample, excerpts=excerpts)


def _plain(recipe: Recipe, sample: Excerpts) -> Iterator[Batch]:
    with recipe.environment.opened() as simulators:
        stepper, slots = LocalStepper(recipe.environment, recipe.options, simulators), np.zeros(1, np.int64)
        spare = _MOST_BYTES // max(observed_bytes(simulators[0].spaces), 1)
        for excerpt in sample.excerpts:
            whole, steps = excerpt.groups[""], []
            for number, length in zip(whole.index.tolist(), whole.length.tolist(), strict=True):
                steps.append(max(min(excerpt.steps[number], length, sample.budget.depth, spare), _STEPS))
                spare -= steps[-1] - _STEPS
            batch, buffer = beginnings(whole, np.array(steps)), RolloutBuffer()
            for place, number in enumerate(batch.index.tolist()):
                episode, own = batch.select(slice(place, place + 1)), slots + place
                reset, *stepped = answers(stepper, episode, recipe.values_of(number))
                assert reset.starts is not None
                seen = [reset.starts, *(answer.steps.seen for answer in stepped if answer.steps)]
                buffer.episodes.add_values("reset_info", own, seen[0].infos)
                for time, (before, after) in enumerate(pairwise(seen)):
                    rows = buffer.add_step(own, slots + time, before.obs)
                    buffer.steps.add_values("info", rows, after.infos)
            yield _completed(recipe, batch, buffer.finish(simulators[0].spaces))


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
