"""A model of the behavior policy, for logs with no probabilities. It is cross-fitted on halves of the episodes."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, Floats, Ints
from ...storage.spaces import is_continuous, leaves
from ..support.heartbeat import heartbeat
from ..usercode.code import Code
from .episode_stats import stats_of
from .q_models.counts import KeyedSums, count
from .q_models.fitting import check_observations, model_columns, suits_a_table, transitions_of
from .q_models.mlp import new_pair
from .q_models.sample import Sample, Scaling, draw_sample, sample_steps
from .q_models.tabular import find_states
from .q_models.transitions import Transitions
from .q_models.user_models import Features, blaming, checked, new_model, packed, unpacked
from .scores import Scores
from .spec import EstimateSpec, QModel, Source, Target, Unsupported

_ROUNDS, _STEPS, _PATIENCE, _BATCH, _RATE = 100, 25, 10, 256, 3e-3


def _transitions(batch: Batch, spec: EstimateSpec) -> Transitions:
    """Transitions with a stand-in for the target, of which only the shape is used."""
    space = batch.spaces["action"]
    if space["type"] == "Discrete":
        scores = Scores(log_prob=None, probs=np.broadcast_to(0.0, (batch.steps, space["n"])), draws=None)
    elif all(map(is_continuous, (parts := leaves(space, "action")).values())):
        scores = Scores(log_prob=None, probs=None, draws={name: batch[name][:, None] for name in parts})
    else:
        raise Unsupported("the behavior can be estimated only for a Discrete action or for continuous ones.")
    return transitions_of(batch, scores, Target(prob_column=""), spec)


def fit_behavior(sources: Iterable[Source], spec: EstimateSpec) -> dict[str, Any] | str:
    """The user's classifier, or else counts or a network, as suits the spaces. Returns why if there can be none."""

    def stream() -> Iterator[Transitions]:
        for source in sources:
            whole = source.read(model_columns(spec))
            for batch in spec.blocks(whole) if len(whole) else ():
                data = _transitions(batch, spec)
                if spec.classifier is None:
                    check_observations(data, QModel())
                yield data

    try:
        rest = stream()
        if (first := next(rest, None)) is None:
            return "there are no episodes."
        everything = chain([first], rest)
        if spec.classifier is not None:
            return _fit_classifier(everything, first, spec, spec.classifier)
        if suits_a_table(first):
            return _fit_table(count(everything, spec.sampling_weight).moves, first.probs.shape[1])
        sample = draw_sample(everything, spec.seed, spec.sampling_weight)
        untimed = EstimateSpec(gamma=0.0, bootstrap=True)
        scaling = Scaling.of(sample, stats_of(first.batch, first.reward), untimed)
        return _fit_network(sample, scaling, spec.seed)
    except Unsupported as reason:
        return str(reason)


def _fit_table(moves: KeyedSums, actions: int) -> dict[str, Any]:
    states, state = np.unique(moves.keys[:, 1], return_inverse=True)
    sizes, steps = moves.sums[:, 0], moves.sums[:, -1]
    counts = np.zeros((2, len(states) + 1, actions))
    np.add.at(counts, (moves.keys[:, 0], state, moves.keys[:, 2]), sizes * (steps.sum() / sizes.sum()))
    # A weight divides by the probability, so it is 1 / p that must be unbiased. After n visits, the mean of
    # (n + 1) / (count + 1) is (1 - (1 - p)ⁿ⁺¹) / p. The action's share over all states stands in for the p there.
    overall = counts.sum(axis=1, keepdims=True) + 1
    visits, share = counts.sum(axis=2, keepdims=True) + 1, overall / overall.sum(axis=2, keepdims=True)
    return {"type": "tabular", "states": states, "probs": (counts + 1) / visits * (1 - (1 - share) ** visits)}


def _fit_classifier(
    stream: Iterable[Transitions], first: Transitions, spec: EstimateSpec, code: Code
) -> dict[str, Any]:
    """Its classes are the actions' places in their space."""
    if not first.listed:
        raise Unsupported("a classifier needs a Discrete action. For continuous ones, set behavior: estimate.")
    sample = sample_steps(stream, spec.seed, lambda data, steps, _: data.raw_observations(steps), spec.sampling_weight)
    models = [new_model(code, spec.seed, "predict_proba") for _ in range(2)]
    for half, model in enumerate(models):
        steps = {name: rows[sample["half"] == half] for name, rows in sample.items()}
        sizes = {} if spec.sampling_weight is None else {"sample_weight": steps["size"] / steps["size"].mean()}
        with blaming(code, frame := Features(first.batch).frame(steps, len(steps["time"]))):
            model.fit(frame, steps["action"], **sizes)
    # A half cannot tell a chance of 0 from one that would have come up about once.
    return {"type": "classifier", "models": packed(models), "least": 1 / len(sample["time"])}


