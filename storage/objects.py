"""The four operations that all store I/O goes through."""

import errno
import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from .errors import RunError

_FULL = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class Stat:
    """An object's path within the store, its size in bytes, and when it was written (Unix time)."""

    path: str
    size: int
    modified: float


class Objects(Protocol):
    """Immutable named byte strings. Paths use `/` and are relative to the store."""

    def get(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        """Read a range of bytes. Raises FileNotFoundError."""

    def create(self, path: str, data: bytes, *, durable: bool = True) -> bool:
        """Publish all of `data` or none of it; false if `path` exists already.

        Without `durable`, a power cut may leave the object damaged.
        """

    def list(self, folder: str) -> list[Stat]:
        """Every object at any depth below `folder`, sorted by path."""

    def delete(self, path: str) -> None:
        """Remove an object if it is there."""


@dataclass(frozen=True)
class LocalObjects:
    """Objects as files. A hard link from `tmp/` publishes a file, since linking never overwrites."""

    root: Path

    def get(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        try:
            with (self.root / path).open("rb") as file:
                file.seek(start)
                return file.read(-1 if stop is None else stop - start)
        except (FileNotFoundError, NotADirectoryError):
            raise
        except OSError as error:
            raise RunError(f"cannot read {self.root / path}: {error.strerror}.") from error

    def create(self, path: str, data: bytes, *, durable: bool = True) -> bool:
        final, draft = self.root / path, self.root / "tmp" / uuid.uuid4().hex
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            final.parent.mkdir(parents=True, exist_ok=True)
            try:
                with draft.open("xb") as file:
                    file.write(data)
                    if durable:
                        file.flush()
                        os.fsync(file.fileno())
                os.link(draft, final)
            except FileExistsError:
                return False
            finally:
                draft.unlink(missing_ok=True)
            if durable:
                _sync_folder(final.parent)
        except OSError as error:
            advice = "Free some space and run again" if error.errno in _FULL else "Run again once that is fixed"
            raise RunError(
                f"cannot write to {self.root}: {error.strerror}. What is stored is intact. {advice}."
            ) from error
        return True

    def list(self, folder: str) -> list[Stat]:
        found = []
        for parent, _, names in os.walk(self.root / folder, onerror=_unlistable, followlinks=True):
            prefix = Path(parent).relative_to(self.root).as_posix()
            for name in names:
                try:
                    stat = os.stat(os.path.join(parent, name))
                except FileNotFoundError:  # Another run deleted it meanwhile.
                    continue
                found.append(Stat(f"{prefix}/{name}".removeprefix("./"), stat.st_size, stat.st_mtime))
        return sorted(found, key=lambda stat: stat.path)

    def delete(self, path: str) -> None:
        try:
            (self.root / path).unlink(missing_ok=True)
        except OSError as error:
            raise RunError(f"cannot delete {self.root / path}: {error.strerror}.") from error


def _unlistable(error: OSError) -> None:
    """A folder that cannot be read must not pass for an empty one."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise RunError(f"cannot list {error.filename}: {error.strerror}.") from error


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
