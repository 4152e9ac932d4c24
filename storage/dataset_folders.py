"""Which folder under `datasets/` holds a dataset's manifests.

It is named after the dataset. Many disks take `PPO` and `ppo` for one name, so the second of two
such datasets gets a folder with escaped letters. Either kind of folder unquotes to its dataset's name.
"""

import re
from itertools import accumulate
from string import ascii_letters, ascii_uppercase
from urllib.parse import quote, unquote

from .store import Store


def manifest_folder(name: str) -> str:
    """The usual place of a dataset's versions. Whatever the name, this stays below `datasets/`."""
    return "datasets/" + "/".join(map(_quoted, name.split("/")))


def dataset_folder(store: Store, name: str) -> str:
    """Where this store keeps a dataset's versions, or would keep them."""
    folder, versions = stored_versions(store, name)
    return caseless_folder(name) if not versions and _clashes_in_case(store, folder) else folder


def manifest_at(path: str) -> tuple[str, int] | None:
    """The dataset and the version that a path in a store holds, if it is a manifest's."""
    match = re.fullmatch(r"datasets/(.+)/(\d+)\.json", path)
    return match and (unquote(match[1]), int(match[2]))


def stored_versions(store: Store, name: str) -> tuple[str, list[int]]:
    """The folder that has a dataset's versions, and their numbers."""
    for folder in (caseless_folder(name), manifest_folder(name)):
        if versions := store.versions(folder):
            return folder, versions
    return manifest_folder(name), []


def differs_in_case(one: str, other: str) -> bool:
    return one != other and one.lower() == other.lower()


def caseless_folder(name: str) -> str:
    """A folder that is no other dataset's, even on a disk that ignores case.

    Capitals are percent-encoded. So is each part's first letter, which sets `ppo` apart from a folder `PPO`.
    """

    def escaped(member: str) -> str:
        first = next((letter for letter in member if letter in ascii_letters), "")
        if not first:
            return _quoted(member)
        hidden = first + ascii_uppercase
        return "".join(f"%{ord(letter):02X}" if letter in hidden else _quoted(letter) for letter in member)

    return "datasets/" + "/".join(map(escaped, name.split("/")))


def _quoted(member: str) -> str:
    return re.sub(r"^\.", "%2E", quote(member, safe="=,")) or "%00"


def _clashes_in_case(store: Store, folder: str) -> bool:
    """Whether the store has `folder`, or a folder above it, in another spelling."""
    listing = store.objects.list("datasets")
    for prefix in accumulate(f"{part}/" for part in folder.split("/")):
        if any(differs_in_case(other, prefix) for other in {stat.path[: len(prefix)] for stat in listing}):
            return True
    return False
