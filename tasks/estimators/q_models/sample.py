"""A sample of transitions of bounded size, and the inputs that linear and neural models make of it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ....storage.batch import Array, Floats, Ints
from ..episode_stats import EpisodeStats, discounted_steps, ends_by_clock, horizon_of
from ..folds import step_noise
from ..spec import EstimateSpec, Unsupported
from .transitions import Transitions

MOST_STEPS, MOST_BYTES = 500_000, 256 << 20

Sample = dict[str, Array]
# From some steps, and the rows that follow them, to columns that describe both observations.
Observe = Callable[[Transitions, Ints, Ints], Sample]


def draw_sample(stream: Iterable[Transitions], seed: int, sampling_weight: str | None = None) -> Sample:
    """Steps for a built-in model: `sample_steps`, with a `state` and the `next` one as features."""

    def features(data: Transitions, steps: Ints, following: Ints) -> Sample:
        return {"state": data.features(steps), "next": data.features(following)}

    sample = sample_steps(stream, seed, features, sampling_weight)
    if not all(np.isfinite(sample[name]).all() for name in ("state", "next", "action")):
        raise Unsupported(
            "some observations or actions are NaN or infinite. Fill them in, for example by `missing` on the log or by "
            "a connector, or give a model of your own that takes missing values."
        )
    return sample


def sample_steps(stream: Iterable[Transitions], seed: int, observe: Observe, sampling_weight: str | None) -> Sample:
    """The steps with the lowest lots, in dataset order. A step's lot does not depend on its shard.

    Columns, a row for each step: those of `observe`, `action`, `reward`, `time`, `half`, `ends`, `lost`, the episode's
    `size`, and the `target` in the next state, as probabilities or as [draw, feature] actions.
    """
    pieces: list[Sample] = []
    most, limit = 0, 1.0
    for data in stream:
        batch, rows = data.batch, partial(_rows, data, observe, sampling_weight)
        most = most or min(MOST_STEPS, MOST_BYTES // sum(column.nbytes for column in rows(np.arange(1)).values()))
        lot = step_noise(batch.index[batch.owner], batch.time, seed + 1, 1)[:, 0]
        steps = np.flatnonzero(lot <= min(limit, _limit(lot, most)))
        pieces.append({"lot": lot[steps], **rows(steps)})
        if sum(len(piece["lot"]) for piece in pieces) > 1.25 * most:
            pieces = [_lowest(pieces, most)]
            limit = pieces[0]["lot"].max()
    sample = _lowest(pieces, most)
    if len(np.unique(sample["half"])) < 2:
        raise Unsupported("there are too few independent episodes to fit on one half and check on the other.")
    return sample


def with_time_limit(sample: Sample, stats: EpisodeStats, spec: EstimateSpec) -> Sample:
    """Where episodes end by the clock, their last steps are no terminations, and lead to states that are not known."""
    if not ends_by_clock(stats, spec):
        return sample
    return sample | {"ends": np.zeros_like(sample["ends"]), "lost": sample["lost"] | sample["ends"]}


def _limit(lot: Floats, most: int) -> float:
    return 1.0 if len(lot) <= most else float(np.partition(lot, most - 1)[most - 1])


def _lowest(pieces: list[Sample], most: int) -> Sample:
    limit = _limit(np.concatenate([piece["lot"] for piece in pieces]), most)
    return {name: np.concatenate([p[name][p["lot"] <= limit] for p in pieces]) for name in pieces[0]}


def _rows(data: Transitions, observe: Observe, sampling_weight: str | None, steps: Ints) -> Sample:
    following = np.where(data.ends[steps] | data.lost[steps], steps, data.next[steps])
    return {
        **observe(data, steps, following),
        "action": data.action[steps] if data.listed else data.action_features(steps),
        "reward": data.reward[steps],
        "time": data.time[steps],
        "half": data.half[steps] == 1,
        "ends": data.ends[steps],
        "lost": data.lost[steps],
        "size": np.ones(len(steps))
        if sampling_weight is None
        else data.batch[sampling_weight][data.batch.owner[steps]],
        "target": data.probs[following].astype(np.float32) if data.listed else data.draw_features(following),
    }


def steps_ahead(stats: EpisodeStats, spec: EstimateSpec) -> float:
    """The most steps that a value is taken to add up. Episodes that end by themselves may grow threefold."""
    endless = stats["cut"] and spec.gamma < 1
    return min(horizon_of(stats, spec) or np.inf, np.inf if endless else 3 * stats["longest"])


def reach_of(stats: EpisodeStats, spec: EstimateSpec) -> float:
    """About how many steps a value adds up, which sets its scale and the length of a fit."""
    if stats["highs"][0] == -np.inf:
        return 1.0  # Every step terminates.
    return discounted_steps(spec.gamma, steps_ahead(stats, spec))


@dataclass(frozen=True, eq=False)
class Scaling:
    """Standardizes features, and adds the time left where a time limit matters.

    Attributes:
        state, action: [2, feature] the mean and the spread. One-hot features are left as they are.
        horizon: 0 where time is no input.
    """

    state: Array
    action: Array
    horizon: int
    gamma: float

    @staticmethod
    def of(sample: Mapping[str, Array], stats: EpisodeStats, spec: EstimateSpec) -> "Scaling":
        def moments(rows: Array) -> Array:
            flags, spread = ((rows == 0) | (rows == 1)).all(axis=0), rows.std(axis=0, dtype=np.float64)
            mean = np.where(flags, 0, rows.mean(axis=0, dtype=np.float64))
            return np.array([mean, np.where(flags | (spread == 0), 1, spread)], np.float32)

        horizon = horizon_of(stats, spec) or 0
        action = sample["action"] if sample["action"].ndim == 2 else np.zeros((1, 0))
        loses_many_steps = stats["cut"] and sample["lost"].mean() > 0.1
        timed = spec.gamma**horizon > 0.01 or loses_many_steps or ends_by_clock(stats, spec)
        return Scaling(moments(sample["state"]), moments(action), horizon if timed else 0, spec.gamma)

    def to_tree(self) -> dict[str, Any]:
        return dict(vars(self))

    def states(self, features: Array, time: Ints) -> Array:
        """[..., feature + 1] inputs. The last is 0, or the discounted steps left on a scale of -1.7 to 1.7."""
        left = np.zeros(time.shape)
        if self.horizon:
            steps = np.maximum(self.horizon - time, 0)
            whole = discounted_steps(self.gamma, self.horizon)
            left = 3.4 * (steps if self.gamma == 1 else (1 - self.gamma**steps) / (1 - self.gamma)) / whole - 1.7
        return np.concatenate([(features - self.state[0]) / self.state[1], left[..., None]], axis=-1, dtype=np.float32)

    def with_actions(self, states: Array, actions: Array) -> Array:
        """[..., k, feature] inputs from [..., feature] scaled states and [..., k, feature] actions."""
        repeated = np.broadcast_to(states[..., None, :], (*actions.shape[:-1], states.shape[-1]))
        return np.concatenate([repeated, (actions - self.action[0]) / self.action[1]], axis=-1, dtype=np.float32)

    def continues(self, ends: Array, time: Ints) -> Array:
        """Whether any value follows a step."""
        return np.asarray(~ends & (time + 1 < (self.horizon or np.inf)))


def usable(sample: Sample, scaling: Scaling) -> Sample:
    """Without the steps whose value rests on a state that was not recorded."""
    kept = ~(sample["lost"] & scaling.continues(sample["ends"], sample["time"]))
    if len(np.unique(sample["half"][kept])) < 2:
        raise Unsupported("too few steps have a next observation. Record the final observation of each episode.")
    return sample if kept.all() else {name: rows[kept] for name, rows in sample.items()}
