"""Off-policy estimates from a stored dataset."""

from typing import Any

from ..data.dataset import Dataset
from ..data.result import Estimates, strict_json
from ..job.base import validate
from ..job.estimates import EstimateSection
from ..stages.estimates import Estimate
from .common import session_for


def estimate(
    data: Dataset, target: Any = None, *, cluster: Any = None, threads: int | None = None, **options: Any
) -> Any:
    """Estimate a target policy's value from another policy's episodes, with intervals and verdicts.

    Returns `Estimates`: `result["sndr"]` is one estimator's entry, and `result.details` has the
    recommended estimator and the diagnostics. With `targets=`, a dict of them by name.

    Args:
        target: A callable from a batch of observations, "random", or a job's `target` mapping.
        options: An estimate's other keys in a job, such as `gamma`, `estimators` and `q_model`.
    """
    session, manifest = session_for(data, cluster, threads)
    section = validate(EstimateSection, {"dataset": manifest.name, "target": target, **options})
    with session:
        result = strict_json(session.finish(Estimate("target", section, session).estimate(manifest, "target")))
    answers = {}
    for name, entries in result["estimates"].items():
        details = result["estimate_details"][name]
        if ranking := details["ranking"]:
            ranking["tied_with"] = [other.removeprefix("target/") for other in ranking["tied_with"]]
        answers[name.removeprefix("target/")] = Estimates(entries, details)
    return answers if section.targets else answers["target"]
