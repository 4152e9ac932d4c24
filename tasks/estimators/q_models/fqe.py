"""Fitted Q evaluation with a network.

Value moves back one step with each Bellman backup, so a fit needs several times as many as a value has steps.
Where it can, an update makes a few on the last layer alone, by least squares, before Adam trains all layers.
"""

from functools import partial
from typing import Any

import numpy as np

from ....storage.batch import Array, Ints
from ...support.heartbeat import pulse
from ..episode_stats import Survey
from ..spec import QModel, Question
from .minibatches import Lesson, Syllabus
from .mlp import Pair, Perceptrons, new_pair
from .sample import Sample, Scaling
from .transitions import WHOLE, Fit, QFunction, Transitions

STEPS_PER_UPDATE = 20
_WARM_UP = 0.3  # The share of a fit over which the rate rises. At full rate, the first steps kill most ReLUs.
_FEWEST_UPDATES, _MOST_UPDATES = 100, 2500
_BACKUPS, _RIDGE, _ROWS_A_WEIGHT = 5, 0.1, 8


@np.errstate(all="ignore")  # A fit that blows up is reported as not converged.
def fit_network(sample: Sample, survey: Survey, question: Question, settings: QModel) -> Fit:
    syllabus, rows = Syllabus(sample, survey, question), STEPS_PER_UPDATE * settings.minibatch_size
    student = new_pair(settings, syllabus.sizes, question.seed)
    teacher = student if settings.polyak_coef == 1 else new_pair(settings, syllabus.sizes).load(student.save())
    own = student if teacher is student and isinstance(student, Perceptrons) else None
    solved = own if own is not None and own.last_layer[0].size * _ROWS_A_WEIGHT <= rows else None
    one_pass = syllabus.reach / (settings.polyak_coef if solved is None else _BACKUPS)
    updates, losses = settings.n_iters or round(np.clip(5 * one_pass, _FEWEST_UPDATES, _MOST_UPDATES)), []
    for update in range(updates):
        pace = min(1.0, 2 * (1 - update / updates))  # Falling over the second half, it averages out the noise.
        rate = settings.lr * min(pace, (update + 1) / (_WARM_UP * updates))
        lesson = syllabus.draw(rows)
        later = teacher.predict(lesson.there) if solved is None else _back_up(solved, lesson, _RIDGE / pace)
        losses.append(_train(student, lesson, lesson.goals(later), rate) * syllabus.scale**2)
        if teacher is not student:
            teacher.follow(student, settings.polyak_coef)
        pulse()
        if not losses[-1] >= settings.min_loss_threshold:  # NaN stops it too.
            break

    # A fit that stopped early still rises or falls at each update, by the mean of its errors.
    # Before value has passed back over all its steps once, that mean can also cross 0 by chance.
    is_long_enough = len(losses) >= min(one_pass, _MOST_UPDATES)
    lesson = syllabus.draw(16384)
    fitted = np.einsum("hra,hra->hr", student.predict(lesson.here), lesson.taken)
    error = (lesson.goals(student.predict(lesson.there)) - fitted).astype(np.float64)
    drift, noise = abs(error.mean()), error.std() / np.sqrt(error.size)
    report = {
        "type": "neural",
        "loss": float(np.square(error).mean() * syllabus.scale**2),
        "converged": bool(is_long_enough and drift <= 0.05 / syllabus.reach + 3 * noise),
        "n_iters": len(losses),
        "losses": [float(part.mean()) for part in np.array_split(losses, min(len(losses), 50))],
    }
    saved = {
        "scaling": syllabus.scaling.to_tree(),
        "sizes": syllabus.sizes,
        "pair": student.save(),
        "scale": syllabus.scale,
    }
    return Fit(weights=saved, report=report, shifts=None, survey=survey)


def _back_up(networks: Perceptrons, lesson: Lesson, ridge: float) -> Array:
    """Fit the last layer to its own goals several times over. Returns its outputs for `lesson.there`."""
    here, there, weights = networks.features(lesson.here), networks.features(lesson.there), networks.last_layer
    rows = (
        (features.compress(mask, axis=0) for mask in masks.T)
        for features, masks in zip(here, lesson.taken > 0, strict=True)
    )
    gram = np.array([[x.T @ x for x in by_output] for by_output in rows], np.float64)
    # The ridge shrinks each change and not the weights, so it adds no bias. A rare action's is no stronger.
    damping = ridge * np.einsum("haii->ha", gram) / here.shape[2] + 1e-6
    inverse = np.linalg.inv(gram + damping[..., None, None] * np.eye(here.shape[2])).astype(np.float32)
    for _ in range(_BACKUPS):
        errors = lesson.taken * (lesson.goals(there @ weights)[..., None] - here @ weights)
        weights += np.einsum("haij,haj->hia", inverse, errors.swapaxes(1, 2) @ here)
    networks.last_layer = weights
    return np.asarray(there @ weights)


def _train(pair: Pair, lesson: Lesson, goals: Array, rate: float) -> float:
    """Take one update's Adam steps, and return their mean squared error."""
    errors = []

    def slope(taken: Array, goal: Array, outputs: Array) -> Array:
        errors.append(taken * (outputs - goal[..., None]))
        return np.asarray(2 / goal.size * errors[-1])

    minibatches = (np.split(column, STEPS_PER_UPDATE, axis=1) for column in (lesson.here, lesson.taken, goals))
    for inputs, taken, goal in zip(*minibatches, strict=True):
        pair.learn(inputs, partial(slope, taken, goal), rate)
    return float(np.square(errors).sum() / goals.size)


def network_function(weights: dict[str, Any], settings: QModel) -> QFunction:
    scaling, pair = Scaling(**weights["scaling"]), new_pair(settings, weights["sizes"]).load(weights["pair"])

    def q(data: Transitions, rows: Ints, model: int, actions: Array | None) -> Array:
        inputs = scaling.states(data.features(rows), data.time[rows])
        inputs = inputs if actions is None else scaling.with_actions(inputs, actions)
        inputs = inputs.reshape(1, -1, inputs.shape[-1])
        halves = (0, 1) if model == WHOLE else (model,)
        values = np.mean([pair.predict(inputs, slice(half, half + 1)) for half in halves], axis=0, dtype=np.float64)
        return np.asarray(values.reshape(len(rows), -1) * weights["scale"])

    return q
