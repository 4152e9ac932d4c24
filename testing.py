"""A task with an exact answer, for trying Rollbook and for testing estimators."""

import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from rollbook.storage.batch import Batch
from rollbook.tasks.environments.cliff import CliffPolicy, CliffWalkingWall, solve_cliff

__all__ = [
    "CliffPolicy",
    "CliffWalkingWall",
    "check_estimate",
    "get_cliff_walking_wall_policy_and_data",
    "solve_cliff",
]


def get_cliff_walking_wall_policy_and_data(
    num_episodes: int, gamma: float, epsilon: float, seed: int
) -> tuple[CliffPolicy, Batch, float, float]:
    """Run `CliffPolicy(epsilon)`. Returns it, its episodes, and the mean and std of their discounted returns."""
    from rollbook.pipeline.api.jobs import open_dataset, rollout

    policy = CliffPolicy(epsilon)
    with tempfile.TemporaryDirectory(prefix="rollbook-") as store:
        rollout(CliffWalkingWall, policy, episodes=num_episodes, seed=seed, store=store, name="walks")
        batch = open_dataset(store, "walks").load()
    returns = np.add.reduceat(gamma**batch.time * batch["reward"], batch.first_row)
    return policy, batch, float(returns.mean()), float(returns.std())


def check_estimate(
    *,
    estimator_cls: Any,
    gamma: float,
    q_model_config: Mapping[str, Any] | None,
    policy: Any,
    batch: Any,
    mean_ret: float,
    std_ret: float,
    seed: int,
) -> None:
    """Train an estimator on `batch`, estimate `policy`'s value from it, and print the figures.

    Raises:
        AssertionError: The estimate is not within `std_ret` of `mean_ret`.
    """
    estimator = estimator_cls(policy=policy, gamma=gamma, q_model_config={"seed": seed, **(q_model_config or {})})
    loss = estimator.train(batch).get("loss")
    found = estimator.estimate(batch)
    figures = (
        f"{estimator_cls.__name__}: estimate {found['v_target']:.2f} (std {found['v_target_std']:.2f}), "
        f"true return {mean_ret:.2f} (std {std_ret:.2f})" + ("" if loss is None else f", loss {loss:.3g}")
    )
    print(figures)
    # A deterministic policy's returns have no spread, and its estimate still has rounding.
    if not abs(found["v_target"] - mean_ret) <= std_ret + 1e-9 * abs(mean_ret):
        raise AssertionError(f"the estimate is not within one standard deviation of the true return. {figures}")
