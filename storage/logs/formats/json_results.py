"""Results that come as one JSON document: LeRobot's eval_info.json, and scores by task or by method and task."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from ...design_names import METHOD, RUN, STEP, TASK
from ..ingest.roles import RESULTS, RETURNS, USUAL, fold

Record: TypeAlias = dict[str, Any]

_LEROBOT = {
    **dict.fromkeys(("sum_reward", "sum_rewards"), "return"),
    "max_rewards": "max_reward",
    "successes": "success",
    "episode_ix": "episode",
}
_EARNED = (*RETURNS, *RESULTS, "reward", "rewards", "returns", "scores", "successes")
_PLURALS = {"returns": "return", "scores": "score", "successes": "success", "lengths": "length"}
_OF_STEPS = {name for role in ("obs", "action", "terminated", "done") for name in USUAL[role].split()}


def result_rows(document: Mapping[str, Any]) -> list[Record] | None:
    """One record for each episode or run. None if the document is of no such kind."""
    if _is_records(document.get("per_task")) and all("metrics" in task for task in document["per_task"]):
        return [row for task in document["per_task"] for row in _lerobot_task(task)]
    if _is_records(document.get("per_episode")):
        return [_renamed(row, _LEROBOT) for row in document["per_episode"]]
    if holds_episodes(document):
        return list(episode_rows(document))
    if _is_by_task(document):
        return list(_scores(document))
    if document and all(isinstance(own, dict) and _is_by_task(own) for own in document.values()):
        return [{"method": method, **row} for method, own in document.items() for row in _scores(own)]
    return None


def holds_episodes(record: Mapping[str, Any]) -> bool:
    """Whether it has a list of episodes' totals. A list of rewards may be one of steps, unless lengths go with it."""
    lists = {fold(name) for name, value in record.items() if isinstance(value, list) and len(value) > 1}
    totals = lists.intersection(_EARNED) - (set() if lists & {"length", "lengths"} else {"reward", "rewards", "r"})
    return bool(totals) and not _OF_STEPS.intersection(map(fold, record))


def episode_rows(record: Mapping[str, Any]) -> Iterator[Record]:
    """Lists give one value to each row, and what is no list goes to all."""
    lists = {name: value for name, value in record.items() if isinstance(value, list)}
    if len({len(value) for value in lists.values()}) > 1:
        sizes = ", ".join(f"{len(value)} in {name!r}" for name, value in lists.items())
        raise ValueError(f"its lists need one value for each episode, but there are {sizes}")
    names = _PLURALS | ({} if "return" in record or "returns" in record else {"reward": "return", "rewards": "return"})
    for values in zip(*lists.values(), strict=True):
        yield _renamed({**record, **dict(zip(lists, values, strict=True))}, names)


def _lerobot_task(task: Mapping[str, Any]) -> Iterator[Record]:
    """Each suite numbers its tasks from 0. Only some episodes have a video."""
    group = task.get("task_group")
    about = {"task": f"{group}_{task['task_id']}", "task_group": group} if group else {"task": task["task_id"]}
    metrics = {name: value for name, value in task["metrics"].items() if not name.endswith("video_paths")}
    return episode_rows(about | _renamed(metrics, _LEROBOT))


def _is_by_task(document: Mapping[str, Any]) -> bool:
    """Its keys are no names of columns, and each has a score or a list of them."""
    columns = {name for usual in USUAL.values() for name in usual.split()}.union(_EARNED)
    if any(fold(key) in columns or any(n.fullmatch(key) for n in (METHOD, RUN, STEP, TASK)) for key in document):
        return False
    scores = [score for own in document.values() for score in (own if isinstance(own, list) else [own])]
    return bool(scores) and all(isinstance(score, int | float | None) for score in scores)


def _scores(by_task: Mapping[str, Any]) -> Iterator[Record]:
    for task, own in by_task.items():
        for run, score in enumerate(own if isinstance(own, list) else [own]):
            yield {"task": task, "run": run, "score": score}


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _renamed(record: Mapping[str, Any], names: Mapping[str, str]) -> Record:
    return {names.get(name, name): value for name, value in record.items()}
