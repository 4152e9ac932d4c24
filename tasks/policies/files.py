"""Policies that come as files."""

import mmap
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from ...storage.errors import InputError, RollbookError
from .loaders.table import LoadOptions, loader_for

# Shard keys hold this name, so it stays.
LOADER = "rollbook.tasks.policies.files:load"
# How protobuf writes an external tensor's entry {key: "location", value: <up to 127 bytes>}.
_EXTERNAL_DATA = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])(?=(.{1,127}))", re.DOTALL)

T = TypeVar("T")


def load(
    path: str,
    normalize: str | None = None,
    outputs: Sequence[str] = (),
    device: str = "cpu",
    parts: Sequence[str] = (),
    predicts: bool = False,
    frame_stack: int | None = None,
) -> Any:
    """The policy in a file. `parts` are the files that it refers to, named so that they travel with it."""
    from .loaders.sb3_files import Normalizer

    loader = loader_for(path)
    assert loader is not None  # The job has checked that.
    normalizer = None if normalize is None else _read(Normalizer.read, normalize, "VecNormalize statistics")
    options = LoadOptions(outputs, device, normalizer, predicts, frame_stack)
    return _read(lambda path: loader.load(path, options), path, loader.kind)


def _read(reader: Callable[[str], T], path: str, kind: str) -> T:
    try:
        return reader(path)
    except RollbookError:
        raise
    except Exception as error:  # Each library has errors of its own for a damaged file.
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"{path} cannot be read as {kind}: {type(error).__name__}: {cause}") from error


def external_parts(path: Path) -> list[Path]:
    """The files beside an ONNX model that hold its weights."""
    if path.suffix.lower() != ".onnx" or not path.stat().st_size:
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        names = {name[: size[0]].decode(errors="replace") for size, name in _EXTERNAL_DATA.findall(content)}
    return [path.parent / name for name in sorted(names) if "\0" not in name and (path.parent / name).is_file()]


@lru_cache(maxsize=64)
def statistics_in(folder: Path, run: str) -> list[Path]:
    """Files that look like a model's VecNormalize statistics: beside it, or one folder down as RL Zoo has them.

    A folder is listed once in each `run`, since a sweep may have thousands of checkpoints in it.
    """
    near = [*folder.glob("*.pkl"), *folder.glob("*/vecnormalize.pkl")]
    return sorted(file for file in near if re.search("norm|stats", file.name, re.IGNORECASE))
