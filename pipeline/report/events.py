"""Stored metrics as TensorBoard event files."""

from collections.abc import Sequence
from pathlib import Path

from ...storage.extras import require
from ...storage.manifest import manifest_folder
from ...storage.outputs import replacing
from .points import TrackedRun

_FILE = "events.out.tfevents.rollbook"


def write_events(runs: Sequence[TrackedRun], folder: Path) -> list[str]:
    """Write a folder for each run, and return the folders.

    Each has one file of a fixed name, so writing again replaces its points and doubles none.
    """
    protos = require("tensorboard.compat.proto.event_pb2", "tensorboard", "Writing TensorBoard events")
    records = require("tensorboard.summary.writer.record_writer", "tensorboard", "Writing TensorBoard events")
    written = []
    for run in runs:
        path = folder / manifest_folder(run.name).removeprefix("datasets/") / _FILE
        with replacing(path) as draft, draft.open("wb") as file:
            writer = records.RecordWriter(file)
            writer.write(protos.Event(file_version="brain.Event:2").SerializeToString())
            for point in run.points:
                event = protos.Event(step=point.step, wall_time=point.time)
                for tag, value in point.values.items():
                    event.summary.value.add(tag=tag, simple_value=value)
                writer.write(event.SerializeToString())
        written.append(str(path.parent))
    return written
