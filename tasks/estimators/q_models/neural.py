"""Fitted Q evaluation with a network. Importing this loads torch."""

from typing import Any

import numpy as np
import torch

from ....storage.batch import Array, Ints
from ...pulse import pulse
from ..question import QModel, Question
from ..survey import Survey, feasible_returns
from .networks import Pair, decay, one_thread
from .sample import Sample, Scaling, reach_of, usable
from .transitions import WHOLE, Fit, QFunction, Transitions

STEPS_PER_UPDATE = 20
_FEWEST_UPDATES, _MOST_UPDATES = 100, 2500


class _Lessons:
    """Draws steps from each half of a sample, with the values that Q should give them, in units of `scale`."""

    def __init__(self, sample: Sample, survey: Survey, question: Question) -> None:
        self.scaling = Scaling.of(sample, survey, question)
        self.sample = usable(sample, self.scaling)
        self.gamma, self.rng = question.gamma, np.random.default_rng([question.seed, 1])
        self.halves = [np.flatnonzero(self.sample["half"] == half) for half in (0, 1)]
        self.listed = sample["action"].ndim == 1
        self.reach = reach_of(survey, question)
        self.scale = float(np.sqrt(np.square(sample["reward"]).mean()) or 1.0) * self.reach
        self.bounds = np.array(feasible_returns(survey, question)) / self.scale

    def draw(self, size: int, teacher: Pair) -> tuple[Array, Array, Array]:
        """[2, size, ...] inputs, which output each is about, and what that output should be."""
        rows = np.array([half[self.rng.integers(len(half), size=size)] for half in self.halves])
        scaling, step = self.scaling, {name: values.take(rows, axis=0) for name, values in self.sample.items()}
        time = step["time"]
        if scaling.horizon:
            # What a step leads to does not depend on the clock, so it teaches about times that the data lacks.
            moved = (self.rng.random(rows.shape) < 0.25) & ~step["lost"]
            time = np.where(moved, self.rng.integers(scaling.horizon, size=rows.shape), time)
        here, there = scaling.states(step["state"], time), scaling.states(step["next"], time + 1)
        if self.listed:
            output, later = step["action"], np.einsum("hra,hra->hr", teacher.predict(there), step["target"])
        else:
            drawn = step["target"][:, :, self.rng.integers(step["target"].shape[2]), None]
            here = scaling.with_actions(here, step["action"][:, :, None])[:, :, 0]
            output, later = np.zeros_like(rows), teacher.predict(scaling.with_actions(there, drawn)[:, :, 0])[..., 0]
        later = np.clip(later, *self.bounds) * scaling.continues(step["ends"], time)
        return here, output[..., None], (step["reward"] / self.scale + self.gamma * later)[..., None]


def fit_network(sample: Sample, survey: Survey, question: Question, settings: QModel) -> Fit:
    lessons = _Lessons(sample, survey, question)
    scaling, size = lessons.scaling, settings.minibatch_size
    sizes = scaling.state.shape[1] + 1 + scaling.action.shape[1], sample["target"].shape[1] if lessons.listed else 1
    student = Pair(settings, *sizes, question.seed)
    teacher = student if settings.polyak_coef == 1 else Pair.load(settings, student.save())
    wanted = np.clip(5 * lessons.reach / settings.polyak_coef, _FEWEST_UPDATES, _MOST_UPDATES)
    updates, optimizer = settings.n_iters or round(wanted), student.optimizer(settings.lr)
    weights, losses = optimizer.param_groups[0]["params"], []
    with one_thread(), torch.enable_grad():
        for update in range(updates):
            decay(optimizer, settings.lr, update / updates)
            drawn = (torch.split(student.tensor(x), size, 1) for x in lessons.draw(STEPS_PER_UPDATE * size, teacher))
            total = torch.zeros((), device=student.device)
            for inputs, output, goal in zip(*drawn, strict=True):
                loss = torch.nn.functional.mse_loss(student.module(inputs).gather(2, output), goal)
                optimizer.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                _clip(weights, settings.clip_grad_norm)
                optimizer.step()
                total += loss.detach()
            if teacher is not student:
                teacher.follow(student, settings.polyak_coef)
            losses.append(total.item() / STEPS_PER_UPDATE * lessons.scale**2)
            pulse()
            if not losses[-1] >= settings.min_loss_threshold:  # NaN stops it too.
                break

    # A fit that stopped early still rises or falls at each update, by the mean of its errors.
    inputs, output, goal = lessons.draw(16384, student)
    error = goal - np.take_along_axis(student.predict(inputs), output, axis=2)
    drift, noise = abs(error.mean()), error.std() / np.sqrt(error.size)
    report = {
        "type": "neural",
        "loss": float(np.square(error).mean() * lessons.scale**2),
        "converged": bool(drift <= 0.05 / lessons.reach + 3 * noise),
        "n_iters": len(losses),
        "losses": [float(part.mean()) for part in np.array_split(losses, min(len(losses), 50))],
    }
    saved = {"scaling": scaling.to_tree(), "pair": student.save(), "scale": lessons.scale}
    return Fit(weights=saved, report=report, shifts=None, survey=survey)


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
