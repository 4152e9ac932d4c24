"""A store: its format marker, and the numbered JSON documents that it keeps."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from .errors import DamageError, InputError
from .keys import content_key
from .objects import LocalObjects, Objects

FORMAT = 1


@dataclass(frozen=True)
class Store:
    """A handle that is cheap to make and to send to a worker. `location` is absolute or a URL."""

    location: str

    @staticmethod
    def at(location: str | Path, *, folder: Path | None = None, must_exist: bool = False) -> "Store":
        """Point at a store, relative to `folder`, and check its format. Writes nothing."""
        if "://" not in str(location):
            location = ((folder or Path.cwd()) / Path(location).expanduser()).resolve()
        store = Store(str(location).rstrip("/") if "://" in str(location) else str(location))
        if not store.exists() and must_exist:
            raise InputError(f"{store.location} is not a Rollbook store: it has no store.json.")
        return store

    def __reduce__(self) -> tuple[type["Store"], tuple[str]]:
        return Store, (self.location,)  # An open connection, and its credentials, stay behind.

    @cached_property
    def objects(self) -> Objects:
        if "://" not in self.location:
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
        pattern = re.compile(rf"{re.escape(folder)}/(\d+)\.json")
        found = (pattern.fullmatch(stat.path) for stat in self.objects.list(folder))
        return sorted(int(match[1]) for match in found if match)