def _classifier_log_prob(fitted: dict[str, Any], data: Transitions, code: Code) -> Floats:
    prob = np.zeros(data.batch.steps)
    for half, model in enumerate(unpacked(code, fitted["models"])):
        if len(steps := np.flatnonzero(data.half[: len(prob)] != half)):
            with blaming(code, frame := Features(data.batch).frame(data.raw_observations(steps), len(steps))):
                classes = np.asarray(model.classes_)
                table = checked(code, model.predict_proba(frame), (len(steps), len(classes)))
            prob[steps] = (table * (data.action[steps, None] == classes)).sum(axis=1)
    return np.asarray(np.log(prob.clip(fitted["least"], 1)))


def _log_likelihood(outputs: Array, action: Array) -> Floats:
    """Of [..., 1] actions under logits, or of [..., feature] ones under means and log-spreads."""
    if action.dtype.kind != "f":
        return np.asarray(np.take_along_axis(_log_softmax(outputs), action, axis=-1)[..., 0])
    mean, log_spread = np.split(outputs, 2, axis=-1)
    squares = ((action - mean) / np.exp(log_spread)) ** 2
    return np.asarray((-0.5 * squares - log_spread - 0.5 * np.log(2 * np.pi)).sum(axis=-1))


def _slope(action: Array, outputs: Array) -> Array:
    """Of the mean of minus `_log_likelihood`, by each output."""
    if action.dtype.kind != "f":
        slopes = np.exp(_log_softmax(outputs)) - (action == np.arange(outputs.shape[-1]))
    else:
        mean, log_spread = np.split(outputs, 2, axis=-1)
        distance = (mean - action) / (spread := np.exp(log_spread))
        slopes = np.concatenate([distance / spread, 1 - distance**2], axis=-1)
    return np.asarray(slopes / outputs[..., 0].size)


def _log_softmax(logits: Array) -> Array:
    from scipy.special import log_softmax

    return np.asarray(log_softmax(logits, axis=-1))


def _scaled(action: Array, scaling: Scaling) -> Array:
    return action[:, None] if action.ndim == 1 else (action - scaling.action[0]) / scaling.action[1]


def _by_size(steps: Ints, sample: Sample, rng: np.random.Generator) -> Ints:
    """The steps, each repeated in proportion to its episode's sampling weight."""
    sizes = sample["size"][steps]
    return steps if np.ptp(sizes) == 0 else rng.choice(steps, max(4 * len(steps), 8192), p=sizes / sizes.sum())


def _fit_network(sample: Sample, scaling: Scaling, seed: int) -> dict[str, Any]:
    """Maximum likelihood, stopped where a fifth of each half, held back, is explained best."""
    inputs, action = scaling.states(sample["state"], sample["time"]), _scaled(sample["action"], scaling)
    sizes = inputs.shape[1], sample["target"].shape[1] if sample["action"].ndim == 1 else 2 * action.shape[1]
    online, average = (new_pair(QModel(), sizes, seed) for _ in range(2))
    rng = np.random.default_rng([seed, 2])
    halves = [rng.permutation(np.flatnonzero(sample["half"] == half)) for half in (0, 1)]
    held = np.array([np.resize(_by_size(half[: len(half) // 5 + 1], sample, rng), 8192) for half in halves])
    halves = [_by_size(half[len(half) // 5 :], sample, rng) for half in halves]
    best = np.inf, 0, average.save()
    for turn in range(_ROUNDS):
        for _ in range(_STEPS):
            rows = np.array([rng.choice(half, _BATCH) for half in halves])
            online.learn(inputs[rows], partial(_slope, action[rows]), _RATE)
        # The mean of recent weights is free of most of the optimizer's noise, which products of ratios amplify.
        average.follow(online, max(0.2, 2 / (turn + 2)))
        if (loss := -_log_likelihood(average.predict(inputs[held]), action[held]).mean()) < best[0]:
            best = loss, turn, average.save()
        heartbeat()
        if turn >= best[1] + _PATIENCE:
            break
    return {"type": "neural", "scaling": scaling.to_tree(), "sizes": sizes, "pair": best[2]}


def estimated_log_prob(model: dict[str, Any], batch: Batch, spec: EstimateSpec) -> Floats:
    """[step] the log-probability of each logged action, by the model of the other half."""
    data = _transitions(batch, spec)
    if spec.classifier is not None:
        return _classifier_log_prob(model, data, spec.classifier)
    other = 1 - data.half[: batch.steps]
    if model["type"] == "tabular":
        state = find_states(model["states"], data.states[: batch.steps])
        return np.asarray(np.log(model["probs"][other, state, data.action]))
    scaling, log_prob = Scaling(**model["scaling"]), np.empty(batch.steps)
    pair = new_pair(QModel(), model["sizes"]).load(model["pair"])
    for half in (0, 1):
        chosen = np.flatnonzero(other == half)
        for steps in np.array_split(chosen, len(chosen) // 8192 + 1):
            outputs = pair.predict(scaling.states(data.features(steps), data.time[steps])[None], slice(half, half + 1))
            action = _scaled(data.action[steps] if data.listed else data.action_features(steps), scaling)
            log_prob[steps] = _log_likelihood(outputs[0], action)
    return np.asarray(log_prob - np.log(scaling.action[1]).sum())
