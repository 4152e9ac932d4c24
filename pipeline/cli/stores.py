"""`list` and `show`."""

from typing import Annotated

import typer

from .common import Commands, JsonOption, StoreArgument, emit


def list_datasets(store: StoreArgument, as_json: JsonOption = False) -> None:
    """List a store's datasets."""
    from ..data.inspection import list_store
    from ..display.stores import show_listing

    emit(list_store(store), as_json, show_listing)


def show(
    store: StoreArgument,
    dataset: Annotated[str | None, typer.Argument(metavar="[DATASET]", help="Describe this dataset.")] = None,
    version: Annotated[int | None, typer.Option(help="An earlier version of the dataset.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a store's latest results, or one dataset's recipe, columns and metrics."""
    from ..data.inspection import describe_stored, latest_results
    from ..display.results import show_result
    from ..display.stores import show_description

    if dataset is None:
        emit(latest_results(store), as_json, show_result)
    else:
        emit(describe_stored(store, dataset, version), as_json, show_description)


COMMANDS: Commands = {"list": list_datasets, "show": show}
