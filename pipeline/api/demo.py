"""The built-in job: one question that its episodes can answer, and one that they cannot."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import RenderableType, group

from ...tasks.environments.cliff import solve_cliff
from ..present.terminal.metrics import show_dataset
from ..present.terminal.text import plain, table
from ..results.runs import RunResult
from ..words import number, span

GAMMA, EPISODES = 0.99, 2000
BEHAVIORS = {"exploring": 0.3, "careful": 0.2}
QUESTIONS = {"near": ("exploring", 0.2), "far": ("careful", 0.8)}


def _policy(epsilon: float) -> dict[str, Any]:
    return {"factory": "rollbook.testing:CliffPolicy", "kwargs": {"epsilon": epsilon}}


JOB = {
    "datasets": {
        name: {
            "env": {"factory": "rollbook.testing:CliffWalkingWall"},
            "policy": _policy(epsilon),
            "episodes": EPISODES,
        }
        for name, epsilon in BEHAVIORS.items()
    },
    "estimates": {
        name: {"dataset": dataset, "target": _policy(epsilon), "gamma": GAMMA}
        for name, (dataset, epsilon) in QUESTIONS.items()
    },
}


def exact_values() -> dict[str, float]:
    return {name: solve_cliff(epsilon, GAMMA).value for name, (_, epsilon) in QUESTIONS.items()}


@group()
def show_demo(result: RunResult, exact: Mapping[str, float]) -> Iterator[RenderableType]:
    yield "A walker crosses a grid, and takes a random step with probability epsilon."
    for name, (dataset, epsilon) in QUESTIONS.items():
        yield from ("", *show_dataset(f"Epsilon {BEHAVIORS[dataset]}", result.datasets[dataset]), "")
        yield plain(f"From those episodes alone, what is epsilon {epsilon} worth at gamma {GAMMA}?", "bold")
        estimates, rows = (
            result.estimates[name].estimators,
            table(["estimator", "verdict"], ["estimate", "95% interval", "exact"]),
        )
        for estimator, entry in estimates.items():
            verdict = plain(entry.verdict, "green" if entry.is_trusted else "red")
            rows.add_row(estimator, verdict, number(entry.v_target), span(entry.interval), number(exact[name]))
        yield rows
        for estimator in ("snpdis", "dm"):  # One of each family gives the others' reasons too.
            yield from (plain(f"{estimator}: {reason}", "dim") for reason in estimates[estimator].reasons[:1])
    yield from ("", "`rollbook init` writes a job to try your own policy with.")
