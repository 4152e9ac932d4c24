"""Replays a game in which the agents take turns."""

from collections import defaultdict
from typing import Any

import numpy as np

from ....storage.batch import Batch
from ...batches.spaces import stack, unstack
from ...support.heartbeat import heartbeat
from ..replay import applied_actions, compare


def replay_turns(env: Any, by_agent: dict[str, Batch], ticks: int, tolerance: float, relative: float) -> str | None:
    """Where a game that has just been reset first differs from its agents' stored moves, within `ticks` moves."""
    moves = {tick: (agent, row) for agent, batch in by_agent.items() for row, tick in enumerate(batch["tick"].tolist())}
    paid: dict[str, float] = defaultdict(float)
    for tick in range(min(len(moves), ticks)):
        agent, row = moves[tick]
        while env.agents and any(env.last(observe=False)[2:4]):
            env.step(None)
        if not env.agents or str(env.agent_selection) != agent:
            return f"move {tick} is no longer {agent}'s"
        batch = by_agent[agent]
        for name, value in stack(batch.spaces["obs"], "obs", [env.last()[0]]).items():
            if mismatch := compare(tick, name, batch[name][row], value, tolerance, relative):
                return f"for agent {agent}, {mismatch}"
        env.step(unstack(applied_actions(batch, np.array([row])))[0])
        heartbeat()
        for name, reward in env.rewards.items():
            paid[str(name)] += float(np.asarray(reward).item())
    if len(moves) > ticks:
        return None
    for agent, batch in by_agent.items():
        if mismatch := compare(len(moves) - 1, "return", batch["reward"].sum(), paid[agent], tolerance, relative):
            return f"for agent {agent}, {mismatch}"
    return None
