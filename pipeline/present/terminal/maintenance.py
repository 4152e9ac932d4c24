"""What `verify`, `prune` and `status` print."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Group, RenderableType
from rich.filesize import decimal

from ...words import counted
from .results import show_result
from .text import plain, table

_LISTED = 20


def show_verification(report: Mapping[str, Any]) -> RenderableType:
    return Group(*_verification(report))


def _verification(report: Mapping[str, Any]) -> Iterator[RenderableType]:
    for kind, style in (("damaged", "bold red"), ("pending", "yellow"), ("lost", "dim")):
        for fault in report[kind]:
            yield plain(f"{kind:<8}{fault['path']}: {fault['problem']}", style)
            if names := fault["datasets"]:
                yield plain(f"{'':<8}of {', '.join(names[:5])}{', ...' if len(names) > 5 else ''}")
    yield plain(
        f"Checked {counted(report['shards'], 'shard')} ({decimal(report['bytes'])}) "
        f"and {counted(report['manifests'], 'manifest')}."
    )
    if report["lost"]:
        yield plain("Older versions that have lost a shard cannot be read. `rollbook prune` removes them.")
    if report["damaged"] and not report["repaired"]:
        yield plain(f"{len(report['damaged']):,} damaged. Add --repair to set that aside, then run the job again.")
    elif not report["ok"]:
        yield plain("The damage is set aside under damaged/. Run the job to make it again.")
    else:
        yield plain("Nothing is damaged.", "green")


def show_pruning(report: Mapping[str, Any]) -> RenderableType:
    if report["running"]:
        return plain(f"Nothing can be removed while a run uses the store: {', '.join(report['running'])}")
    if not (files := report["files"]):
        return plain("There is nothing to remove.")
    rows = table(["kind", "path"], ["size"])
    for kind in dict.fromkeys(file["kind"] for file in files):
        same = [file for file in files if file["kind"] == kind]
        for file in same[:_LISTED]:
            rows.add_row(kind, plain(file["path"]), decimal(file["bytes"]))
        if rest := same[_LISTED:]:
            rows.add_row(kind, f"and {len(rest):,} more", decimal(sum(file["bytes"] for file in rest)))
    total = f"{len(files):,} files, {decimal(report['bytes'])}"
    return Group(
        rows, plain(f"Removed {total}." if report["deleted"] else f"Would remove {total}. Add --delete to do so.")
    )


def show_status(status: Mapping[str, Any]) -> RenderableType:
    return Group(*_status(status))


def _status(status: Mapping[str, Any]) -> Iterator[RenderableType]:
    yield plain(f"Run {status['run']}: {status['state']}", "bold")
    if (result := status["result"]) is not None:
        yield plain(f"From {status['started'][:19]} to {status['ended'][:19]} UTC.\n")
        yield show_result(result)
        for where, text in result.errors.items():
            yield plain(f"error: {text if text.startswith(where) else f'{where}: {text}'}", "red")
    else:
        if (done := status["progress"]) and done["expected_episodes"]:
            yield plain(f"{done['episodes']:,} of {done['expected_episodes']:,} episodes, {done['steps']:,} steps.")
        if status["pid"] is not None:
            yield plain(
                f"Process {status['pid']} on {status['host']}, last heard from {status['silent_seconds']:,.0f} s ago."
            )
    if status["state"] == "lost" or not status.get("finished", True):
        yield plain("It did not finish. Finished shards are kept; run the job again to go on.")
    if status["also_running"]:
        yield plain(f"Also running: {', '.join(status['also_running'])}")
