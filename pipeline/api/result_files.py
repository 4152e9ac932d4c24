"""Lets files and folders of results stand where `compare`, `table` and `report` expect a store and its datasets."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...storage.design_names import METHOD, RUN, STEP, TASK
from ...storage.errors import InputError
from ...storage.logs.formats.table import format_by_name, is_dataset_folder
from ...tasks.support.placeholders import PLACEHOLDER
from .common import store_or_temporary

_NUMBERED = re.compile(r"([A-Za-z][A-Za-z_]*?)([_=-]?)\d[\d.e]*[kKmM]?")
_KEYED = re.compile(r"([A-Za-z_]\w*)=.+")
_PIECE = re.compile(r"\d+\.monitor|(part|shard|chunk)[_-]?\d.*|events\.out\.tfevents.*")  # Of one run's log.
_NO_RESULTS = re.compile(r"(config|args|params|hparams|metadata|train_config|bounds)\.\w+")


@dataclass(frozen=True)
class Given:
    """What a command's first arguments stand for.

    Attributes:
        are_files: Whether they were imported, into a store that lasts until exit.
        methods: The further arguments, where they are no files, and so choose among the methods in the first.
        remarks: How folders were read.
    """

    store: str | Path
    datasets: tuple[str, ...]
    are_files: bool = False
    methods: tuple[str, ...] = ()
    remarks: list[str] = field(default_factory=list)


def open_given(store: str | Path, datasets: Sequence[str]) -> Given:
    if not _holds_results(str(store)):
        return Given(store, tuple(datasets))
    from .jobs import run

    chosen = () if any(_holds_results(str(given)) for given in datasets) else tuple(map(str, datasets))
    for given in map(str, datasets):
        if not _holds_results(given) and (not chosen or format_by_name(given)):
            raise InputError(f"{store} is a file and not a store, so {given} must be a file too, and it is not.")
    paths = [_absolute(path) for path in (store, *(() if chosen else datasets))]
    if len(paths) == 1 and paths[0].is_dir():
        paths = _methods_in(paths[0])
    names, patterns = _names(paths), [_pattern(path) for path in paths]
    location = store_or_temporary(None).location
    run({"store": location, "datasets": {name: {"source": path} for name, path in zip(names, patterns, strict=True)}})
    remarks = [
        f"{name} is read as {os.path.relpath(pattern)}; give such a pattern to name its parts otherwise."
        for name, path, pattern in zip(names, paths, patterns, strict=True)
        if path.is_dir()
    ]
    return Given(location, names, are_files=True, methods=chosen, remarks=remarks)


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _holds_results(given: str) -> bool:
    if "://" in given:
        return False
    if (path := _absolute(given)).is_dir():
        return not (path / "store.json").exists() and not (path / "shards").exists() and any(_files(path))
    return path.is_file() or bool(PLACEHOLDER.search(given))


def _files(folder: Path) -> Iterator[Path]:
    """Below a folder, without those of stores and of runs' settings."""
    for child in sorted(folder.iterdir()):
        if child.name.startswith((".", "_", "~$")) or (child / "store.json").exists():
            continue
        if child.is_dir() and not is_dataset_folder(child):
            yield from _files(child)
        elif format_by_name(child) and not _NO_RESULTS.fullmatch(child.name):
            yield child


def _results(folder: Path) -> list[Path]:
    """A trainer writes one run in several forms. Only the first of these that the folder has is read."""
    files = list(_files(folder))
    for form in ("eval_info.json", "evaluations.npz", "monitor.csv", "progress.csv", ".tfevents."):
        if own := [file for file in files if file.name.endswith(form) or (form[0] == "." and form in file.name)]:
            return own
    return files


def _stem(name: str) -> str:
    return re.sub(r"(?i)\.(csv|tsv|jsonl?|ndjson|parquet|pq|arrow|feather|xls[xm]|npz)(\.(gz|bz2|zst))?$", "", name)


def _capture(names: Sequence[str]) -> str | None:
    """The pattern for names such as `seed_0` and `seed_1`, or `task=maze` and `task=race`, that say what they are."""
    keyed = {match and f"{match[1]}={{{match[1]}}}" for match in map(_KEYED.fullmatch, names)}
    if len(keyed) == 1 and None not in keyed:
        return keyed.pop()
    numbered = {match and (match[1], match[2]) for match in map(_NUMBERED.fullmatch, names)}
    if len(numbered) > 1 or (found := numbered.pop()) is None:
        return None
    word = next((own for own in (found[0], found[0].rpartition("_")[2]) if _has_role(own)), None)
    return word and f"{found[0]}{found[1]}{{{word}}}"


def _has_role(word: str) -> bool:
    return any(usual.fullmatch(word) for usual in (RUN, STEP, TASK, METHOD))


def _methods_in(folder: Path) -> list[Path]:
    """What a folder that is given alone holds is its methods, unless their names say otherwise."""
    children = sorted({folder / file.relative_to(folder).parts[0] for file in _results(folder)})
    stems = [_stem(child.name) for child in children]
    if len(children) == 1:
        return _methods_in(children[0]) if children[0].is_dir() and _capture(stems) is None else [folder]
    is_one = _capture(stems) or all(_PIECE.fullmatch(stem) or stem.isdecimal() for stem in stems)
    return [folder] if is_one else children


def _pattern(path: Path) -> str:
    """A folder's files, with a capture for each part of their paths that differs. Numbers are runs, and words tasks."""
    if not path.is_dir():
        return str(path)
    files = [file.relative_to(path).parts for file in _results(path)]
    unclear = InputError(
        f"the files in {path} are not laid out alike, as {'/'.join(files[0])} and {'/'.join(files[-1])} may show. "
        f"Give a pattern that says what each part is, such as '{path.name}/{{task}}/seed_{{seed}}.csv'."
    )
    if len({len(parts) for parts in files}) > 1:
        raise unclear
    levels = []
    for names in map(sorted, map(set, zip(*files, strict=True))):
        stems = [_stem(name) for name in names]
        endings = {name.removeprefix(stem) for name, stem in zip(names, stems, strict=True)}
        if all(map(_PIECE.fullmatch, stems)):
            levels.append(f"*{'.monitor' * ('.monitor' in names[0])}{endings.pop() or '.tfevents.*'}")
        elif len(names) == 1:
            levels.append(names[0])
        elif len(endings) > 1:
            raise unclear
        else:
            is_counted = len({re.sub(r"\d+", "0", stem) for stem in stems}) == 1
            levels.append((_capture(stems) or ("{run}" if is_counted else "{task}")) + endings.pop())
    captures = PLACEHOLDER.findall("/".join(levels))
    if len(set(captures)) < len(captures):
        raise unclear
    return str(path.joinpath(*levels))


def _names(paths: Sequence[Path]) -> tuple[str, ...]:
    """The files' names without their endings or, if those are alike, the parts of their paths that differ."""
    paths = [Path(PLACEHOLDER.split(str(path))[0].rstrip("_=-")) if "{" in str(path) else path for path in paths]
    words = [path.name if path.is_dir() else path.stem for path in paths]
    if len(set(words)) < len(paths):
        shared = set.intersection(*(set(path.parts) for path in paths))
        words = ["-".join(part for part in path.parts if part not in shared) or path.parent.name for path in paths]
    names = tuple(re.sub(r"^\W|[^\w.=+@-]", "_", word[-80:]) or "results" for word in words)
    if len(set(names)) < len(paths):
        raise InputError(f"these files cannot be told apart by their names: {', '.join(map(str, paths))}.")
    return names
