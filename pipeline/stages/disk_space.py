"""Says before a simulation starts that its observations may not fit on the store's disk."""

import shutil
from pathlib import Path

from ...storage.store import Store
from ...tasks.rollout.costs import Costs

_TRIFLE_BYTES = 64 << 20


def check_space(store: Store, costs: Costs, episodes: int) -> str | None:
    """A warning, if one is due. It is no refusal, since episodes may end early and frames may compress better."""
    steps = episodes * costs.datasets * costs.likely_steps
    if store.is_remote or (needed := steps * costs.stored_bytes * costs.compressed_share) < _TRIFLE_BYTES:
        return None
    folder = Path(store.location).absolute()
    free = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free
    if needed <= free:
        return None
    return (
        f"at {costs.likely_steps:,.0f} steps an episode, this will store about {needed / 1e9:,.1f} GB, and the disk "
        f"has {free / 1e9:,.1f} GB free. Leave large columns out with `omit`, as in `omit: [obs]`, or move the store."
    )
