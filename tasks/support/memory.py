"""How much more memory this process and its children may take."""

from contextlib import suppress
from pathlib import Path

import psutil

# For version 2 and version 1 of Linux's control groups, by the controller's name: its folder, limit and statistic.
_CONTROLLERS = {"": ("", "memory.max", "anon"), "memory": ("memory", "memory.limit_in_bytes", "total_rss")}


def spare_bytes(root: Path = Path("/")) -> int:
    """The machine's free memory, or less if a container or a batch queue sets a limit."""
    return min([int(psutil.virtual_memory().available), *_spare_in_groups(root)])


def _spare_in_groups(root: Path) -> list[int]:
    """What is left under each limit, from this process's control group up to the top."""
    membership = root / "proc/self/cgroup"
    spare = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, own_group = line.split(":", 2)
        if controller not in _CONTROLLERS:
            continue
        mount, limit_file, statistic = _CONTROLLERS[controller]
        for group in (Path(own_group), *Path(own_group).parents):
            folder = root / "sys/fs/cgroup" / mount / group.relative_to("/")
            with suppress(OSError, ValueError, KeyError):  # A group that is out of sight, or whose limit is `max`.
                used = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
                spare.append(int((folder / limit_file).read_text()) - int(used[statistic]))
    return spare
