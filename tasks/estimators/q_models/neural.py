"""Fitted Q evaluation with a network. Importing this loads torch.

Value moves back one step with each Bellman backup, so a fit needs several times as many as a value has steps.
Where it can, an update makes a few on the last layer alone, by least squares, before Adam trains all layers.
"""

from typing import Any

import numpy as np
import torch

from ....storage.batch import Array, Ints
from ...pulse import pulse
from ..question import QModel, Question
from ..survey import Survey
from .lessons import Lesson, Syllabus
from .networks import Pair, Perceptrons, one_thread
from .sample import Sample, Scaling
from .transitions import WHOLE, Fit, QFunction, Transitions

STEPS_PER_UPDATE = 20
_FEWEST_UPDATES, _MOST_UPDATES = 100, 2500
_BACKUPS, _RIDGE, _ROWS_A_WEIGHT = 5, 0.1, 8


def fit_network(sample: Sample, survey: Survey, question: Question, settings: QModel) -> Fit:
    syllabus, rows = Syllabus(sample, survey, question), STEPS_PER_UPDATE * settings.minibatch_size
    student = Pair(settings, *syllabus.sizes, question.seed)
    teacher = student if settings.polyak_coef == 1 else Pair.load(settings, student.save())
    own = student.module if teacher is student and isinstance(student.module, Perceptrons) else None
    solved = own if own is not None and own.last_layer()[0].size * _ROWS_A_WEIGHT <= rows else None
    wanted = 5 * syllabus.reach / (settings.polyak_coef if solved is None else _BACKUPS)
    updates = settings.n_iters or round(np.clip(wanted, _FEWEST_UPDATES, _MOST_UPDATES))
    optimizer, losses = student.optimizer(settings.lr), []
    with one_thread(), torch.enable_grad():
        for update in range(updates):
            pace = min(1.0, 2 * (1 - update / updates))  # Falling over the second half, it averages out the noise.
            optimizer.param_groups[0]["lr"] = settings.lr * pace
            lesson = syllabus.draw(rows)
            later = teacher.predict(lesson.there) if solved is None else _back_up(solved, lesson, _RIDGE / pace)
            loss = _train(student, optimizer, lesson, lesson.goals(later), settings)
            if teacher is not student:
                teacher.follow(student, settings.polyak_coef)
            losses.append(loss * syllabus.scale**2)
            pulse()
            if not losses[-1] >= settings.min_loss_threshold:  # NaN stops it too.
                break

    # A fit that stopped early still rises or falls at each update, by the mean of its errors.
    lesson = syllabus.draw(16384)
    fitted = np.take_along_axis(student.predict(lesson.here), lesson.output[..., None], axis=2)[..., 0]
    error = (lesson.goals(student.predict(lesson.there)) - fitted).astype(np.float64)
    drift, noise = abs(error.mean()), error.std() / np.sqrt(error.size)
    report = {
        "type": "neural",
        "loss": float(np.square(error).mean() * syllabus.scale**2),
        "converged": bool(drift <= 0.05 / syllabus.reach + 3 * noise),
        "n_iters": len(losses),
        "losses": [float(part.mean()) for part in np.array_split(losses, min(len(losses), 50))],
    }
    saved = {"scaling": syllabus.scaling.to_tree(), "pair": student.save(), "scale": syllabus.scale}
    return Fit(weights=saved, report=report, shifts=None, survey=survey)


def _back_up(networks: Perceptrons, lesson: Lesson, ridge: float) -> Array:
    """Fit the last layer to its own goals several times over. Returns its outputs for `lesson.there`."""
    here, there, weights = networks.features(lesson.here), networks.features(lesson.there), networks.last_layer()
    taken = lesson.output[..., None] == np.arange(weights.shape[2])
    rows = ((features[mask] for mask in masks.T) for features, masks in zip(here, taken, strict=True))
    gram = np.array([[x.T @ x for x in by_output] for by_output in rows], np.float64)
    # The ridge shrinks each change and not the weights, so it adds no bias. A rare action's is no stronger.
    damping = ridge * np.einsum("haii->ha", gram) / here.shape[2] + 1e-6
    inverse = np.linalg.inv(gram + damping[..., None, None] * np.eye(here.shape[2])).astype(np.float32)
    for _ in range(_BACKUPS):
        errors = taken * (lesson.goals(there @ weights)[..., None] - here @ weights)
        weights += np.einsum("haij,haj->hia", inverse, errors.swapaxes(1, 2) @ here)
    networks.set_last_layer(weights)
    return np.asarray(there @ weights)


def _train(pair: Pair, optimizer: torch.optim.Optimizer, lesson: Lesson, goals: Array, settings: QModel) -> float:
    """Take one update's Adam steps, and return their mean loss."""
    columns = lesson.here, lesson.output[..., None], goals[..., None]
    size, total = settings.minibatch_size, torch.zeros((), device=pair.device)
    for inputs, output, goal in zip(*(torch.split(pair.tensor(x), size, 1) for x in columns), strict=True):
        loss = torch.nn.functional.mse_loss(pair.module(inputs).gather(2, output), goal)
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        _clip(optimizer.param_groups[0]["params"], settings.clip_grad_norm)
        optimizer.step()
        total += loss.detach()
    return total.item() / STEPS_PER_UPDATE


def _clip(weights: list[torch.Tensor], limit: float) -> None:
    """Most gradients are within the limit, and finding that out is cheaper than clipping."""
    if torch.cat([weight.grad.flatten() for weight in weights if weight.grad is not None]).norm().item() > limit:
        torch.nn.utils.clip_grad_norm_(weights, limit)


def network_function(weights: dict[str, Any], settings: QModel) -> QFunction:
    scaling, pair = Scaling(**weights["scaling"]), Pair.load(settings, weights["pair"])

    def q(data: Transitions, rows: Ints, model: int, actions: Array | None) -> Array:
        inputs = scaling.states(data.features(rows), data.time[rows])
        inputs = (inputs if actions is None else scaling.with_actions(inputs, actions)).reshape(1, -1, pair.sizes[0])
        halves = (0, 1) if model == WHOLE else (model,)
        values = np.mean([pair.predict(inputs, slice(half, half + 1)) for half in halves], axis=0, dtype=np.float64)
        return np.asarray(values.reshape(len(rows), -1) * weights["scale"])

    return q
