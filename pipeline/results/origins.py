"""Where a dataset's episodes come from, as its recipe tells."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ...storage.manifest import Manifest
from ...storage.spaces import show

_CONDITIONS = {
    "is": "is",
    "not": "is not",
    "at_least": "is at least",
    "at_most": "is at most",
    "from": "is from",
    "to": "is before",
}


def is_simulated(manifest: Manifest) -> bool:
    """A subset is not a policy of its own."""
    return "env" in manifest.recipe and "subset" not in manifest.recipe


def is_native(manifest: Manifest) -> bool:
    return manifest.recipe.get("vectorization") == "native"


def origin(manifest: Manifest) -> str:
    """As `environment`, with a log described in its own words."""
    if subset := manifest.recipe.get("subset"):
        return f"a subset of {subset['of']}, where {'; '.join(_conditions(subset))}"
    if "env" in manifest.recipe:
        return environment(manifest)
    if manifest.layout.notes.get("import", {}).get("results"):
        return "a table of results"
    kind = "a log of one-step episodes" if manifest.steps == manifest.episodes else "a log"
    if not (actions := manifest.layout.labels.get("action")):
        return kind
    return f"{kind}, with " + (f"{len(actions):,} actions" if actions[6:] else f"the actions {', '.join(actions)}")


def _conditions(subset: Mapping[str, Any]) -> Iterator[str]:
    for column, condition in subset.get("where", {}).items():
        for key, value in condition.items():
            if value is not None:
                values = " or ".join(map(str, value)) if isinstance(value, list) else value
                yield f"{column} {_CONDITIONS[key]} {values}"
    window = subset.get("window") or {}
    if window.get("last"):
        yield f"the time is in the last {window['last'] / 86_400:.4g} days"
    yield from (f"the time {_CONDITIONS[key]} {window[key]}" for key in ("from", "to") if window.get(key))


def environment(manifest: Manifest) -> str:
    """Where the episodes come from, in words that differ if the environment's settings do."""
    from ...tasks.environments.adapters import ADAPTERS

    if not isinstance(env := manifest.recipe.get("env"), Mapping):
        spaces = ", ".join(f"{name} {show(space)}" for name, space in manifest.layout.spaces.items())
        return f"a log with {spaces}" if spaces else "a log"
    kwargs = env.get("kwargs", {})
    for adapter in ADAPTERS:
        kwargs = adapter.task_kwargs(kwargs)
    settings = {**kwargs, "wrappers": env.get("wrappers") or None, "preset": env.get("preset")}
    settings |= {key: manifest.recipe.get(key) or None for key in ("max_steps", "reset_options", "tasks", "vary")}
    given = [
        f"{key}={json.dumps(value, sort_keys=True)}" for key, value in sorted(settings.items()) if value is not None
    ]
    return ", ".join([str(env.get("id") or env.get("factory") or env.get("object")), *given])
