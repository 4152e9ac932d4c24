"""Brings the results that earlier releases recorded to today's form. Only here is a name or a sentence taken apart."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...storage.doubts import Spoils


def upgraded(result: Mapping[str, Any]) -> dict[str, Any]:
    if all("doubts" in entry for entry in result["datasets"].values()):
        return dict(result)
    details = {name: _details(name, own) for name, own in result.get("estimate_details", {}).items()}
    return {
        **result,
        "datasets": {name: _dataset(entry) for name, entry in result["datasets"].items()},
        "estimates": {
            name: {key: _estimator(own) for key, own in entries.items()}
            for name, entries in result["estimates"].items()
        },
        "estimate_details": details,
        "require": [_gate(gate, result["datasets"], details) for gate in result["require"]],
    }


def _dataset(entry: Mapping[str, Any]) -> dict[str, Any]:
    aggregators: dict[str, list[str]] = {name: [] for name in entry["counts"]}
    for key in entry["metrics"]:
        cuts = (cut for cut in range(len(key) - 1, 0, -1) if key[cut] == "_" and key[:cut] in aggregators)
        if cut := next(cuts, None):
            aggregators[key[:cut]].append(key[cut + 1 :])
    series = [[*_parts(name, entry), hows] for name, hows in aggregators.items()]
    doubts = [_doubt(text) for text in entry.get("warnings", ())]
    return {**entry, "doubts": doubts, "episode_values": entry["episode_values"] | {"series": series}}


def _parts(name: str, entry: Mapping[str, Any]) -> tuple[str, dict[str, str], str | None]:
    """`metric[group]=label` as its metric, its segment and its label."""
    cuts = (cut for cut, mark in enumerate(name) if mark in "[=" and name[:cut] in entry["counts"])
    metric = name[: next(cuts, None)]
    rest, segment = name.removeprefix(metric), {}
    if rest.startswith("["):
        groups = entry["groups"][metric]
        group = max((value for value in groups["values"] if rest.startswith(f"[{value}]")), key=len)
        rest, segment = rest.removeprefix(f"[{group}]"), dict(_labels(group, groups["by"]))
    return metric, segment, rest.removeprefix("=") if rest else None


def _labels(group: str, by: str | list[str]) -> Iterator[tuple[str, str]]:
    if isinstance(by, str):
        yield by, group
    elif match := re.fullmatch(",".join(f"{re.escape(name)}=(.*?)" for name in by), group, re.DOTALL):
        yield from zip(by, match.groups(), strict=True)


def _doubt(text: str) -> dict[str, str]:
    """Only the text was recorded. `Sources.doubts` adds those that the dataset itself holds, which have codes."""
    if text.endswith("Check for episodes logged twice."):
        return {"code": "repeats", "text": text, "spoils": Spoils.DECISIONS}
    if "Set `unit:" in text:
        return {"code": "clustered", "text": text, "spoils": Spoils.DECISIONS}
    return {"code": "recorded warning", "text": text, "spoils": Spoils.NOTHING}


def _details(name: str, details: Mapping[str, Any]) -> dict[str, Any]:
    """The earliest records have only a result's name, as `estimate/target` where targets were ranked."""
    if "estimate" in details:
        return dict(details)
    estimate, _, target = name.rpartition("/") if details["ranking"] else (name, "", "")
    return {**details, "estimate": estimate, "target": target}


def _estimator(entry: Mapping[str, Any]) -> dict[str, Any]:
    """The earliest records have no joint intervals."""
    return {"joint_interval": entry["interval"], "joint_delta_interval": entry["delta_interval"], **entry}


def _gate(gate: Mapping[str, Any], datasets: Mapping[str, Any], details: Mapping[str, Any]) -> dict[str, Any]:
    """Its sentence begins with the name of the result that it judged."""
    owner = next((name for name in (*details, *datasets) if gate["check"].startswith(f"{name}: ")), None)
    if owner is not None and owner in details:
        return {**gate, "estimate": owner, "dataset": details[owner]["dataset"]}
    version = re.search(r" over (?:its previous version|.*/version=(\d+)) is ", gate["check"])
    return {**gate, "dataset": owner, "held_to": version and int(version[1] or 0)}
