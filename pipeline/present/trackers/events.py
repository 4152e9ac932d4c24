"""Stored metrics as TensorBoard event files."""

from collections.abc import Sequence
from pathlib import Path

from ....storage.dataset_folders import differs_in_case, manifest_folder
from ....storage.extras import require
from ....storage.keys import content_key
from ....storage.outputs import replacing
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
        path = _run_folder(folder, run.name) / _FILE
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


def _run_folder(folder: Path, name: str) -> Path:
    """Many disks take `PPO` and `ppo` for one name, so the second to be written gets a suffix, and keeps it."""
    for part in manifest_folder(name).split("/")[1:]:
        taken, suffixed = [path.name for path in folder.glob("*")], f"{part}~{content_key(part)[:6]}"
        clashes = part not in taken and any(differs_in_case(part, other) for other in taken)
        folder /= suffixed if clashes or suffixed in taken else part
    return folder
