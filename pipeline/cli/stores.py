"""`list` and `show`."""

from typing import Annotated

import typer

from ...storage.errors import InputError
from .common import (
    BetterOption,
    Commands,
    EpisodeOption,
    FailuresOption,
    JsonOption,
    RankingOption,
    StoreArgument,
    VersionOption,
    WorstOption,
    emit,
)


def list_datasets(store: StoreArgument, as_json: JsonOption = False) -> None:
    """List a store's datasets."""
    from ..present.terminal.stores import show_listing
    from ..results.inspection import list_store

    emit(list_store(store), as_json, show_listing)


def show(
    store: StoreArgument,
    dataset: Annotated[str | None, typer.Argument(metavar="[DATASET]", help="Describe this dataset.")] = None,
    version: VersionOption = None,
    episode: EpisodeOption = None,
    worst: WorstOption = None,
    failures: FailuresOption = False,
    metric: RankingOption = None,
    better: BetterOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a store's latest results, one dataset's recipe, columns and metrics, or its episodes' transcripts."""
    from ..present.terminal.stores import show_description, show_latest
    from ..results.inspection import describe_stored, doubts_of_age, latest_results

    if episode or worst or failures or metric or better:
        from ..api.episodes import transcripts
        from ..decide.extremes import Choice
        from ..present.terminal.episodes import show_transcripts

        if dataset is None:
            raise InputError("name the dataset whose episodes to show, after the store.")
        choice = Choice(episode or None, worst, failures, metric, better)
        emit(transcripts(store, dataset, choice, version), as_json, show_transcripts)
    elif dataset is None:
        latest, failed = latest_results(store)
        shown = {
            key: value
            for key, value in latest.to_json().items()
            if key in ("datasets", "estimates", "estimate_details", "warnings")
        }
        emit(shown | {"failures": failed}, as_json, lambda _: show_latest(latest, failed))
    else:
        about, summary = describe_stored(store, dataset, version)
        about["outdated"] = [] if version else doubts_of_age(store, dataset)
        emit((summary.to_json() if summary else {}) | about, as_json, lambda _: show_description(about, summary))


COMMANDS: Commands = {"list": list_datasets, "show": show}
