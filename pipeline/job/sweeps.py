"""Expands a dataset into one for each point of its grid, and each match of `runs/{train_seed}/ckpt_{step}.zip`."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...storage.errors import InputError
from ...storage.names import natural_order
from ...tasks.support.placeholders import PLACEHOLDER, as_text, fill, strings
from ...tasks.support.secrets import hide_named, scrub
from .base import validate
from .datasets import DatasetSection
from .describing import describe
from .resolver import PATH_ARGUMENT, Resolver
from .zoo import with_zoo_run

_MAX_LABEL = 40


@dataclass(frozen=True)
class _Member:
    """One dataset of a sweep, with the grid values and captures that its name holds."""

    section: DatasetSection
    labels: Mapping[str, str]

    def with_captures(self, captures: Mapping[str, str]) -> "_Member":
        section = fill(self.section, {key: _number_or_text(text) for key, text in captures.items()}, captures)
        return _Member(section, {**self.labels, **captures})


def _member_name(sweep: str, labels: Mapping[str, str]) -> str:
    return f"{sweep}/{','.join(f'{key}={label}' for key, label in labels.items())}" if labels else sweep


def expand_sweep(
    name: str, dataset: DatasetSection, resolver: Resolver, is_settled: Callable[[Path], bool] = lambda path: True
) -> dict[str, tuple[DatasetSection, dict[str, str]]]:
    """Each member's section and tags, by name. A dataset that is no sweep is its only member.

    A checkpoint that is not settled, since it may still be being written, is left out.
    """
    members = [member for point in _grid_members(name, dataset) for member in _capture(point, resolver)]
    members = _without_unmatched(name, members, resolver)
    expanded = {}
    for member in members:
        describe(member.section)  # So that a tag which repeats one of its secrets is hidden too.
        if clash := sorted(member.labels.keys() & member.section.tags.keys()):
            raise InputError(f"datasets.{name}.tags: {clash[0]!r} is a grid key or a capture, and so a tag already.")
        path = _policy_path(member.section)
        if not (path and resolver.path(path).exists()) or is_settled(resolver.path(path)):
            section = with_zoo_run(_member_name(name, member.labels), member.section, resolver)
            section = section.with_task_count(resolver, f"datasets.{name}")
            own_tags = {key: scrub(_shown(key, tag)) for key, tag in member.section.tags.items()}
            expanded[_member_name(name, member.labels)] = (section, {**member.labels, **own_tags})
    return expanded


def _grid_members(name: str, dataset: DatasetSection) -> Iterator[_Member]:
    if dataset.template is None:
        yield _Member(dataset, {})
        return
    template = {key: value for key, value in dataset.template.items() if key != "grid"}
    for point in dataset.points():  # First, to learn of a value that only its place in the job shows to be a secret.
        describe(fill(template, {key: dataset.grid[key][position] for key, position in point.items()}))
    labels = {key: _labels(key, values) for key, values in dataset.grid.items()}
    for point in dataset.points():
        values = {key: dataset.grid[key][position] for key, position in point.items()}
        own = {key: labels[key][position] for key, position in point.items()}
        yield _Member(validate(DatasetSection, fill(template, values), f"datasets.{_member_name(name, own)}"), own)


def _shown(key: str, value: Any) -> str:
    """A tag's value without credentials. A number is none, even under a name such as `pass`."""
    return as_text(hide_named(key if isinstance(value, str) else "", value))


def _labels(key: str, values: Sequence[Any]) -> list[str]:
    """A short name for each value that is safe in a dataset's name. Those that would be alike are numbered."""
    labels = [re.sub(r"[^\w.+@-]+", "_", _shown(key, value)).strip("_")[-_MAX_LABEL:] for value in values]
    uses = Counter(label.casefold() for label in labels)
    return [
        label if label and uses[label.casefold()] == 1 else f"{label}~{number}"
        for number, label in enumerate(labels, 1)
    ]


