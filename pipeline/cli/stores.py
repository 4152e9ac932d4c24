"""`list` and `show`."""

from typing import Annotated

import typer

from .common import Commands, JsonOption, StoreArgument, emit


def list_datasets(store: StoreArgument, as_json: JsonOption = False) -> None:
    """List a store's datasets."""
    from ..present.terminal.stores import show_listing
    from ..results.inspection import list_store

    emit(list_store(store), as_json, show_listing)


def show(
    store: StoreArgument,
    dataset: Annotated[str | None, typer.Argument(metavar="[DATASET]", help="Describe this dataset.")] = None,
    version: Annotated[int | None, typer.Option(help="An earlier version of the dataset.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a store's latest results, or one dataset's recipe, columns and metrics."""
    from ..present.terminal.stores import show_description, show_latest
    from ..results.inspection import describe_stored, doubts_of_age, latest_results

    if dataset is None:
        latest, failures = latest_results(store)
        shown = {
            key: value
            for key, value in latest.to_json().items()
            if key in ("datasets", "estimates", "estimate_details", "warnings")
        }
        emit(shown | {"failures": failures}, as_json, lambda _: show_latest(latest, failures))
    else:
        about, summary = describe_stored(store, dataset, version)
        about["outdated"] = [] if version else doubts_of_age(store, dataset)
        emit((summary.to_json() if summary else {}) | about, as_json, lambda _: show_description(about, summary))


COMMANDS: Commands = {"list": list_datasets, "show": show}
