"""Chooses a kind of Q-model, fits it on a stream of shards, and reads values from it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain

import numpy as np

from ....storage.batch import Batch, Floats, Ints
from ....storage.errors import InputError
from ....storage.spaces import bounds, is_continuous, shape_of
from ...batches.units import keys_of
from ...support.heartbeat import heartbeat
from ..columns import finite_column
from ..episode_stats import EpisodeStats, is_one_step, merge_stats, stats_of
from ..inputs import Values
from ..scores import Scores, columns_for_scores, score_target
from ..spec import EstimateSpec, QModel, Source, Target, Unsupported
from . import regressor
from .components import is_image
from .counts import count
from .fqe import fit_network, network_function
from .lstd import fit_linear, linear_function
from .one_step import network_or_simpler, table_or_simpler
from .ridge import ridge_function
from .sample import draw_sample, sample_steps, with_time_limit
from .tabular import fit_table, table_function, table_steps
from .transitions import WHOLE, Fit, QFunction, Transitions, observation_leaves

MOST_STATES, MOST_FEATURES, MOST_OUTPUTS = 100_000, 4096, 1024
_BLOCK = 4096

# With what gives the target's scores on it, unless they are not kept.
Shard = tuple[Source, Callable[[], Scores] | None]


def model_columns(spec: EstimateSpec) -> list[str | None]:
    return ["obs", "final_obs", "action", spec.reward, spec.unit_column, spec.sampling_weight]


def transitions_of(batch: Batch, scores: Scores, target: Target, spec: EstimateSpec) -> Transitions:
    reward, unit = finite_column(batch, spec.reward), keys_of(batch, spec.unit)
    return Transitions(batch, unit, reward, scores, target.is_behavior)


def suits_a_table(data: Transitions) -> bool:
    """Whether observations are discrete and few enough. A lone whole number with no bounds is taken for an id."""
    spaces = list(observation_leaves(data.batch).values())
    if not data.listed or any(map(is_continuous, spaces)):
        return False
    sizes = [np.log(high - low + 1).sum() for low, high in map(bounds, spaces)]
    return sum(sizes) <= math.log(MOST_STATES) or (len(spaces) == 1 and math.prod(shape_of(spaces[0])) == 1)


def check_observations(data: Transitions, settings: QModel) -> None:
    batch = data.batch
    for name in observation_leaves(batch):
        if not (present := batch.present(name)).all():
            raise Unsupported(f"{name} has no value at {batch.locate(int(np.argmin(present)))}.")
        if batch[name].dtype.kind not in "biuf":
            raise Unsupported(f"{name} is text with too many distinct values to be a model's input.")
    width = sum(math.prod(shape_of(leaf)) for leaf in observation_leaves(batch).values())
    if settings.type is None and width > MOST_FEATURES:
        raise Unsupported(
            f"an observation has {width:,} numbers, and no model is fitted unasked above {MOST_FEATURES:,}. "
            "Give q_model a type, or a module of your own."
        )


def fit_q(shards: Sequence[Shard], target: Target, spec: EstimateSpec) -> Fit | str:
    """Fit the target's Q, holding one shard at a time. Returns the reason if the data cannot support a model."""
    settings, seen = spec.q_model or QModel(), list[EpisodeStats]()

    def stream() -> Iterator[Transitions]:
        for data in _transitions(shards, target, spec):
            if settings.regressor is None:
                check_observations(data, settings)
            seen[:] = [reduce(merge_stats, seen, stats_of(data.batch, data.reward))]
            yield data

    try:
        rest = stream()
        if (first := next(rest, None)) is None:
            return "there are no episodes."
        kind, example = _kind(first, settings), first.batch.select(slice(1))
        everything = chain([first], rest)
        del first
        if kind == "tabular":
            counts = count(everything, spec.sampling_weight)
            table, rows = fit_table(counts, seen[0], spec), int(counts.moves.sums[:, -1].sum())
            # Estimated probabilities may be wrong, and then it is the table that keeps the estimate right.
            is_open = _is_open(seen[0], target, spec) and not spec.estimate_behavior
            return table_or_simpler(table, rows, _transitions(shards, target, spec), spec) if is_open else table
        if settings.regressor is not None:
            sample = sample_steps(everything, spec.seed, regressor.observe, spec.sampling_weight)
            sample = with_time_limit(sample, seen[0], spec)
            return regressor.fit_regressor(sample, example, seen[0], spec, settings.regressor)
        sample = draw_sample(everything, spec.seed, spec.sampling_weight)
        sample = with_time_limit(sample, seen[0], spec)
        if kind == "linear":
            return fit_linear(sample, seen[0], spec)
        of_images = "obs" in example.spaces and is_image(example.spaces["obs"])
        network = fit_network(sample, seen[0], spec, settings, of_images=of_images)
        return network_or_simpler(network, sample, spec) if _is_open(seen[0], target, spec) else network
    except Unsupported as reason:
        return str(reason)


