"""Off-policy estimates from a stored dataset."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Never

from ...tasks.support.strict_json import strict_json
from ..data.dataset import Dataset
from ..job.base import validate
from ..job.estimates import EstimateSection
from ..stages.estimates import Estimate
from .answers import Estimates
from .common import PathLike, job_keys, session_for


def estimate(
    data: Dataset,
    target: Any = None,
    *,
    targets: Mapping[str, Any] | None = None,
    gamma: float | None = None,
    estimators: str | Callable[..., Any] | Sequence[str | Callable[..., Any]] | None = None,
    confidence: float | None = None,
    truncation: str | None = None,
    horizon: int | None = None,
    q_model: Any = None,
    behavior: Any = None,
    baseline: str | None = None,
    by: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None = None,
    assume: str | Sequence[str] | None = None,
    range: Sequence[float] | None = None,
    intervals: str | None = None,
    check: bool | None = None,
    unit: str | Literal[False] | None = None,
    clip: float | None = None,
    reward: str | Sequence[str] | None = None,
    connectors: Any = None,
    seed: int | None = None,
    depends_on: PathLike | Sequence[PathLike] | None = None,
    key: str | None = None,
    cluster: Any = None,
    threads: int | None = None,
    **unknown: Never,
) -> Estimates | dict[str, Estimates]:
    """Estimate a target policy's value from another policy's episodes, with intervals and verdicts.

    Returns `Estimates`: `result["sndr"]` is one estimator's entry, and `result.details` has the
    recommended estimator and the diagnostics. The keywords from `targets` to `key` are an estimate's keys
    in a job, and have the same defaults.

    Args:
        target: A callable from a batch of observations, "random", or a job's `target` mapping.
        targets: Several by name, in place of `target`. The result is then a dict of `Estimates` by name.
        gamma: The discount, by default 0.99, or 1 for a log with an `outcome`.
        unit: A column whose episodes are not independent, or False for none. By default the data decides.
        estimators: Names of built-in estimators, or functions of your own.
        q_model: A type's name, a job's `q_model` mapping, or a scikit-learn-style regressor.
        behavior: "logged", "estimate", or a scikit-learn-style classifier.
    """
    options = job_keys(EstimateSection, locals())
    session, manifest = session_for(data, cluster, threads)
    section = validate(EstimateSection, {"dataset": manifest.name, **options})
    with session:
        results = session.finish(Estimate("target", section, session).estimate(manifest, "target"))
    answers: dict[str, Estimates] = {}
    target_of = {result.name: result.target for result in results}
    for result in results:
        details = strict_json(result)
        if result.ranking:
            details["ranking"]["tied_with"] = [target_of[other] for other in result.ranking.tied_with]
        found = Estimates(result, details)
        whole = answers.setdefault(result.target, found)
        if result.guardrail:
            whole = whole.guardrails.setdefault(result.guardrail, found)
        if result.segment:
            whole.segments[",".join(f"{key}={value}" for key, value in result.segment.items())] = found
    return answers if section.targets else answers[""]
