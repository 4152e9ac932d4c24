"""Reads what RL Zoo recorded about a training run. Its YAML files carry Python tags, none of which is run."""

import json
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import nodes
from ruamel.yaml.constructor import SafeConstructor

from ...storage.errors import InputError
from .environments import ATARI_WRAPPER, WHOLE_GAMES
from .reading import read_yaml

MINIGRID_IDS = r"(^|:)(MiniGrid|BabyAI)-"

_STATISTICS = ("vecnormalize.pkl", "vec_normalize.pkl")  # The second is its name on a model hub.
_MOVED_MODULES = {"utils.wrappers": "rl_zoo3.wrappers", "gym_minigrid.wrappers": "minigrid.wrappers"}
# These record or check, and change nothing that a policy sees or scores.
_HARMLESS_VECTOR_WRAPPERS = ("VecMonitor", "VecCheckNan")


@dataclass(frozen=True)
class _PythonObject:
    """What stands in for an object that only running code could rebuild."""

    tag: str


class _Constructor(SafeConstructor):
    def construct_python(self, suffix: str, node: nodes.Node) -> Any:
        if suffix == "object/apply:collections.OrderedDict":
            return dict(*self.construct_sequence(node, deep=True))
        if suffix == "tuple":
            return tuple(self.construct_sequence(node, deep=True))
        if suffix.startswith("object/new:") and suffix.endswith(".EnvironmentName"):  # A kind of str.
            return self.construct_object(_argument_nodes(node)[0])
        return _PythonObject(suffix)


_Constructor.add_multi_constructor("tag:yaml.org,2002:python/", _Constructor.construct_python)


def _argument_nodes(node: nodes.Node) -> list[nodes.Node]:
    if isinstance(node, nodes.MappingNode):
        node = next(value for key, value in node.value if key.value == "args")
    return list(node.value)


