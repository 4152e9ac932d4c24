"""What each estimate says. Several targets make one ranking."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..display.estimate_words import assumptions, estimator_name, joint, source
from ..display.text import as_sentence, number, with_interval
from .wording import TOO_CLOSE, signed_with_interval, tie


def estimate_contests(details: Mapping[str, Any]) -> list[list[str]]:
    """The overall results, best first within each group of targets that were ranked together."""
    groups: dict[Any, list[str]] = {}
    for name, about in details.items():
        if not about.get("segment"):
            owner = about.get("estimate", name.rpartition("/")[0])  # The first release recorded only the name.
            groups.setdefault((owner, about.get("guardrail")) if about["ranking"] else name, []).append(name)

    def rank(name: str) -> float:
        return (details[name]["ranking"] or {}).get("rank") or math.inf

    return [sorted(names, key=rank) for names in groups.values()]


def target_name(name: str, about: Mapping[str, Any]) -> str:
    return str(about.get("target") or name.rpartition("/")[2])


def estimate_findings(estimates: Mapping[str, Any], details: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for names in estimate_contests(details):
        first, about = names[0], details[names[0]]
        finding = _ranking(names, estimates, details) if names[1:] else _single(first, estimates[first], about)
        setting = "Off-policy. " + source(about, next(iter(estimates[first].values()))["v_behavior"])
        warnings = [f"{about['dataset']}: {warning}" for warning in about.get("warnings", ())]
        yield finding | {"about": setting, "estimate": first, "datasets": [about["dataset"]], "warnings": warnings}


def _single(name: str, entries: Mapping[str, Any], about: Mapping[str, Any]) -> dict[str, Any]:
    if (estimator := about["recommended"]) is None:
        return {"headline": f"The data cannot say what {name} is worth", "lines": _reasons(entries)}
    lines = list(_evidence(name, entries[estimator], estimator, about))
    return {"headline": f"By estimate, {_against_behavior(name, entries[estimator], about)}", "lines": lines}


def _ranking(names: Sequence[str], estimates: Mapping[str, Any], details: Mapping[str, Any]) -> dict[str, Any]:
    """Every target is shown by the one estimator that ranked them."""
    about = details[names[0]]
    estimator, targets = about["ranking"]["estimator"], {}
    for name in names:
        entry = estimates[name].get(estimator, {})
        targets[target_name(name, details[name])] = {
            "value": entry.get("v_target"),
            "interval": joint(entry, "interval"),
            "rank": details[name]["ranking"]["rank"],
        }
    ranked = [target for target, own in targets.items() if own["rank"]]
    if not ranked:
        headline = f"The data cannot rank the {len(targets)} targets of {names[0].rpartition('/')[0]}"
        return {"headline": headline, "lines": _reasons(estimates[names[0]]), "targets": targets}
    leader, best = ranked[0], estimates[names[0]][estimator]
    tied = [target_name(name, details[name]) for name in names if name in about["ranking"]["tied_with"]]
    versus = _against_behavior(leader, best, about)
    if tied:
        headline = tie(leader, tied)
    elif len(ranked) == 1:
        headline = versus
    elif about["reward"] == "reward":
        headline = f"{leader} is the best of the {len(ranked)} targets ranked"
    else:
        headline = f"{leader} has the highest {_reward(about)} of the {len(ranked)} targets ranked"
    lines = [*([] if headline == versus else [f"{versus}."]), *_evidence(leader, best, estimator, about)]
    if unranked := [target for target in targets if target not in ranked]:
        lines.append(f"Not ranked, since their estimates are unreliable: {', '.join(unranked)}.")
    names_reward = not tied and len(ranked) > 1
    subject = f"On {_reward(about)}, by estimate" if about.get("guardrail") and not names_reward else "By estimate"
    return {"headline": f"{subject}, {headline}", "lines": lines, "targets": targets}


def _reward(about: Mapping[str, Any]) -> str:
    return str(about["reward"].removeprefix("info."))


def _reasons(entries: Mapping[str, Any]) -> list[str]:
    reasons = dict.fromkeys(reason for entry in entries.values() for reason in entry["reasons"])
    return [as_sentence(reason) for reason in list(reasons)[:2]]


def _against_behavior(name: str, entry: Mapping[str, Any], about: Mapping[str, Any]) -> str:
    # A target that is the behavior policy differs from it by rounding, with an interval narrower still.
    is_same = math.isclose(entry["v_target"], entry["v_behavior"], rel_tol=1e-5)
    low, high = (0, 0) if is_same else joint(entry, "delta_interval") or (0, 0)
    above, below = ("better than", "worse than") if about["reward"] == "reward" else ("above", "below")
    other = f"the policy behind {about['dataset']}"
    if low > 0 or high < 0:
        return f"{name} is {above if low > 0 else below} {other}"
    return f"{name} and {other} are {TOO_CLOSE}"


def _evidence(name: str, entry: Mapping[str, Any], estimator: str, about: Mapping[str, Any]) -> Iterator[str]:
    value, ends = with_interval(entry["v_target"], joint(entry, "interval"))
    gain, gain_ends = signed_with_interval(entry["v_delta"], joint(entry, "delta_interval"))
    kind = "discounted value" if about["gamma"] < 1 and not about.get("one_step") else "value"
    level = f"{about['confidence'] * 100:g}%" + (" joint" if joint(entry, "interval") != entry["interval"] else "")
    yield (
        f"The {kind} of {name} is {value} ({level} interval {ends}) against "
        f"{number(entry['v_behavior'])}, a difference of {gain} ({gain_ends}). "
        f"The estimator is {estimator_name(estimator, about)}, which is trusted here."
    )
    if (over := entry.get("over_baseline")) and over["verdict"] == "trusted":
        gain, gain_ends = signed_with_interval(over["value"], joint(over, "interval"))
        yield f"Its gain over {about['baseline']} is {gain} ({gain_ends})."
    elif over:
        yield f"Its gain over {about['baseline']} is not known, since that estimate is unreliable."
    if entry["biased"]:
        yield "Its weights were clipped, which biases it."
    yield from filter(None, [assumptions(about)])
