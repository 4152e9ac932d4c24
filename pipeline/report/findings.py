"""The answers that lead a report: which policy is best, and what each estimate says."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...storage.manifest import Manifest
from ...storage.names import family
from ..display.estimate_words import assumptions
from ..display.text import as_sentence, counted, number, span
from .candidates import Candidate, Roles, resolve_candidate, step_number, sweep_tags
from .comparison import Comparer, Criterion
from .sources import Sources, environment
from .wording import TOO_CLOSE, short, signed


def contender(manifest: Manifest, roles: Roles) -> str:
    """The name of the policy or method that a dataset is a checkpoint, run or task of."""
    found = roles.of(manifest.tags)
    varying = found.unit, found.task, None if step_number(manifest, found.step) is None else found.step
    parts = [f"{key}={value}" for key, value in sweep_tags(manifest).items() if key not in varying]
    return "/".join(filter(None, [family(manifest.name), ",".join(parts), _agent(manifest)]))


def curve_name(manifest: Manifest, roles: Roles) -> str:
    """As `contender`. Datasets with a step under `tags` go together if their names differ only in the last number."""
    name, step = contender(manifest, roles), roles.of(manifest.tags).step
    if step in sweep_tags(manifest):
        return name
    root, slash, member = name.partition("/")
    others = [f"{key}={tag}" for key, tag in manifest.tags.items() if key != step and key not in sweep_tags(manifest)]
    return " ".join([re.sub(r"\d+(?=\D*$)", "*", root) + slash + member, *others])


def _agent(manifest: Manifest) -> str:
    return "/".join(manifest.name.split("/")[2 if sweep_tags(manifest) else 1 :])


def contests(manifests: Sequence[Manifest], names: Sequence[str], roles: Roles) -> list[list[Candidate]]:
    """Groups of candidates to rank: those named, or else those that share an environment. Logs stand alone."""
    members: dict[str, dict[str, Manifest]] = {}
    for manifest in manifests:
        own = manifest.name if manifest.name in names else contender(manifest, roles)
        members.setdefault(own, {})[manifest.name] = manifest
    groups: dict[Any, list[Candidate]] = {}
    for name, its_own in members.items():
        candidate = resolve_candidate(name, its_own, roles)
        places = [environment(runs[0]) if "env" in runs[0].recipe else name for runs in candidate.tasks.values()]
        tasks = tuple(candidate.tasks) if len(candidate.tasks) > 1 else ()
        groups.setdefault((tasks, *(() if names else (*places, _agent(candidate.manifests[0])))), []).append(candidate)
    return list(groups.values())


def ranking(sources: Sources, candidates: Sequence[Candidate], criterion: Criterion) -> dict[str, Any]:
    """The leader against each of the others. It was picked after the fact, so all pairs count as tried."""
    comparer = Comparer(sources, candidates, criterion)
    better, what = criterion.direction(criterion.metric), short(criterion.metric)
    ranked = sorted(candidates, key=comparer.value, reverse=better != "lower")
    # A single episode, as of a smoke test, can tie with anything, and would hide the answer for the rest.
    lone = [s for s in ranked if not s.is_method and len(sources.present(s.manifests[0], criterion.metric)) == 1]
    lone = lone if len(candidates) - len(lone) > 1 else []
    leader, *others = [candidate for candidate in ranked if candidate not in lone]
    answer = comparer.answer([comparer.compare(other, leader) for other in others])
    answer["sides"] = {candidate.name: answer["sides"][candidate.name] for candidate in (leader, *others, *lone)}
    close = [pair["a"] for pair in answer["comparisons"] if pair["verdict"] == TOO_CLOSE]
    lines = [pair["sentence"] for pair in answer["comparisons"]]
    lines += [f"{candidate.name} has a single episode, too few to rank." for candidate in lone]
    if not others:
        about = answer["sides"][leader.name]
        statistic = "an interquartile mean scaled" if comparer.across_tasks else "a mean"
        headline = f"{leader.name} has {statistic} {what} of {number(about['value'])}"
        interval = f", its {criterion.confidence * 100:g}% interval is {span(about['interval'])}"
        lines = [
            f"From {counted(about['units'], leader.unit)}{interval if about['interval'] else ' there is no interval'}."
        ]
    elif close:
        tied = [leader.name, *close] if len(close) < 3 else [leader.name, f"{len(close)} others"]
        headline = f"{', '.join(tied[:-1])} and {tied[-1]} are {TOO_CLOSE}"
    elif not better:
        headline = f"{leader.name} has the highest {what}"
    else:
        headline = f"{leader.name} is " + (
            f"the best of the {len(others) + 1} compared" if others[1:] else f"better than {others[0].name}"
        )
    places = dict.fromkeys(environment(manifest) for candidate in candidates for manifest in candidate.manifests)
    return {"headline": headline, "about": " · ".join(places), "lines": lines, "comparison": answer}


def estimate_findings(estimates: Mapping[str, Any], details: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for name, estimators in estimates.items():
        if (about := details[name]).get("segment"):
            continue
        if (best := estimators.get(about["recommended"])) is None:
            reasons = dict.fromkeys(reason for estimate in estimators.values() for reason in estimate["reasons"])
            headline = f"The data cannot say what {name} is worth"
            lines = [as_sentence(reason) for reason in list(reasons)[:2]]
        else:
            # A target that is the behavior policy differs from it by rounding, with an interval narrower still.
            is_same = math.isclose(best["v_target"], best["v_behavior"], rel_tol=1e-5)
            low, high = (0, 0) if is_same else best.get("joint_delta_interval") or best["delta_interval"] or (0, 0)
            above, below = ("better than", "worse than") if about["reward"] == "reward" else ("above", "below")
            other = f"the policy behind {about['dataset']}"
            headline = f"By estimate, {name} and {other} are {TOO_CLOSE}"
            if low > 0 or high < 0:
                headline = f"By estimate, {name} is {above if low > 0 else below} {other}"
            value = "discounted value" if about["gamma"] < 1 else "value"
            lines = [
                f"Its {value} is {number(best['v_target'])} ({about['confidence'] * 100:g}% interval "
                f"{span(best['interval'])}) against {number(best['v_behavior'])}, a difference of "
                f"{signed(best['v_delta'])} ({span(best['delta_interval'])}). "
                f"The estimator is {about['recommended']}, which is trusted here."
            ]
            lines += filter(None, [assumptions(about)])
            if best["biased"]:
                lines.append("Its weights were clipped, which biases it.")
        setting = f"Off-policy, from {counted(about['episodes'], 'episode')} of {about['dataset']}"
        setting += f" · {about['reward']} with gamma {about['gamma']:g}"
        yield {"headline": headline, "about": setting, "lines": lines, "estimate": name}
