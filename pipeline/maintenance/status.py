"""`status`: where a run stands, read from its lease and its record."""

import time
from typing import Any

from ...storage import leases
from ...storage.errors import InputError, suggest
from ...storage.store import Store
from ..engine.records import load_run, run_ids


def run_status(store: Store, run_id: str | None = None) -> dict[str, Any]:
    """By default of the newest live run, or else the newest.

    `state` is running, finished, failed, or lost for a run that died without a word.
    """
    # A run writes its record and then gives its lease back, so in this order one of them is seen.
    holders = {holder.id: holder for holder in leases.holders(store) if holder.about["kind"] == "run"}
    live = [name for name, holder in holders.items() if holder.is_live]
    recorded = set(run_ids(store))
    known, live = recorded | holders.keys(), [name for name in live if name not in recorded]
    if not known:
        raise InputError(f"{store.location} has no runs.")
    run_id = run_id or max(live or known)
    if run_id not in known:
        raise InputError(f"{store.location} has no run {run_id!r}. {suggest(run_id, sorted(known)[-5:])}")
    others = {"also_running": [name for name in live if name != run_id]}
    if run_id in recorded:
        record = load_run(store, run_id)
        state = "failed" if record["result"]["errors"] else "finished"
        about = {key: record.get(key) for key in ("started", "ended", "cluster", "versions", "exit_status", "result")}
        return {"run": run_id, "state": state, **about, **others}
    holder, is_live = holders[run_id], run_id in live
    about = {key: holder.about.get(key) for key in ("started", "host", "pid", "progress")}
    about |= {"silent_seconds": round(max(time.time() - holder.renewed, 0), 1), "exit_status": None if is_live else 1}
    return {"run": run_id, "state": "running" if is_live else "lost", **about, "result": None, **others}
