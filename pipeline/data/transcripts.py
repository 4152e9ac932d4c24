"""An episode as turns to read: what the policy saw, what it did, and what it was paid."""

import math
from collections.abc import Iterator, Sequence

from ...storage.batch import Batch, dimension, root_of
from ...storage.layout import Layout
from ..results.record import Record
from ..words import number

_MOST_NUMBERS = 16
_SHORTEST_HISTORY = 40  # Characters. A shorter beginning may repeat by chance.
_ORDER = ("obs", "policy", "action", "info")


class Said(Record):
    """One column at one step. If it `continues`, it began with all that it held a step earlier, which is left out."""

    column: str
    text: str
    continues: bool = False

    @property
    def is_action(self) -> bool:
        return root_of(self.column) == "action"

    @property
    def label(self) -> str:
        if not self.continues:
            return self.column
        return f"{self.column}, continued" if self.text else f"{self.column}, unchanged"


class Turn(Record):
    """The last one has only the final observation, and no reward."""

    step: int
    said: list[Said]
    reward: float | None


def has_words(layout: Layout) -> bool:
    """Whether the policy sees or answers in text."""
    return any(column.is_text and root_of(name) in ("obs", "action") for name, column in layout.columns.items())


def transcript_columns(layout: Layout) -> list[str]:
    """All text, and the observations and actions that are a few numbers."""
    return [
        name
        for root in _ORDER
        for name, column in layout.columns.items()
        if root_of(name) == root
        and (column.is_text or (root in ("obs", "action") and math.prod(column.shape) <= _MOST_NUMBERS))
    ]


def columns_to_read(columns: Sequence[str]) -> list[str]:
    return [*columns, "reward", *(f"final_{name}" for name in columns if root_of(name) == "obs")]


def ending(episode: Batch) -> str:
    return "terminated" if episode["terminated"][0] else "truncated" if episode["truncated"][0] else "unfinished"


def transcript(episode: Batch, columns: Sequence[str]) -> Iterator[Turn]:
    """`episode` is a batch of one, with the `columns_to_read`."""
    before: dict[str, str] = {}
    is_paid = episode.present("reward") if "reward" in episode else None
    for step in range(episode.steps + 1):
        said = []
        for name in columns:
            stored = name if step < episode.steps else f"final_{name}"
            if (text := text_at(episode, stored, step)) is not None:
                said += _new_part(name, text, before.get(name))
                before[name] = text
        if step < episode.steps:
            reward = float(episode["reward"][step]) if is_paid is not None and is_paid[step] else None
            yield Turn(step=step, said=said, reward=reward)
        elif said:
            yield Turn(step=step, said=said, reward=None)


def _new_part(column: str, text: str, before: str | None) -> list[Said]:
    """A conversation's observation often holds the whole history. Whatever the policy answers is given in full."""
    if before is not None and root_of(column) == "obs" and len(before) >= _SHORTEST_HISTORY and text.startswith(before):
        return [Said(column=column, text=text.removeprefix(before).lstrip("\n"), continues=True)]
    return [] if root_of(column) == "info" and text == before else [Said(column=column, text=text)]


def text_at(episode: Batch, column: str, step: int = 0) -> str | None:
    """A column's value in a batch of one episode, with codes as their labels. None if it has none."""
    row = 0 if dimension(column) == "episode" else step
    if column not in episode or not episode.present(column)[row]:
        return None
    values, labels = episode[column][row : row + 1].ravel().tolist(), episode.labels.get(column)
    texts = [
        labels[value] if labels else number(value, 6) if isinstance(value, float) else str(value) for value in values
    ]
    return texts[0] if episode[column].ndim == 1 else f"[{', '.join(texts)}]"
