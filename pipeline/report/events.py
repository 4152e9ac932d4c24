"""Stored metrics as TensorBoard event files."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...storage.extras import require
from ...storage.manifest import Manifest, manifest_folder
from ...storage.names import family
from ...storage.outputs import replacing
from .candidates import Roles, step_number, training_runs
from .sources import Sources

_FILE = "events.out.tfevents.rollbook"


def write_events(sources: Sources, manifests: list[Manifest], folder: Path, roles: Roles) -> list[str]:
    """Write a folder for each dataset or training run, with a step for each checkpoint. Returns the folders.

    Each has one file of a fixed name, so writing again replaces its points and doubles none.
    """
    protos = require("tensorboard.compat.proto.event_pb2", "tensorboard", "Writing TensorBoard events")
    records = require("tensorboard.summary.writer.record_writer", "tensorboard", "Writing TensorBoard events")
    written = []
    for name, run in training_runs(manifests, roles).items():
        path = folder / manifest_folder(name).removeprefix("datasets/") / _FILE
        with replacing(path) as draft, draft.open("wb") as file:
            writer = records.RecordWriter(file)
            writer.write(protos.Event(file_version="brain.Event:2").SerializeToString())
            for manifest in run:
                summary = sources.summary(manifest)
                step = step_number(manifest, roles.of(manifest.tags).step) or 0
                event = protos.Event(step=step, wall_time=sources.computed_at(manifest))
                for tag, value in (*_scalars(summary.get("metrics", {})), *_estimates(sources, manifest)):
                    event.summary.value.add(tag=tag, simple_value=value)
                writer.write(event.SerializeToString())
        written.append(str(path.parent))
    return written


def _scalars(values: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for tag, value in values.items():
        if isinstance(value, list):
            yield from _scalars({f"{tag}/{place}": item for place, item in enumerate(value)})
        elif isinstance(value, int | float):
            yield tag, value


def _estimates(sources: Sources, manifest: Manifest) -> Iterator[tuple[str, float]]:
    """Only trusted ones, since a point on a curve carries no verdict."""
    member = manifest.name[len(family(manifest.name)) :]
    for name, about in sources.results.get("estimate_details", {}).items():
        if about["dataset"] == manifest.name:
            for estimator, estimate in sources.results["estimates"][name].items():
                if estimate["verdict"] == "trusted":
                    yield f"ESTIMATE/{name.replace(member, '', 1)}/{estimator}", estimate["v_target"]
