"""Has a policy act along stored episodes, step by step as in a rollout. This is for one that cannot be scored."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from ....storage.batch import Array, Batch, Ints, dimension, root_of
from ...policies.acting import Actor, TimeStep
from ...policies.recurrence import in_time_order
from ...support.heartbeat import heartbeat
from ..seeding import noise, noise_streams


def act_again(actor: Actor, batch: Batch, episodes: Ints, seed: int) -> list[tuple[Ints, Mapping[str, Array]]]:
    """For each time: the rows of `episodes` that act then, and the columns that the actor chooses for them."""
    streams, ticks = noise_streams(seed, batch.index), batch.columns.get("tick", batch.time)
    steps = {name: values for name, values in batch.columns.items() if dimension(name) == "step"}
    answers: list[tuple[Ints, Mapping[str, Array]]] = []
    for slots, time in in_time_order(batch.length[episodes]):
        rows = batch.first_row[episodes[slots]] + time
        stored = {name: values[rows] for name, values in steps.items()}
        now = TimeStep(
            slots,
            time,
            {name: values for name, values in stored.items() if root_of(name) == "obs"},
            [_info(batch, row) for row in rows.tolist()],
            partial(noise, streams[episodes[slots]], ticks[rows]),
            partial(_locate, batch, rows),
        )
        answers.append((rows, actor.act(now)[1]))
        actor.observe(now, {name: values for name, values in stored.items() if root_of(name) != "info"})
        heartbeat()
    return answers


def _locate(batch: Batch, rows: Ints, place: int) -> str:
    return batch.locate(rows[place])


def _info(batch: Batch, row: int) -> dict[str, Any]:
    """The info that came with a step's observation: the step before's, or the reset's. Nested keys have dots."""
    root, place = ("info", row - 1) if batch.time[row] else ("reset_info", batch.owner[row])
    names = (name for name in batch.columns if root_of(name) == root and name not in batch.labels)
    return {name.removeprefix(f"{root}."): batch[name][place] for name in names if batch.present(name)[place]}
