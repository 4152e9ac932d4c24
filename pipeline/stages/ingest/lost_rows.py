"""Rows that an import lacks: those that its files have lost since the last one, and those in files that it left."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ....storage.doubts import Doubt, Spoils
from ....storage.logs.formats.table import rotation_of
from .ledger import Ledger

_FRESH_START = "give the dataset a new `key`"


def lost_log_files(before: Ledger, now: Ledger) -> list[str]:
    """The files that are gone or shorter, unless their rows have moved, as when a log is renamed or rotated."""
    earlier, later = before.rows(), now.rows()
    if len(earlier) == 1 and earlier.keys() == later.keys():  # The whole log was replaced.
        return []
    digests = {seen.digest for seen in now.files.values()}
    shorter = [name for name, rows in earlier.items() if later.get(name, 0) < rows]
    shorter = [name for name in shorter if before.files[name].digest not in digests]
    is_compacted = len(shorter) > 1 and sum(later.values()) == sum(earlier.values())
    if not shorter or is_compacted:
        return []
    change: Counter[str] = Counter()
    for name in {*earlier, *later}:
        change[rotation_of(name)[0]] += later.get(name, 0) - earlier.get(name, 0)
    return [name for name in shorter if change[rotation_of(name)[0]] < 0]


def loss_doubts(lost: Sequence[str], ledger: Ledger) -> Iterator[Doubt]:
    """What is left of a log still stands for its own time. Without its rewards it does not."""
    sizes = ledger.rows() if lost else {}
    kept = f"An earlier version has them, and `rollbook prune` keeps the last such until you {_FRESH_START}."
    if gone := [name for name in lost if name not in sizes]:
        text = f"{_some(gone)} no longer among the logs, so the dataset loses those rows. {kept}"
        yield Doubt("removed files", text, Spoils.NOTHING)
    if shorter := [name for name in lost if sizes.get(name)]:
        text = f"{_some(shorter)} shorter than before, so the dataset loses rows. {kept}"
        yield Doubt("shorter files", text, Spoils.NOTHING)
    if emptied := [name for name in lost if sizes.get(name) == 0]:  # Nobody means to do that.
        text = f"{_some(emptied)} now empty, so the dataset loses those rows. Restore or remove what is empty. {kept}"
        yield Doubt("emptied files", text, Spoils.DECISIONS)
    if ledger.lost_rewards:
        text = (
            f"{_some(ledger.lost_rewards)} gone or cut short, so decisions have lost their rewards. Restore the rows, "
            f"or remove those decisions too. If the rewards were wrong, {_FRESH_START}. "
            "`rollbook prune` keeps the last version that had them."
        )
        yield Doubt("lost rewards", text, Spoils.DECISIONS)


def unread_doubts(unread: Sequence[str], rotated: Sequence[str]) -> Iterator[Doubt]:
    """See `Found`."""
    if unread:
        yield Doubt(
            "unread files",
            f"{_some(unread)} not read, for want of a log's ending. If there are rows in there, add a pattern for "
            "them to `path`. If not, replace the folder in `path` with a pattern for its logs alone.",
            Spoils.DECISIONS,
        )
    if rotated:
        text = f"{_some(rotated)} rotated out of the log, and not read. To read all parts, end `path` with `*`."
        yield Doubt("rotated files", text, Spoils.NOTHING)


def _some(names: Sequence[str]) -> str:
    return f"{names[0]} is" if len(names) == 1 else f"{len(names):,} files, such as {names[0]}, are"
