"""A metric's name as users write it: with or without its scope, and with or without `_mean`."""

from collections.abc import Collection

from ...storage.errors import InputError, suggest


def scope_of(name: str) -> str:
    return name.partition("/")[0]


def without_scope(name: str) -> str:
    return name.partition("/")[2] or name


def find_name(name: str, known: Collection[str]) -> str | None:
    """The one of `known` that `name` stands for. They may be metrics, or the keys of a dataset's `metrics`."""
    for wanted in (name, name.removesuffix("_mean"), f"{name}_mean"):
        if wanted in known:
            return wanted
        found = sorted(option for option in known if without_scope(option) == wanted)
        if len(found) > 1:
            raise InputError(f"{name!r} could be {' or '.join(found)}. Write it with its scope.")
        if found:
            return found[0]
    return None


def no_such_metric(dataset: str, name: str, known: Collection[str]) -> InputError:
    options = known if "/" in name else set(map(without_scope, known))
    return InputError(f"{dataset} has no {name!r}. {suggest(name, options)}")
