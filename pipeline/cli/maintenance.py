"""`verify` and `prune`."""

from typing import Annotated

import typer

from .common import Commands, JsonOption, StoreArgument, emit


def verify(
    store: StoreArgument,
    repair: Annotated[bool, typer.Option("--repair", help="Set damage aside, for the next run to make again.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Check every digest in a store, and name what is damaged."""
    from ...storage.store import Store
    from ..maintenance.verification import verify_store
    from ..present.terminal.maintenance import show_verification

    report = verify_store(Store.at(store, must_exist=True), repair=repair)
    emit(report, as_json, show_verification)
    if not report["ok"] and not repair:
        raise typer.Exit(1)


def prune(
    store: StoreArgument,
    delete: Annotated[
        bool, typer.Option("--delete", help="Remove the files; without this they are only shown.")
    ] = False,
    keep: Annotated[int, typer.Option(min=1, help="Versions to keep of each dataset.")] = 1,
    drop: Annotated[list[str] | None, typer.Option(metavar="DATASET", help="Remove this dataset altogether.")] = None,
    cache: Annotated[bool, typer.Option("--cache", help="Also remove cached results and fitted models.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show, or delete, old versions and whatever no dataset needs."""
    from ...storage.store import Store
    from ..maintenance.pruning import prune_store
    from ..present.terminal.maintenance import show_pruning

    report = prune_store(Store.at(store, must_exist=True), keep=keep, drop=drop or (), cache=cache, delete=delete)
    emit(report, as_json, show_pruning)


COMMANDS: Commands = {"verify": verify, "prune": prune}