def _capture(member: _Member, resolver: Resolver) -> list[_Member]:
    """A member for each match of its first pattern that has any, and so on with the patterns that remain."""
    for pattern in _patterns(member.section, resolver):
        if matches := _matches(pattern, resolver):
            found = (
                member.with_captures(captures) for captures in matches if not captures.keys() & member.labels.keys()
            )
            return [final for each in found for final in _capture(each, resolver)] or [member]
        if pattern in _needed_paths(member.section):
            break
    return [member]


def _without_unmatched(name: str, members: Sequence[_Member], resolver: Resolver) -> list[_Member]:
    """Leave out, with a warning, the members that have no file where others have."""
    captured = {key for member in members for key in member.labels}
    unmatched: dict[str, Path] = {}
    for member in members:
        for pattern in _patterns(member.section, resolver):
            if pattern in _needed_paths(member.section) or captured & {*PLACEHOLDER.findall(pattern)}:
                unmatched.setdefault(_member_name(name, member.labels), resolver.path(pattern))
    if len(unmatched) == len(members):
        raise InputError(f"datasets.{name}: no file matches {next(iter(unmatched.values()))}.")
    for left_out, path in unmatched.items():
        resolver.warn(f"{left_out} is left out, since no file matches {path}.")
    return [member for member in members if _member_name(name, member.labels) not in unmatched]


def _policy_path(dataset: DatasetSection) -> str:
    return str(getattr(dataset.policy, "path", None) or "")


def _needed_paths(dataset: DatasetSection) -> list[str]:
    """Those without which there is no dataset. Captures are not looked for on S3."""
    logs = dataset.source.path if dataset.source else []
    return [_policy_path(dataset), *(path for path in logs if "://" not in path)]


def _patterns(dataset: DatasetSection, resolver: Resolver) -> list[str]:
    """The paths that still hold braces: policy files first, and then the arguments of factories."""
    policies = [policy for policy in (dataset.policy, *dataset.policies.values()) if policy is not None]
    paths = [str(policy.path) for policy in policies if policy.path] + _needed_paths(dataset)[1:]
    arguments = [policy.kwargs for policy in policies]
    if dataset.env is not None:
        arguments += [dataset.env.kwargs, *(wrapper.kwargs for wrapper in dataset.env.wrappers)]
    paths += [text for key, text in strings(arguments) if _could_be_path(key, text)]
    paths = [path for path in paths if PLACEHOLDER.search(path)]
    # A task or `vary` fills in its own names, for each episode.
    own = dataset.scenario_names(resolver) if paths else set()
    return [path for path in paths if not own.issuperset(PLACEHOLDER.findall(path))]


def _could_be_path(key: str, text: str) -> bool:
    """`{name}` or `{a}/{b}` would match whatever lies in the job's folder, so a path must spell something out."""
    literal = PLACEHOLDER.sub("", text)
    looks_like_path = re.search(r"[./]", literal) or PATH_ARGUMENT.search(key)
    return bool(looks_like_path and re.search(r"\w", literal)) and text.isprintable()


def _matches(pattern: str, resolver: Resolver) -> list[dict[str, str]]:
    """The captures of each matching path, with numbers in numeric order."""
    texts, names = (parts := PLACEHOLDER.split(Path(os.path.expanduser(pattern)).as_posix()))[::2], parts[1::2]
    groups = [f"(?P={key})" if key in names[:k] else f"(?P<{key}>[^/]+)" for k, key in enumerate(names)]
    literals = [re.escape(text).replace(r"\*", "[^/]*") for text in texts]  # A log's path may hold a `*` too.
    expression = re.compile("".join(text + group for text, group in zip(literals, [*groups, ""], strict=True)))
    paths = glob.glob("*".join(map(glob.escape, "*".join(texts).split("*"))), root_dir=resolver.folder)
    matches = filter(None, (expression.fullmatch(Path(path).as_posix()) for path in paths))
    found = {match.groups(): match.groupdict() for match in matches}.values()
    return sorted(found, key=lambda captures: list(map(natural_order, captures.values())))


def _number_or_text(text: str) -> int | float | str:
    """What a capture becomes where it is a whole argument."""
    if not re.fullmatch(r"-?\d+(\.\d+)?(e-?\d+)?", text):
        return text
    return int(text) if text.lstrip("-").isdigit() else float(text)
