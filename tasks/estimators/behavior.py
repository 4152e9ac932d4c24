"""A model of the behavior policy, for logs with no probabilities. It is cross-fitted on halves of the episodes."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, Floats
from ...storage.spaces import is_continuous, leaves
from ..pulse import pulse
from .q_models.counts import count
from .q_models.fitting import check_observations, model_columns, suits_a_table, transitions_of
from .q_models.sample import Sample, Scaling, draw_sample
from .q_models.tabular import find_states
from .q_models.transitions import Transitions
from .question import QModel, Question, Source, Target, Unsupported
from .scores import Scores
from .survey import survey_of

_ROUNDS, _STEPS, _PATIENCE, _BATCH, _RATE = 100, 25, 10, 256, 3e-3


def _transitions(batch: Batch, question: Question) -> Transitions:
    """Transitions with a stand-in for the target, of which only the shape is used."""
    space = batch.spaces["action"]
    if space["type"] == "Discrete":
        scores = Scores(log_prob=None, probs=np.broadcast_to(0.0, (batch.steps, space["n"])), draws=None)
    elif all(map(is_continuous, (parts := leaves(space, "action")).values())):
        scores = Scores(log_prob=None, probs=None, draws={name: batch[name][:, None] for name in parts})
    else:
        raise Unsupported("the behavior can be estimated only for a Discrete action or for continuous ones.")
    return transitions_of(batch, scores, Target(prob_column=""), question)


def fit_behavior(sources: Iterable[Source], question: Question) -> dict[str, Any] | str:
    """A table of counts or a network, as suits the spaces. Returns the reason if there can be neither."""

    def stream() -> Iterator[Transitions]:
        for source in sources:
            if len(batch := source.read(model_columns(question))):
                check_observations(data := _transitions(batch, question), QModel())
                yield data

    try:
        rest = stream()
        if (first := next(rest, None)) is None:
            return "there are no episodes."
        if suits_a_table(first):
            return _fit_table(chain([first], rest), first.probs.shape[1])
        sample = draw_sample(chain([first], rest), question.seed)
        untimed = Question(gamma=0.0, bootstrap=True)
        scaling = Scaling.of(sample, survey_of(first.batch, first.reward), untimed)
        return _fit_network(sample, scaling, question.seed)
    except Unsupported as reason:
        return str(reason)


def _fit_table(stream: Iterable[Transitions], actions: int) -> dict[str, Any]:
    moves = count(stream).moves
    states, state = np.unique(moves.keys[:, 1], return_inverse=True)
    counts = np.zeros((2, len(states) + 1, actions))
    np.add.at(counts, (moves.keys[:, 0] % 2, state, moves.keys[:, 2]), moves.sums[:, 0])
    # A weight divides by the probability, so it is 1 / p that must be unbiased. After n visits, the mean of
    # (n + 1) / (count + 1) is (1 - (1 - p)ⁿ⁺¹) / p. The action's share over all states stands in for the p there.
    overall = counts.sum(axis=1, keepdims=True) + 1
    visits, share = counts.sum(axis=2, keepdims=True) + 1, overall / overall.sum(axis=2, keepdims=True)
    return {"type": "tabular", "states": states, "probs": (counts + 1) / visits * (1 - (1 - share) ** visits)}


def _log_likelihood(outputs: Any, action: Any) -> Any:
    """Of [..., 1] actions under logits, or of [..., feature] ones under means and log-spreads. All are tensors."""
    if not action.is_floating_point():
        return outputs.log_softmax(dim=-1).gather(-1, action)[..., 0]
    mean, log_spread = outputs.chunk(2, dim=-1)
    return (-0.5 * ((action - mean) / log_spread.exp()) ** 2 - log_spread - 0.5 * np.log(2 * np.pi)).sum(dim=-1)


def _scaled(action: Array, scaling: Scaling) -> Array:
    return action[:, None] if action.ndim == 1 else (action - scaling.action[0]) / scaling.action[1]


def _fit_network(sample: Sample, scaling: Scaling, seed: int) -> dict[str, Any]:
    """Maximum likelihood, stopped where a fifth of each half, held back, is explained best."""
    import torch

    from .q_models.networks import Pair, one_thread

    inputs, action = scaling.states(sample["state"], sample["time"]), _scaled(sample["action"], scaling)
    outputs = sample["target"].shape[1] if sample["action"].ndim == 1 else 2 * action.shape[1]
    student, average = (Pair(QModel(), inputs.shape[1], outputs, seed) for _ in range(2))
    rng = np.random.default_rng([seed, 2])
    halves = [rng.permutation(np.flatnonzero(sample["half"] == half)) for half in (0, 1)]
    held = np.array([np.resize(half[: len(half) // 5 + 1], 8192) for half in halves])
    halves = [half[len(half) // 5 :] for half in halves]

    def loss(pair: Pair, rows: Array) -> Any:
        return -_log_likelihood(pair.module(pair.tensor(inputs[rows])), pair.tensor(action[rows])).mean()

    optimizer, best = student.optimizer(_RATE), (np.inf, 0, average.save())
    with one_thread(), torch.enable_grad():
        for turn in range(_ROUNDS):
            for _ in range(_STEPS):
                optimizer.zero_grad()
                loss(student, np.array([rng.choice(half, _BATCH) for half in halves])).backward()
                optimizer.step()
            # The mean of recent weights is free of most of the optimizer's noise, which products of ratios amplify.
            average.follow(student, max(0.2, 2 / (turn + 2)))
            with torch.no_grad():
                if (now := loss(average, held).item()) < best[0]:
                    best = now, turn, average.save()
            pulse()
            if turn >= best[1] + _PATIENCE:
                break
    return {"type": "neural", "scaling": scaling.to_tree(), "pair": best[2]}


def estimated_log_prob(model: dict[str, Any], batch: Batch, question: Question) -> Floats:
    """[step] the log-probability of each logged action, by the model of the other half."""
    data = _transitions(batch, question)
    other = 1 - data.group[: batch.steps] % 2
    if model["type"] == "tabular":
        state = find_states(model["states"], data.states[: batch.steps])
        return np.asarray(np.log(model["probs"][other, state, data.action]))
    from .q_models.networks import Pair

    scaling, pair, log_prob = Scaling(**model["scaling"]), Pair.load(QModel(), model["pair"]), np.empty(batch.steps)
    for half in (0, 1):
        chosen = np.flatnonzero(other == half)
        for steps in np.array_split(chosen, len(chosen) // 8192 + 1):
            outputs = pair.predict(scaling.states(data.features(steps), data.time[steps])[None], slice(half, half + 1))
            action = _scaled(data.action[steps] if data.listed else data.action_features(steps), scaling)
            log_prob[steps] = _log_likelihood(pair.tensor(outputs[0]), pair.tensor(action)).numpy()
    return np.asarray(log_prob - np.log(scaling.action[1]).sum())
