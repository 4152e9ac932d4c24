"""The episodes that the viewer shows. Each has a share of the page, which its frames, words and signals must fit."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import escape

from ....storage.batch import Batch, root_of
from ....storage.manifest import Manifest, part_with
from ...data import transcripts
from ...data.replays import replay_call
from ...data.transcripts import Turn, text_at
from ...decide.across_tasks import listed
from ...decide.comparison import Criterion
from ...decide.extremes import Extremes
from ...results.record import Record
from ...results.sources import Sources
from ...words import printable
from . import signals
from .films import Film, film, picture_columns

EACH_END = 3
_ALL_BYTES, _MOST_BYTES = 3_000_000, 250_000  # For all episodes together, and for one.
_MAX_FILMS, _MAX_FACTS = 3, 12
_LONGEST_TEXT, _LONGEST_FACT = 4000, 200
_POINT_BYTES, _SAID_BYTES = 14, 120


class ShownEpisode(Record):
    """`end` says why it is shown, such as "worst".

    Attributes:
        facts: Its task, its parameters and its other values of one an episode.
        turns: The first and the last of its transcript. Where a turn's step jumps, those between are left out.
    """

    episode: int
    id: str | None
    action: str | None
    end: str
    value: float
    steps: int
    seed: int | None
    ending: str
    facts: dict[str, str]
    traces: dict[str, Any]
    films: list[Film]
    turns: list[Turn]
    replay: str | None

    @property
    def name(self) -> str:
        return f"{self.id or self.episode} ({self.end})"


class Viewed(Record):
    """Some episodes of one dataset. `reference` is the place of one that the others' signals are drawn against."""

    dataset: str
    metric: str
    episodes: list[ShownEpisode]
    signals: list[str]
    remarks: list[str]
    reference: int | None = None


@dataclass(frozen=True)
class Wanted:
    """By number, the episodes to show, each with the word for why. The last is the reference if `has_reference`."""

    manifest: Manifest
    metric: str
    ends: Mapping[int, str]
    remarks: Sequence[str] = ()
    has_reference: bool = False


