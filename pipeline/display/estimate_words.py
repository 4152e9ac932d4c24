"""An estimate's names and assumptions in plain words, for the terminal and the report alike."""

from collections.abc import Iterator, Mapping
from typing import Any

from .text import counted, number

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
}


def estimator_name(estimator: str, details: Mapping[str, Any]) -> str:
    if not details.get("one_step"):
        return estimator
    return _ONE_STEP_NAMES.get(_TWINS.get(estimator, estimator), estimator)


def without_twins(entries: Mapping[str, Any], details: Mapping[str, Any]) -> dict[str, Any]:
    is_one_step = details.get("one_step")
    return {name: entry for name, entry in entries.items() if not (is_one_step and _TWINS.get(name) in entries)}


def joint(entry: Mapping[str, Any], interval: str) -> Any:
    """The form of an interval that holds for all targets and segments together. The first release had none."""
    return entry.get(f"joint_{interval}", entry.get(interval))


def assumptions(details: Mapping[str, Any]) -> str | None:
    """One sentence, or None if nothing is assumed."""
    if not (parts := [_ASSUMPTIONS.get(name, name) for name in details.get("assumes", ())]):
        return None
    listed = parts[0] if len(parts) == 1 else f"{', that '.join(parts[:-1])}, and that {parts[-1]}"
    return f"This assumes that {listed}."


def source(details: Mapping[str, Any], behavior: float | None) -> str:
    """What was added up, and from which episodes."""
    reward = details["reward"].removeprefix("info.")
    if details.get("one_step"):
        what, rows = f"Mean {reward}", counted(details["episodes"], "row")
    else:
        what, rows = f"Sum of {reward} at gamma {details['gamma']:g}", counted(details["episodes"], "episode")
    return f"{what}, from {rows} of {details['dataset']}. The policy that made them scores {number(behavior)}."


def about_behavior_model(details: Mapping[str, Any]) -> Iterator[str]:
    if model := details.get("behavior_model"):
        shares = model["log_loss_of_shares"]
        beside = "" if shares is None else f", against {number(shares, 3)} from the actions' overall shares alone"
        yield f"Model of the behavior: {model['type']}, held-out log loss {number(model['log_loss'], 3)}{beside}."
    if (sensitivity := details.get("sensitivity")) and sensitivity["erases_gain"]:
        opens = sensitivity["opens_interval"]
        also = f" One of {number(opens, 3)} could bring its interval to 0." if opens and opens > 1 else ""
        yield (
            f"A hidden confounder that changes the odds of an action by a factor of "
            f"{number(sensitivity['erases_gain'], 3)} could erase the difference from the behavior.{also}"
        )


def rounded_count(count: int) -> int:
    """To two digits, for a number that is itself a rough estimate."""
    return int(float(f"{count:.2g}"))
