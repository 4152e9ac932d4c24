"""A small log whose episodes are known, and ways to look at a dataset."""

import numpy as np
import pytest

import rollbook as rb
from rollbook.pipeline.data.dataset import unwrap

# A warning fails the test, unless it is about the intervals of its few episodes.
IMPORTS_QUIETLY = pytest.mark.filterwarnings("error::rollbook.RollbookWarning", "ignore:.*interval")

HEADER = ["episode_id", "t", "state_x", "state_y", "action", "reward", "action_prob", "done", "speed"]
ROWS = [
    ["u1", 0, 0.5, 1.25, "left", 1.5, 0.25, False, 3.5],
    ["u1", 1, -0.5, 2.125, "right", -2.0, 0.75, False, 4.0],
    ["u1", 2, 1.5, 1234.5, "left", 0.125, 0.5, True, 4.5],
    ["u2", 0, 2.5, 0.0, "right", 10.0, 0.1, True, 1.0],
    ["u10", 0, 3.5, 1.0, "stay", 1.0, 0.2, False, 2.0],
    ["u10", 1, 4.5, 2.0, "left", 2.0, 0.4, True, 2.5],
]


def csv_text(rows=ROWS, header=HEADER, *, delimiter=",", cell=str, end="\n"):
    return "".join(delimiter.join("" if c is None else cell(c) for c in row) + end for row in [header, *rows])


def changed(row, column, value, rows=ROWS):
    """The rows, with one cell replaced."""
    copy = [list(cells) for cells in rows]
    copy[row][HEADER.index(column)] = value
    return copy


def contents(data):
    """Every column as lists, with text in place of codes and None where a value is absent."""
    batch = data.load()
    found = {}
    for name, values in batch.columns.items():
        if not name.startswith("has."):
            values = np.array(batch.labels[name])[values] if name in batch.labels else values
            found[name] = [v if has else None for v, has in zip(values.tolist(), batch.present(name), strict=True)]
    return found


def by_id(data):
    """Each episode's rewards and flags, by its id."""
    found, batch = contents(data), data.load()
    rewards = [part.tolist() for part in np.split(batch["reward"], batch.first_row[1:])]
    episodes = dict(
        zip(found["episode.id"], zip(rewards, found["terminated"], found["truncated"], strict=True), strict=True)
    )
    assert len(episodes) == len(data)
    return episodes


def run_source(source, **sections):
    return rb.run({"store": "store", "datasets": {"log": {"source": source}}, **sections})


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def imported(frame, name="log.csv", **source):
    """A table saved as a user would, and imported."""
    frame.to_csv(name, index=False)
    return rb.import_logs(name, **source)


def returns(data):
    """The return of each finished episode."""
    batch = data.load(["reward"])
    return np.add.reduceat(batch["reward"], batch.first_row)[batch.finished].tolist()


def layout_of(data):
    return unwrap(data)[1].layout