def extremes(sources: Sources, manifest: Manifest, criterion: Criterion) -> Wanted:
    """Worst first. No value is called both worst and best."""
    metric = criterion.metric
    found = Extremes.of(sources.sample(manifest, metric).values, criterion)
    worst, best = ("worst", "best") if criterion.direction(metric) else ("lowest", "highest")
    low = found.worse[: min(EACH_END, len(found.order) // 2)].tolist()
    high = found.better[-EACH_END:][-max(len(found.order) - len(low), 1) :].tolist()
    middling = set(found.values[low].tolist()) & set(found.values[high].tolist())
    low, high = ([episode for episode in end if found.values[episode] not in middling] for end in (low, high))
    ends = dict.fromkeys(low, worst) | dict.fromkeys(high, best)
    ends = ends or dict.fromkeys(found.order[:EACH_END].tolist(), "tied" if found.order[1:].size else "only")
    ties = [found.ties(metric, best)] if len(found.order) - len(found.worse) > 1 else []
    return Wanted(manifest, metric, ends, [*ties, *found.unranked(metric)], has_reference=bool(high))


def viewed(sources: Sources, wanted: Sequence[Wanted], store: str) -> list[Viewed]:
    """`store` is its location, as the user gave it."""
    room = min(_ALL_BYTES // max(sum(len(each.ends) for each in wanted), 1), _MOST_BYTES)
    return [_viewed(sources, each, store, room) for each in wanted]


def _viewed(sources: Sources, wanted: Wanted, store: str, room: int) -> Viewed:
    manifest, layout = wanted.manifest, wanted.manifest.layout
    pictures = picture_columns(layout)
    numbers = [
        name for name in signals.number_columns(layout, sources.summary(manifest).definitions) if name not in pictures
    ]
    filmed, traced = pictures[:_MAX_FILMS], signals.traced(layout, numbers)
    spoken = transcripts.transcript_columns(layout) if transcripts.has_words(layout) else []
    spoken = [name for name in spoken if layout.columns[name].is_text or root_of(name) == "action"]
    facts = [name for name, column in layout.columns.items() if _is_fact(name, column.shape)][:_MAX_FACTS]
    columns = [*traced, *transcripts.columns_to_read(spoken), *facts, "seed", "episode.id"]
    columns += [*(f"final_{name}" for name in (*traced, *filmed)), *(f"has.{name}" for name in filmed)]
    batches = {episode: sources.episode(manifest, episode, columns) for episode in wanted.ends}

    if _says_one_thing(batches.values(), texts := [name for name in spoken if layout.columns[name].is_text]):
        spoken, facts = [], [*texts, *facts][:_MAX_FACTS]
    share = room // (1 + 3 * bool(filmed) + 2 * bool(spoken))
    traces = {episode: dict(signals.traces(batch, traced)) for episode, batch in batches.items()}
    every = signals.most_telling_first(list(traces.values()))
    points = min(max(batch.steps for batch in batches.values()) + 1, signals.MAX_POINTS)
    kept = every[: min(max(share // (_POINT_BYTES * (points + 4)), 2), signals.MAX_SIGNALS)]
    values, parts, episodes = sources.sample(manifest, wanted.metric).values, manifest.parts(sources.store), []
    for episode, batch in batches.items():
        films = (film(part_with(parts, episode), batch, name, 3 * share // len(filmed)) for name in filmed)
        seed, is_single = text_at(batch, "seed"), batch.steps == 1
        shown = ShownEpisode(
            episode=episode,
            id=_fact(batch, "episode.id"),
            action=_fact(batch, "action") if is_single else None,
            end=wanted.ends[episode],
            value=values[episode],
            steps=batch.steps,
            seed=None if seed is None else int(seed),
            ending=transcripts.ending(batch),
            facts={name.removeprefix("episode."): text for name in facts if (text := _fact(batch, name))},
            traces={signal: traces[episode][signal] for signal in kept},
            films=list(filter(None, films)),
            turns=_fitted(list(transcripts.transcript(batch, spoken)), 2 * share) if spoken else [],
            replay=replay_call(sources, manifest, store, episode),
        )
        episodes.append(shown)
    left_out = [*every[len(kept) :], *(name for name in numbers if name not in traced), *pictures[_MAX_FILMS:]]
    remarks = [*wanted.remarks, *([f"Stored, but too much to show: {listed(left_out)}."] if left_out else [])]
    reference = len(episodes) - 1 if wanted.has_reference else None
    about = {"dataset": manifest.name, "metric": wanted.metric, "reference": reference}
    return Viewed.model_validate(about | {"episodes": episodes, "signals": kept, "remarks": remarks})


def _says_one_thing(episodes: Iterable[Batch], texts: Sequence[str]) -> bool:
    """Whether their only text is a short one that stays the same throughout, as a robot's instruction does."""
    return all(
        episode.steps > 1
        and root_of(name) != "action"
        and (episode[name] == episode[name][0]).all()
        and len(text_at(episode, name) or "") <= _LONGEST_FACT
        for episode in episodes
        for name in texts
    )


def _is_fact(name: str, shape: Sequence[int]) -> bool:
    return root_of(name) == "episode" and name != "episode.id" and math.prod(shape) <= 4


def _fact(episode: Batch, column: str) -> str | None:
    return (text := text_at(episode, column)) and _cut(text, _LONGEST_FACT)


def _fitted(turns: Sequence[Turn], room: int) -> list[Turn]:
    """The first turn sets the task, and the last ones show how it ended. So turns are taken from both ends in turn."""
    longest = max(min(_LONGEST_TEXT, room // 40), 100)
    kept: list[Turn] = []
    for turn in _from_both_ends(turns):
        said = [each.replace(text=_cut(each.text, longest)) for each in turn.said]
        room -= (
            sum(len(escape(printable(each.text)).encode(errors="replace")) + _SAID_BYTES for each in said) + _SAID_BYTES
        )
        if room < 0 and kept[1:]:
            break
        kept.append(turn.replace(said=said))
    return sorted(kept, key=lambda turn: turn.step)


def _from_both_ends(turns: Sequence[Turn]) -> Iterator[Turn]:
    return (turns[-1 - place // 2 if place % 2 else place // 2] for place in range(len(turns)))


def _cut(text: str, longest: int) -> str:
    """A prompt's question is at its end, so the middle goes."""
    if len(text) <= longest + 40:
        return text
    return f"{text[: longest // 2]} […{len(text) - longest // 2 * 2:,} characters left out…] {text[-(longest // 2) :]}"
