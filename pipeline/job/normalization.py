"""`normalize: auto`: finds the VecNormalize statistics that were saved with a model."""

import re
from pathlib import Path

from ...storage.errors import InputError
from ...tasks.policies.files import statistics_in
from .resolver import Resolver

_KIND_OF_FILE = re.compile(r"vec|env|(vec)?norm\w*|stats|statistics")


def find_statistics(model: Path, resolver: Resolver, where: str) -> Path | None:
    """The file that is named after the model, or else the folder's only one that is named after none."""
    near = [file for file in statistics_in(model.parent, resolver.run) if _is_within_reach(file, model)]
    if not near:
        resolver.warn(
            f"{where}: no VecNormalize statistics lie beside {model.name}, so its observations are not normalized. "
            "If it was trained without them, say `normalize: false`."
        )
        return None
    words, numbers = _words(model), _numbers(model)
    named = [file for file in near if _words(file) == words]
    numbered = [file for file in near if numbers and _numbers(file) == numbers and not _has_own_model(file)]
    if len(own := named or numbered) == 1:
        return own[0]
    shared = [file for file in near if not _words(file)]
    is_checkpoint = "steps" in words and bool(numbers)
    others_have_their_own = is_checkpoint and any(map(_numbers, near))
    if own or len(shared) != 1 or others_have_their_own:
        files = ", ".join(str(file.relative_to(model.parent)) for file in near[:4]) + (", ..." if near[4:] else "")
        raise InputError(
            f"{where}: cannot tell which statistics belong to {model.name}. Its folder has {files}. "
            "Name the file under `normalize`, where a sweep's captures can stand too."
        )
    if is_checkpoint:
        resolver.warn(
            f"the checkpoints in {model.parent} have no statistics of their own, so all are given {shared[0].name}. "
            "An early one may score otherwise than it did in training."
        )
    elif any(other != model and not _has_own_statistics(other, near) for other in model.parent.glob("*.zip")):
        resolver.warn(
            f"several models in {model.parent} have no statistics of their own, so each is given {shared[0].name}. "
            "One that was trained with other statistics gets a false score. If they fit, name them under `normalize`."
        )
    return shared[0]


def _is_within_reach(file: Path, model: Path) -> bool:
    """A folder below the model's is RL Zoo's folder of records, unless it has models of its own."""
    return file.parent == model.parent or not any(file.parent.glob("*.zip"))


def _has_own_model(file: Path) -> bool:
    return any(_words(model) == _words(file) for model in file.parent.glob("*.zip"))


def _has_own_statistics(model: Path, files: list[Path]) -> bool:
    return any(_words(file) == _words(model) for file in files)


def _words(file: Path) -> list[str]:
    """What tells a file from its siblings: `rl_model_vecnormalize_500_steps` has rl, model, 500 and steps."""
    return [word for word in re.findall(r"[a-z]+|\d+", file.stem.lower()) if not _KIND_OF_FILE.fullmatch(word)]


def _numbers(file: Path) -> list[int]:
    return [int(word) for word in _words(file) if word.isdigit()]
