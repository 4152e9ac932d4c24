"""Merges the small shards of a growing import."""

from collections.abc import Sequence

import numpy as np

from ..storage import cache
from ..storage.batch import Batch
from ..storage.keys import content_key
from ..storage.layout import TEXT, Layout
from ..storage.manifest import Part
from ..storage.shard import Entry, write_shard
from ..storage.store import Store
from .ingest import ShardIndex, shard_index

MERGED_BYTES = 16 << 20
_MERGED_AT_ONCE = 8


def tail_to_merge(entries: Sequence[Entry]) -> list[Entry]:
    """The last entries, if they are many and small. Merging only a tail keeps the episodes' order.

    The tail's first entry is no larger than the rest together, so a shard is rewritten only when that doubles it.
    """
    count, total = 0, 0
    for taken, entry in enumerate(reversed(entries), 1):
        has_text = any(column.dtype == TEXT for column in entry.layout.columns.values())
        size = max(entry.memory_bytes, entry.size * has_text)  # The length of text shows only in the file's size.
        if total + size > MERGED_BYTES:
            break
        count = taken if size <= total else count
        total += size
    return list(entries[-count:]) if count >= _MERGED_AT_ONCE else []


def merge_shards(store: Store, entries: Sequence[Entry], layout: Layout) -> Entry:
    """One shard of these entries' episodes, in the `layout` that joins theirs."""
    batch = Batch.concatenate([Part(store, entry, layout, 0).read() for entry in entries])
    key = content_key("merged", [(entry.digest, entry.key, entry.select) for entry in entries])
    merged = write_shard(store, key, {"": batch}, layout.notes)[""]
    try:
        indexes = [ShardIndex.load(store, entry) for entry in entries]
    except KeyError:  # With no index, the next import reads all files again.
        return merged
    last_time = None if indexes[0].last_time is None else np.concatenate([index.last_time for index in indexes])
    cache.save(
        store, shard_index(key), {"places": np.concatenate([i.sort_keys for i in indexes]), "last_time": last_time}
    )
    return merged
