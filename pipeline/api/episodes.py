"""Single episodes of a store: running them again, and reading them."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...storage.errors import InputError, RollbookWarning
from ...storage.manifest import Manifest
from ...tasks.support.strict_json import strict_json
from ..data.transcripts import columns_to_read, ending, text_at, transcript, transcript_columns
from ..decide.candidates import select, without_left
from ..decide.extremes import Choice
from ..results.inspection import open_version
from ..results.sources import Sources
from .answers import Replay


def replay(
    store: str | Path,
    dataset: str,
    *,
    episode: int | Sequence[int] | None = None,
    worst: int | None = None,
    failures: bool = False,
    metric: str | None = None,
    better: str | None = None,
    version: int | None = None,
    job: Any = None,
    env: Any = None,
    video: str | Path | None = None,
    tolerance: float = 0.0,
) -> Replay:
    """Run stored episodes' seeds and actions again, and check what the environment answers.

    Args:
        dataset: One dataset, or a sweep. Episodes are then chosen in each of its members.
        episode: One or more numbers. Or give `worst`, to take that many by `metric` and `better`.
        failures: Take the episodes in which a rate has its bad value: all of them, or at most `worst`.
        metric: By default the return, or for `failures` the success rate if there is one.
        version: An earlier version of the dataset.
        job, env: Where the environment comes from, unless it is one of Gymnasium's own.
        video: A .gif or .mp4 file to write.
        tolerance: How far a number may be from the stored one.
    """
    from ..data import replays

    choice = Choice(episode, worst, failures, metric, better)
    sources, manifests = _open(store, dataset, version)
    path = None if video is None else Path(video).expanduser()
    finder = replays.EnvironmentFinder(sources, job, env, as_stored=version is not None)
    # All that can be refused is refused before the first simulator starts.
    planned = [(manifest, finder.recipe(manifest), *choice.among(sources, manifest)) for manifest in manifests]
    for message in finder.warnings:
        warnings.warn(message, RollbookWarning, 2)
    outcomes = replays.replay_all(sources, [plan[:3] for plan in planned], tolerance=tolerance, video=path)
    answer = {
        "dataset": dataset if manifests[1:] else manifests[0].name,
        "matches": not any(outcome["first_difference"] for outcome in outcomes),
        "episodes": outcomes,
        "remarks": {manifest.name: remarks for manifest, _, _, remarks in planned},
    }
    return Replay(strict_json(answer))


def transcripts(store: str | Path, dataset: str, choice: Choice, version: int | None) -> dict[str, Any]:
    """What `rollbook show` prints of some episodes."""
    sources, manifests = _open(store, dataset, version)
    episodes, remarks = [], {}
    for manifest in manifests:
        numbers, remarks[manifest.name] = choice.among(sources, manifest)
        columns = transcript_columns(manifest.layout)
        for number in numbers:
            batch = sources.episode(manifest, number, [*columns_to_read(columns), "episode.id", "episode.task"])
            about = {"dataset": manifest.name, "version": manifest.version, "episode": number, "steps": batch.steps}
            about |= {name: text_at(batch, f"episode.{name}") for name in ("id", "task")}
            episodes.append(about | {"ending": ending(batch), "turns": list(transcript(batch, columns))})
    return {"episodes": episodes, "remarks": remarks}


def _open(store: str | Path, dataset: str, version: int | None) -> tuple[Sources, Sequence[Manifest]]:
    sources = Sources.open(store)
    manifests = select(dataset, sources.manifests)
    if version is None:
        return sources, without_left(sources, manifests)
    if manifests[1:]:
        raise InputError(
            f"--version needs one dataset, and {dataset} stands for {len(manifests)}. Name one, such as "
            f"{manifests[0].name}."
        )
    sources = open_version(store, manifests[0].name, version)
    return sources, list(sources.manifests.values())
