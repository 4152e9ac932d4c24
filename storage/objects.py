"""The four operations that all store I/O goes through."""

import errno
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol, TypeAlias, TypeVar

from .errors import RunError

T = TypeVar("T")

_FULL = (errno.ENOSPC, errno.EDQUOT)
_UNSUPPORTED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)
_STALE_RETRIES = 3


class CaseClash(RunError):
    """The disk ignores case, and has this folder under another spelling."""


@dataclass(frozen=True)
class Stat:
    """One object in a listing.

    Attributes:
        path: Within the store.
        size: In bytes.
        modified: When it was written, as Unix time by the store's clock, which need not agree with this machine's.
        etag: On S3, a text that changes whenever the contents do.
    """

    path: str
    size: int
    modified: float
    etag: str = ""


Listing: TypeAlias = list[Stat]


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
        def read(location: str) -> bytes:
            with open(location, "rb") as file:
                file.seek(start)
                return file.read(-1 if stop is None else stop - start)

        try:
            return _on_file(read, os.path.join(self.root, path))
        except (FileNotFoundError, NotADirectoryError):
            raise
        except OSError as error:
            raise RunError(f"cannot read {self.root / path}: {error.strerror}.") from error

    def create(self, path: str, data: bytes, *, durable: bool = True) -> bool:
        try:
            return _past_stale_handles(partial(self._create, path, data, durable))
        except OSError as error:
            advice = "Free some space and run again" if error.errno in _FULL else "Run again once that is fixed"
            raise RunError(
                f"cannot write to {self.root}: {error.strerror}. What is stored is intact. {advice}."
            ) from error

    def list(self, folder: str) -> list[Stat]:
        try:
            return _past_stale_handles(partial(self._list, folder))
        except OSError as error:
            raise RunError(f"cannot list {error.filename or self.root / folder}: {error.strerror}.") from error

    def delete(self, path: str) -> None:
        try:
            with suppress(FileNotFoundError):
                _on_file(os.unlink, os.path.join(self.root, path))
        except OSError as error:
            raise RunError(f"cannot delete {self.root / path}: {error.strerror}.") from error

    def _create(self, path: str, data: bytes, durable: bool) -> bool:
        final, draft = self.root / path, self.root / "tmp" / uuid.uuid4().hex
        draft.parent.mkdir(parents=True, exist_ok=True)
        final.parent.mkdir(parents=True, exist_ok=True)
        if self._is_spelled_otherwise(path.rpartition("/")[0]):
            raise CaseClash(f"cannot write {final}: the disk ignores case, and has that folder in another spelling.")
        try:
            with draft.open("xb") as file:
                file.write(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            self._link(draft, final)  # After closing, which is when a share reports a failed write.
        except FileExistsError:
            return False
        finally:
            draft.unlink(missing_ok=True)
        if durable:
            _sync_folder(final.parent)
        return True

    def _link(self, draft: Path, final: Path) -> None:
        try:
            os.link(draft, final)
        except OSError as error:
            if error.errno in (errno.EPERM, *_UNSUPPORTED):
                raise RunError(
                    f"cannot write to {self.root}: its file system makes no hard links ({error.strerror}), and a store "
                    "in a folder needs them. Put the store on another disk, or name a bucket as s3://bucket/prefix."
                ) from error
            raise

    def _list(self, folder: str) -> Listing:
        if self._is_spelled_otherwise(folder):
            return []
        found = []
        for parent, _, names in os.walk(self.root / folder, onerror=_unlistable, followlinks=True):
            prefix = Path(parent).relative_to(self.root).as_posix()
            for name in names:
                with suppress(FileNotFoundError):  # Another run deleted it meanwhile.
                    stat = _on_file(os.stat, os.path.join(parent, name))
                    found.append(Stat(f"{prefix}/{name}".removeprefix("./"), stat.st_size, stat.st_mtime))
        return sorted(found, key=lambda stat: stat.path)

    def _is_spelled_otherwise(self, folder: str) -> bool:
        """Whether a disk that ignores case takes `folder` for one with another name."""
        top, *names = folder.split("/")
        if not names or not os.path.exists(self.root / top.swapcase()) or not os.path.isdir(self.root / folder):
            return False
        parent = self.root / top
        for name in names:
            if name not in os.listdir(parent):
                return True
            parent /= name
        return False


def _past_stale_handles(operation: Callable[[], T]) -> T:
    """NFS fails with ESTALE where another host has deleted or replaced a file. A new try looks its name up again."""
    for _ in range(_STALE_RETRIES):
        try:
            return operation()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
    return operation()


def _on_file(operation: Callable[[str], T], location: str) -> T:
    """A file whose handle stays stale counts as deleted, but only if its folder no longer lists it."""
    try:
        return _past_stale_handles(partial(operation, location))
    except OSError as error:
        folder, name = os.path.split(location)
        if error.errno == errno.ESTALE and name not in os.listdir(folder):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), location) from error
        raise


def _unlistable(error: OSError) -> None:
    """A folder that cannot be read must not pass for an empty one."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def _sync_folder(folder: Path) -> None:
    """Some shares cannot do this. Their server has recorded a link by the time that it answers."""
    if os.name != "posix":
        return
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EBADF, *_UNSUPPORTED):
            raise
    finally:
        os.close(handle)
