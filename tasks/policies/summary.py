"""One line on how a rollout's actions were chosen."""

from pathlib import Path

from .files import LOADER
from .loaders.table import CLASSIFIER
from .outputs import Form
from .policy import Policy, PolicySpec

_SAMPLED: dict[Form, str] = {
    "actions": "as the policy returned them",
    "probabilities": "sampled from the policy's probabilities",
    "logits": "sampled from the policy's logits",
    "bare logits": "sampled from the network's output, read as logits (for Q-values, say `outputs: [q_values]`)",
    "Gaussian": "sampled from the policy's Gaussian",
    "distribution": "sampled from the policy's distribution",
}
_TRANSFORMS = {
    "clip": "clipped to the bounds",
    "rescale": "stretched from [-1, 1] to the bounds",
    "none": "not clipped",
}
_PREDICTS = "The target takes the class that its classifier predicts."
_DRAWS = (
    "The target draws each action by its classifier's probabilities. If you will deploy its `predict`, "
    "give the target `deterministic: true`."
)
_BY_POSITION = (
    "The target's classifier knows no names for its features. It was given them in the order of the observations, "
    "which a log's `columns.obs` sets. That must be the order that it was fitted with."
)


def acting_summary(policy: Policy, transform: str | None, *, in_waves: bool) -> str:
    """For a policy that has acted. `transform` is None if no action is continuous."""
    spec = policy.spec
    parts = [_choice(policy)]
    if policy.chunk:
        parts.append(f"{policy.chunk} from each chunk")
    if spec.epsilon:
        parts.append(f"uniform with probability {spec.epsilon:g}")
    if spec.action_mask:
        parts.append(f"among those that {spec.action_mask} allows")
    if transform:
        parts.append(_TRANSFORMS[transform])
    if statistics := _statistics(policy):
        parts.append(f"observations normalized with {statistics}")
    if (frames := getattr(policy.model and policy.model.function, "stacked_frames", 1)) > 1:
        parts.append(f"the last {frames} observations stacked, as VecFrameStack does")
    if in_waves:
        parts.append("reset() called before each wave of episodes")
    return "; ".join(parts)


def is_classifier(spec: PolicySpec) -> bool:
    if (code := spec.code) is None or not (isinstance(code.target, str) and code.target == LOADER):
        return False
    return Path((code.kwargs or {})["path"].path).suffix.lower() == CLASSIFIER.suffix


def classifier_notes(spec: PolicySpec, *_: None) -> list[str]:
    """What an estimate says about how such a target acts. This loads it."""
    model = spec.load()
    assert model is not None
    notes = [_PREDICTS if spec.deterministic else _DRAWS]
    return notes + [_BY_POSITION] * (model.function.features is None)


def _choice(policy: Policy) -> str:
    if policy.model is None:
        return "the first or middle action" if policy.spec.deterministic else "uniformly at random"
    if policy.forms == ["actions"]:
        return "as the policy drew them from its seeds" if policy.takes_seeds else _SAMPLED["actions"]
    if policy.has_q_values:
        return "greedy, by the highest Q-value"
    if policy.spec.deterministic:
        return "greedy, the most likely action"
    return " and ".join(_SAMPLED[form] for form in policy.forms)


def _statistics(policy: Policy) -> str | None:
    code = policy.spec.code
    if code is None or policy.model is None:
        return None
    if isinstance(code.target, str) and code.target == LOADER and (file := (code.kwargs or {}).get("normalize")):
        return Path(file.path).name
    return "the model's own VecNormalize" if getattr(policy.model.function, "is_normalized", False) is True else None
