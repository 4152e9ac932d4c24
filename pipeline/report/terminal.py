"""Comparisons, reports and replays for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Group, RenderableType

from ..display.text import counted, number, plain, span, table, with_interval
from .wording import percent, signed_with_interval


def show_comparison(answer: Mapping[str, Any]) -> RenderableType:
    """Every pair's sentence, then all metrics for the pairs with the first dataset."""
    sentences = (plain(pair["sentence"], "bold") for pair in answer["comparisons"])
    return Group(*sentences, *_candidates(answer), *_tables(answer))


def _candidates(answer: Mapping[str, Any]) -> Iterator[RenderableType]:
    candidates = answer["sides"]
    methods = answer["statistic"] == "mean" and any("profile" in candidate for candidate in candidates.values())
    if len(candidates) == 2 and not any("profile" in candidate for candidate in candidates.values()):
        return
    extra = ["interquartile mean", "its interval"] if methods else []
    rows = table([answer["metric"], "from"], [answer["statistic"], "interval", *extra])
    for name, candidate in sorted(
        candidates.items(), key=lambda item: item[1]["value"], reverse=answer["better"] != "lower"
    ):
        cells = [name, counted(candidate["units"], candidate["unit"])]
        cells += with_interval(candidate["value"], candidate["interval"])
        if methods and (middle := candidate.get("interquartile_mean")):
            cells += with_interval(middle["value"], middle["interval"])
        rows.add_row(*map(plain, cells))
    yield from ("", rows)
    if answer["bounds"]:
        scales = "; ".join(f"{task} {span(bounds)}" for task, bounds in answer["bounds"].items())
        yield plain(f"Scores are scaled so that these run from 0 to 1: {scales}.", "dim")


def _tables(answer: Mapping[str, Any]) -> Iterator[RenderableType]:
    for pair in answer["comparisons"][: len(answer["sides"]) - 1]:
        rows = table(["metric", "verdict"], [pair["a"] + " ", pair["b"] + " ", "difference", "interval", "P(improves)"])
        for metric, row in pair["metrics"].items():
            if metric != answer["metric"] and _is_fixed_for_both(metric, row):
                continue
            numbers = number(row["a"]), number(row["b"]), *signed_with_interval(row["difference"], row["interval"])
            rows.add_row(*map(plain, (metric, row["verdict"], *numbers, percent(row["probability_of_improvement"]))))
        yield from ("", rows)
    if answer["pairs"] > 1:
        yield plain(f"\nIntervals of differences are widened so that those of all {answer['pairs']} pairs hold.", "dim")


def _is_fixed_for_both(metric: str, row: Mapping[str, Any]) -> bool:
    """As when every episode of both is one step long, or ends in the same way."""
    return metric.startswith("STATISTIC/") and row["a"] == row["b"] and row["a"] in (0, 1)


def show_report(content: Mapping[str, Any]) -> RenderableType:
    lines = []
    for failure in content["failures"]:
        older = " Some results below are from before it." if failure["older"] else ""
        lines.append(plain(f"The latest run of a job failed.{older}", "bold red"))
    failed = (check for check in content["require"] if not check["passed"])
    lines += [plain(f"FAILED  {check['check']} ({check['found']})", "bold red") for check in failed]
    lines += [plain(finding["headline"], "bold") for finding in content["findings"]]
    lines.append(plain(f"Wrote {content['output']}"))
    if content["figures"]:
        lines.append(plain(f"Wrote {counted(len(content['figures']), 'figure')}"))
    for key, tracker in {"tensorboard": "TensorBoard events", "mlflow": "to MLflow", "wandb": "to W&B"}.items():
        if content[key]:
            lines.append(plain(f"Wrote {tracker} for {counted(len(content[key]), 'run')}"))
    return Group(*lines)


def show_replay(answer: Mapping[str, Any]) -> RenderableType:
    lines = []
    for episode in answer["episodes"]:
        about = f"episode {episode['episode']} (seed {episode['seed']}, return {number(episode['return'])})"
        if (gap := episode["first_difference"]) is None:
            lines.append(plain(f"{about}: all {counted(episode['steps'], 'step')} match the store."))
        else:
            found = f"{gap['column']} is {gap['replayed']}, but the store has {gap['stored']}"
            lines.append(plain(f"{about}: DIFFERS at step {gap['step']}: {found}.", "bold red"))
        if episode["video"]:
            lines.append(plain(f"Wrote {episode['video']}"))
    return Group(*lines)
