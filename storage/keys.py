"""Content hashes that name shards and cached results."""

import hashlib
import json
from functools import cache
from pathlib import Path


def content_key(*parts: object) -> str:
    """Hash JSON-like values. The order of a mapping's keys does not matter."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def derived_key(*parts: object) -> str:
    """The key of a result that Rollbook computes from stored data and `parts`."""
    return content_key(code_digest(), *parts)


def file_digest(path: Path) -> str:
    """SHA-256 of a file, read in bounded memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def code_digest() -> str:
    """Identify this Rollbook by its source, so that no fixed bug is served from a cache.

    A version number would not do: it stays the same between two installs from git.
    """
    root = Path(__file__).resolve().parent.parent
    layers = ("storage", "tasks", "pipeline")
    files = sorted(path for layer in layers for path in (root / layer).rglob("*.py"))
    return content_key([hashlib.sha256(path.read_bytes()).hexdigest() for path in files])
