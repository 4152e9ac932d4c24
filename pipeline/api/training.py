"""Evaluating from a training loop."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .answers import Evaluation
from .common import store_or_temporary
from .jobs import datasets_of, run


def evaluate(
    env: Any,
    policy: Any,
    *,
    metrics: Mapping[str, Any] | None = None,
    store: str | Path | None = None,
    name: str = "default",
    force: bool = False,
    cluster: Any = None,
    threads: int | None = None,
    **keys: Any,
) -> Any:
    """Run a policy as `rollout` does, and return its `Evaluation`, with `.mean` and `.interval` for the return.

    Several agents or checkpoints give a dict, with one for each.

    Args:
        metrics: Further metrics, as in a job.
        keys: The other keywords of `rollout`, such as `episodes`.
    """
    opened = store_or_temporary(store)
    section = {key: value for key, value in {"env": env, "policy": policy, **keys}.items() if value is not None}
    job = {"store": opened.location, "datasets": {name: section}, "metrics": dict(metrics or {})}
    result = run(job, cluster=cluster, threads=threads, force=[name] if force else [])
    found, summaries = datasets_of(result, opened, name), result._record.datasets
    if isinstance(found, dict):
        return {member: Evaluation(summaries[own.name], own) for member, own in found.items()}
    return Evaluation(summaries[name], found)