@dataclass(frozen=True)
class ZooRun:
    """One training run.

    Attributes:
        folder: Holds the models.
        records: Holds args.yml, config.yml and the statistics.
        args, config: The command line's arguments and the hyperparameters.
    """

    folder: Path
    records: Path
    args: Mapping[str, Any]
    config: Mapping[str, Any]

    @staticmethod
    def find(folder: Path) -> "ZooRun | None":
        """None if `folder` is no run's."""
        # A model hub keeps the records beside the model. So a folder below that has a model is a run of its own.
        below = [file.parent for file in sorted(folder.glob("*/args.yml")) if not any(file.parent.glob("*.zip"))]
        found = [each for each in (folder, *below) if (each / "args.yml").is_file() and (each / "config.yml").is_file()]
        if not found:
            return None
        if len(found) > 1:
            raise InputError(
                f"{folder} holds several RL Zoo runs, such as {found[0].name} and {found[1].name}. Name one."
            )
        run = ZooRun(folder, found[0], _read(found[0] / "args.yml"), _read(found[0] / "config.yml"))
        if not isinstance(run.args.get("env"), str):
            raise InputError(f"{run.records / 'args.yml'} names no `env`, as RL Zoo's file does.")
        return run

    @property
    def env_id(self) -> str:
        return str(self.args["env"])

    @property
    def env_kwargs(self) -> dict[str, Any]:
        """The command line's replace the configuration's."""
        return dict(self._plain(self.args.get("env_kwargs") or self.config.get("env_kwargs") or {}, "env_kwargs"))

    @property
    def is_atari(self) -> bool:
        is_game = re.search(r"^ALE/|NoFrameskip-|Deterministic-", self.env_id) is not None
        return is_game or any(factory == ATARI_WRAPPER for factory, _ in self.wrappers)

    @property
    def packages(self) -> list[str]:
        """The modules that its command line had imported, in order."""
        return [str(name) for name in self.args.get("gym_packages") or ()]

    @property
    def is_minigrid(self) -> bool:
        """The Zoo looks for the word in the entry point. That would take an import, so the module stands in for it."""
        return re.search(MINIGRID_IDS, self.env_id) is not None or any("minigrid" in name for name in self.packages)

    @property
    def wrappers(self) -> list[tuple[str, dict[str, Any]]]:
        """Each one's `module:name` and arguments, innermost first. Atari's is set to score whole games."""
        listed = self._listed_wrappers("env_wrapper")
        return [(factory, kwargs | (WHOLE_GAMES if factory == ATARI_WRAPPER else {})) for factory, kwargs in listed]

    def policy_keys(self, path: Path, given: Mapping[str, Any]) -> dict[str, Any]:
        """The keys of a `policy` that acts as RL Zoo's `enjoy` has it act.

        Args:
            path: The run's folder as the job spells it.
            given: The keys that the job sets, which win. They include `path` if that names one of the models.
        """
        for factory, _ in self._listed_wrappers("vec_env_wrapper"):
            if factory.partition(":")[2] not in _HARMLESS_VECTOR_WRAPPERS:
                raise InputError(
                    f"{self.folder} was trained under {factory}, and Rollbook has no vector wrappers. Name the "
                    "model's file under `path`, and give `env` a wrapper that does the same to one environment."
                )
        model = self.folder / given["path"].name if "path" in given else self._final_model()
        keys = {"deterministic": not (self.is_atari or self.is_minigrid), **given}
        keys["path"] = path / model.name
        keys.setdefault("frame_stack", max(int(self.config.get("frame_stack") or 1), 1))
        if given.get("normalize", "auto") == "auto":
            keys["normalize"] = self._statistics(path, model)
        if not keys["deterministic"] and self.args.get("algo") in ("dqn", "qrdqn"):
            keys.setdefault("epsilon", _exploration_rate(model))
        return keys

    def _final_model(self) -> Path:
        name = self.env_id.replace("/", "-")
        for model in (f"{name}.zip", f"{self.records.name}.zip", f"{self.args.get('algo')}-{name}.zip"):
            if (self.folder / model).is_file():
                return self.folder / model
        others = sorted(self.folder.glob("*.zip"))
        advice = f"Name one of its other models, such as {others[0]}." if others else "Name the folder with the model."
        raise InputError(f"{self.folder} has no {name}.zip, which RL Zoo saves when training ends. {advice}")

    def _statistics(self, path: Path, model: Path) -> Path | str | bool:
        if not self.config.get("normalize"):
            return False
        if re.search(r"_\d+_steps$", model.stem):  # A checkpoint may have statistics of its own.
            return "auto"
        for name in _STATISTICS:
            if (self.records / name).is_file():
                return path / (self.records / name).relative_to(self.folder)
        raise InputError(
            f"{self.folder} was trained with VecNormalize, but {self.records / _STATISTICS[0]} is missing. "
            "Name its statistics under `normalize`."
        )

    def _listed_wrappers(self, key: str) -> list[tuple[str, dict[str, Any]]]:
        listed = self.config.get(key) or []
        wrappers = []
        for entry in listed if isinstance(listed, list) else [listed]:
            name, kwargs = next(iter(entry.items())) if isinstance(entry, Mapping) and entry else (entry, None)
            if isinstance(name, _PythonObject) and name.tag.startswith("name:"):  # A class, from a config in Python.
                name = name.tag.removeprefix("name:")
            module, _, function = str(self._plain(name, key)).rpartition(".")
            wrappers.append((f"{_MOVED_MODULES.get(module, module)}:{function}", dict(self._plain(kwargs or {}, key))))
        return wrappers

    def _plain(self, value: Any, key: str) -> Any:
        if isinstance(value, _PythonObject):
            raise InputError(
                f"the run in {self.folder} has a Python object in its {key} ({value.tag}), and Rollbook runs no code "
                "from such files. Write the environment under `env`, and name the model's file under `path`."
            )
        if isinstance(value, Mapping | list | tuple):
            for item in value.values() if isinstance(value, Mapping) else value:
                self._plain(item, key)
        return value


def nearby_run(folder: Path) -> str:
    """A sentence that names a run further down in a folder of logs, if there is one."""
    records = [file.parent for depth in (1, 2, 3) for file in sorted(folder.glob("*/" * depth + "args.yml"))]
    below = [each if any(each.glob("*.zip")) else each.parent for each in records]
    return f" One such run is {below[0]}." if below else ""


def _read(path: Path) -> Mapping[str, Any]:
    if not isinstance(content := read_yaml(path, _Constructor), Mapping):
        raise InputError(f"{path} holds no keys with values, as RL Zoo's file does.")
    return content


def _exploration_rate(model: Path) -> float:
    """How often a DQN's `predict` acts at random, unless it is told to be deterministic."""
    try:
        with zipfile.ZipFile(model) as archive:
            return float(json.loads(archive.read("data"))["exploration_rate"])
    except (OSError, zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        raise InputError(f"{model} cannot be read as a DQN model: {type(error).__name__}: {error}") from None