def _is_open(stats: EpisodeStats, target: Target, spec: EstimateSpec) -> bool:
    """Whether the kind of model is for its held-out error to choose."""
    return (spec.q_model or QModel()).type is None and is_one_step(stats, spec) and not target.is_behavior


def _transitions(shards: Iterable[Shard], target: Target, spec: EstimateSpec) -> Iterator[Transitions]:
    for source, kept_scores in shards:
        to_score = [] if kept_scores else columns_for_scores(target, source.spaces, spec)
        if len(whole := source.read([*model_columns(spec), *to_score])):
            for batch in spec.blocks(whole):
                scores = kept_scores() if kept_scores else score_target(batch, target, spec)
                yield transitions_of(batch, scores, target, spec)
                heartbeat()


def _kind(data: Transitions, settings: QModel) -> str:
    kind = settings.type or ("tabular" if suits_a_table(data) else "neural")
    if kind == "tabular" and not data.listed:
        raise Unsupported("a table needs a Discrete action space. Use q_model: {type: neural}.")
    if settings.type is None and kind == "neural" and data.listed and data.probs.shape[1] > MOST_OUTPUTS:
        raise Unsupported(
            f"there are {data.probs.shape[1]:,} actions, and no network is fitted unasked above {MOST_OUTPUTS:,}. "
            "Give q_model a type, or a q_column and a v_column."
        )
    return kind


def _q_function(fit: Fit, settings: QModel) -> QFunction:
    if settings.regressor is not None:
        return regressor.regressor_function(fit["weights"], settings.regressor)
    if (kind := fit["report"]["type"]) == "neural":
        return network_function(fit["weights"], settings)
    if kind == "linear":
        return linear_function(fit["weights"])
    if "ridge" not in fit["weights"]:
        return table_function(fit["weights"])
    halves = ridge_function(fit["weights"]["ridge"])
    whole = table_function(fit["weights"]) if kind == "tabular" else halves
    return lambda data, rows, model, actions: (whole if model == WHOLE else halves)(data, rows, model, actions)


def values_of(fit: Fit, data: Transitions, spec: EstimateSpec) -> Values:
    """Each episode's values by the model of the other half, so that DR corrects errors that it was not fitted to."""
    batch, function = data.batch, _q_function(fit, spec.q_model or QModel())
    q, v = np.zeros(batch.steps), np.zeros(len(data.time))

    def expectation(rows: Ints, model: int, table: Floats | None = None) -> Floats:
        if not data.listed:
            return np.asarray(function(data, rows, model, data.draw_features(rows)).mean(axis=1))
        table, probs = function(data, rows, model, None) if table is None else table, data.probs[rows]
        # An action that the data has no name for counts as the mean of the others.
        return np.asarray(np.einsum("ra,ra->r", table, probs) + (1 - probs.sum(axis=1)) * table.mean(axis=1))

    finals = _bootstrapped(data, spec)
    for half in (0, 1):
        for steps in _blocks(np.flatnonzero(data.half[: batch.steps] != half)):
            table = function(data, steps, half, None if data.listed else data.action_features(steps)[:, None])
            q[steps] = table[np.arange(len(steps)), data.action[steps] if data.listed else 0]
            v[steps] = expectation(steps, half, table)
        for rows in _blocks(finals[data.half[finals] != half]):
            v[rows] = expectation(rows, half)
    kind, direct = fit["report"]["type"], v[batch.first_row]
    if kind != "regressor":
        direct = np.concatenate([expectation(rows, WHOLE) for rows in _blocks(batch.first_row)])
    steps_in_table = table_steps(fit["weights"], data) if kind == "tabular" else None
    return Values(q, v[: batch.steps], v[batch.steps :], direct, steps_in_table)


def _bootstrapped(data: Transitions, spec: EstimateSpec) -> Ints:
    """The rows of the final observations whose value is added."""
    batch = data.batch
    cut = batch["truncated"] & ~batch["terminated"] & spec.bootstrap
    if (lost := cut & data.lost[batch.last_row]).any():
        raise InputError(
            f"episode {batch.index[np.argmax(lost)]} is truncated, and truncation: bootstrap needs its final "
            "observation and the target's actions there. Record them, or use truncation: stop."
        )
    return batch.steps + np.flatnonzero(cut)


def _blocks(rows: Ints) -> Iterator[Ints]:
    return (rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK))
