"""An estimate's names and assumptions in plain words."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from ...results.estimates import EstimatedGain, EstimateResult
from ...words import bracketed, counted, level, number, signed_with_interval

T = TypeVar("T")

# With one step, each per-decision estimator equals its whole-episode twin. Bandits have their own names for them.
_ONE_STEP_NAMES = {"pdis": "IPS", "snpdis": "SNIPS", "dm": "DM", "dr": "DR", "sndr": "SNDR"}
_TWINS = {"tis": "pdis", "sntis": "snpdis"}
_ASSUMPTIONS = {
    "markov": "the observation is the whole state",
    "no_confounding": "the behavior acted on nothing that the log lacks",
    "true_probabilities": "the logged probabilities are true",
    "smooth_reward": "the reward changes smoothly with the action",
    "independent_episodes": "episodes are independent",
    "independent_units": "units are independent",
    "no_unseen_tail": "there is no rare extreme outcome that the data lacks",
    "no_hidden_region": "no failures hide in a small region that the search never hit",
    "not_fitted_on_same_log": "the target was not fitted on this log",
}


def estimator_name(estimator: str, result: EstimateResult) -> str:
    return _ONE_STEP_NAMES.get(_TWINS.get(estimator, estimator), estimator) if result.one_step else estimator


def without_twins(by_estimator: Mapping[str, T], result: EstimateResult) -> dict[str, T]:
    return {
        name: own for name, own in by_estimator.items() if not (result.one_step and _TWINS.get(name) in by_estimator)
    }


def target_name(result: EstimateResult) -> str:
    return result.target or result.name


def segment_name(segment: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in segment.items())


def gain_over_baseline(gain: EstimatedGain, result: EstimateResult) -> str:
    if not gain.is_trusted:
        return f"Its gain over {result.baseline} is not known, since that estimate is unreliable."
    return f"Its gain over {result.baseline} is {bracketed(*signed_with_interval(gain.value, gain.joint_interval))}."


def reward_name(result: EstimateResult) -> str:
    return result.reward.removeprefix("info.")


def episodes(count: int, result: EstimateResult, adjective: str = "") -> str:
    return counted(count, f"{adjective} {'row' if result.one_step else 'episode'}".strip())


def interval_name(result: EstimateResult, *, joint: bool = False) -> str:
    kinds = ["joint"] if joint else []
    kinds += ["anytime"] if result.intervals == "anytime" else []
    return " ".join([level(result.confidence), *kinds, "interval"])


def assumptions(names: Iterable[str]) -> str | None:
    """One sentence, or None if nothing is assumed."""
    if not (parts := [_ASSUMPTIONS.get(name, name) for name in names]):
        return None
    listed = parts[0] if len(parts) == 1 else f"{', that '.join(parts[:-1])}, and that {parts[-1]}"
    return f"This assumes that {listed}."


def source(result: EstimateResult) -> str:
    """What was added up, and from which episodes."""
    reward = reward_name(result)
    what = f"Mean {reward}" if result.one_step else f"Sum of {reward} at gamma {result.gamma:g}"
    return (
        f"{what}, from {episodes(result.episodes, result)} of {result.dataset}. "
        f"The policy that made them scores {number(result.behavior_value)}."
    )


def remarks(result: EstimateResult) -> dict[str, str]:
    """Each reason against some estimators, or for skipping them, with their names."""
    said = [(text, name) for name, own in without_twins(result.estimators, result).items() for text in own.reasons]
    said += [(f"skipped, as {text}", name) for name, text in without_twins(result.skipped, result).items()]
    return subjects_by_remark((text, estimator_name(name, result)) for text, name in said)


def subjects_by_remark(said: Iterable[tuple[str, str]]) -> dict[str, str]:
    subjects: dict[str, list[str]] = {}
    for remark, subject in said:
        subjects.setdefault(remark, []).append(subject)
    return {remark: ", ".join(names) for remark, names in subjects.items()}


def first_reason(result: EstimateResult) -> str:
    """Why no estimator is trusted."""
    return list(result.estimators.values())[-1].reasons[0]


def notes(result: EstimateResult) -> Iterator[str]:
    if model := result.behavior_model:
        shares = model["log_loss_of_shares"]
        beside = "" if shares is None else f", against {number(shares, 3)} from the actions' overall shares alone"
        yield f"Model of the behavior: {model['type']}, held-out log loss {number(model['log_loss'], 3)}{beside}."
    if (sensitivity := result.sensitivity) and sensitivity["erases_gain"]:
        opens = sensitivity["opens_interval"]
        also = f" One of {number(opens, 3)} could bring its interval to 0." if opens and opens > 1 else ""
        yield (
            f"A hidden confounder that changes the odds of an action by a factor of "
            f"{number(sensitivity['erases_gain'], 3)} could erase the difference from the behavior.{also}"
        )
    yield from result.notes
