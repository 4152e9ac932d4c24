"""Replays and transcripts for a terminal."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rich.console import RenderableType, group
from rich.padding import Padding

from ...data.transcripts import Turn
from ...words import counted, number
from .text import plain


def _by_dataset(answer: Mapping[str, Any], show: Callable[[Any], Iterator[RenderableType]]) -> Iterator[RenderableType]:
    for name, remarks in answer["remarks"].items():
        yield from [plain(name, "bold")] if len(answer["remarks"]) > 1 else []
        yield from map(plain, remarks)
        for episode in (each for each in answer["episodes"] if each["dataset"] == name):
            yield from show(episode)


@group()
def show_replay(answer: Mapping[str, Any]) -> Iterator[RenderableType]:
    return _by_dataset(answer, _replayed)


def _replayed(episode: Mapping[str, Any]) -> Iterator[RenderableType]:
    weight = f", weight {number(episode['weight'], 2)}" if "weight" in episode else ""
    about = f"episode {episode['episode']} (seed {episode['seed']}, return {number(episode['return'])}{weight})"
    if (gap := episode["first_difference"]) is None:
        yield plain(f"{about}: all {counted(episode['steps'], 'step')} match the store.")
    else:
        found = f"{gap['column']} is {gap['replayed']}, but the store has {gap['stored']}"
        yield plain(f"{about}: DIFFERS at step {gap['step']}: {found}.", "bold red")
    if episode["video"]:
        yield plain(f"Wrote {episode['video']}")


@group()
def show_transcripts(answer: Mapping[str, Any]) -> Iterator[RenderableType]:
    return _by_dataset(answer, _transcript)


def _transcript(episode: Mapping[str, Any]) -> Iterator[RenderableType]:
    """Users' text is indented, so that none of its lines can pass for a heading."""
    turns: list[Turn] = episode["turns"]
    facts = [f"{name} {episode[name]}" for name in ("id", "task") if episode[name] is not None]
    facts += [
        counted(episode["steps"], "step"),
        episode["ending"],
        f"return {number(sum(t.reward or 0 for t in turns))}",
    ]
    yield plain(f"episode {episode['episode']} ({', '.join(facts)})", "bold")
    for turn in turns:
        paid = "" if turn.reward is None else f", reward {number(turn.reward)}"
        yield plain(f"step {turn.step}{paid}" if turn.step < episode["steps"] else "at the end", "bold")
        for said in turn.said:
            yield plain(f"  {said.label}", "dim")
            if said.text:
                yield Padding(plain(said.text, "cyan" if said.is_action else ""), (0, 0, 0, 4), expand=False)
    yield ""
