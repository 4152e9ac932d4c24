"""A store: its format marker, and the numbered JSON documents that it keeps."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from .errors import DamageError, InputError
from .keys import content_key
from .objects import Listing, LocalObjects, Objects
from .overlap import overlapped

T = TypeVar("T")
R = TypeVar("R")

FORMAT = 1


@dataclass(frozen=True)
class Store:
    """A handle that is cheap to make and to send to a worker. `location` is absolute or a URL."""

    location: str

    @staticmethod
    def at(location: str | Path, *, folder: Path | None = None, must_exist: bool = False) -> "Store":
        """Point at a store, relative to `folder`, and check its format. Writes nothing."""
        if str(location).startswith("s3:/") and "://" not in str(location):
            raise InputError(
                f"store: {location} has only one slash after s3:, as a pathlib.Path leaves it. "
                "Give the URL as a string, such as s3://bucket/prefix. For a folder, give its absolute path."
            )
        if "://" not in str(location):
            location = ((folder or Path.cwd()) / Path(location).expanduser()).resolve()
        store = Store(str(location).rstrip("/") if "://" in str(location) else str(location))
        if not store.exists() and must_exist:
            raise InputError(f"{store.location} is not a Rollbook store: it has no store.json.")
        return store

    def __reduce__(self) -> tuple[type["Store"], tuple[str]]:
        return Store, (self.location,)  # An open connection, and its credentials, stay behind.

    @property
    def is_remote(self) -> bool:
        return "://" in self.location

    @cached_property
    def objects(self) -> Objects:
        if not self.is_remote:
            return LocalObjects(Path(self.location))
        from .s3 import open_s3

        return open_s3(self.location)

    def exists(self) -> bool:
        """Whether the store has been created. Refuses a format that this version cannot read."""
        try:
            data = self.objects.get("store.json")
        except FileNotFoundError:
            return False
        except NotADirectoryError:
            raise InputError(f"store: {self.location} is a file, and a store is a folder.") from None
        try:
            marker = json.loads(data)
            name, version = marker["format"], int(marker["version"])
        except (ValueError, KeyError, TypeError) as error:
            raise DamageError(
                f"{self.location}/store.json is damaged, or is not Rollbook's. If this is a store that this version "
                "wrote, delete that file and run its job again."
            ) from error
        if name != "rollbook" or version > FORMAT:
            raise InputError(
                f"{self.location} has format {name} {version}, and this Rollbook reads up to "
                f"format rollbook {FORMAT}. Upgrade Rollbook to open it."
            )
        return True

    def create(self) -> None:
        """Make the store unless it exists."""
        if self.exists():
            return
        marker = json.dumps({"format": "rollbook", "version": FORMAT}).encode()
        if self.objects.create("store.json", marker) and self.objects.create("store.json", marker):
            self.objects.delete("store.json")
            raise InputError(
                f"store: the server of {self.location} overwrites an object when asked only to create it, so two "
                "runs could lose data. Use one that supports conditional writes (If-None-Match)."
            )

    def put_document(self, path: str, document: Mapping[str, Any]) -> bool:
        """Publish strict JSON with a checksum; false if `path` exists already."""
        plain = json.loads(json.dumps(document, allow_nan=False))
        return self.objects.create(path, json.dumps({**plain, "checksum": content_key(plain)}).encode())

    def get_document(self, path: str) -> dict[str, Any]:
        """Read what `put_document` wrote. Raises FileNotFoundError."""
        data = self.objects.get(path)
        try:
            document: dict[str, Any] = json.loads(data)
            if document.pop("checksum") == content_key(document):
                return document
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise DamageError(
            f"{self.location}/{path} is damaged: it does not match its checksum. "
            f"Run `rollbook verify {self.location} --repair`, then the job."
        )

    def versions(self, folder: str) -> list[int]:
        """The numbers of the documents `<folder>/<number>.json`, ascending."""
        found = (re.fullmatch(r"/(\d+)\.json", stat.path.removeprefix(folder)) for stat in self.objects.list(folder))
        return sorted(int(match[1]) for match in found if match)

    def overlap(self, request: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """`map` for independent requests to this store. Those to a server are sent together."""
        return overlapped(request, items) if self.is_remote else map(request, items)

    # A `RunStore` gives the next two a memory.

    def parsed_listing(self, top: str, parse: Callable[[Listing], T]) -> T:
        """`parse` of a top-level folder's listing. Callers may share the value, so none may change it."""
        return parse(self.objects.list(top))

    def forget_listings(self) -> None:
        """Make the next listing show what others have written meanwhile."""
