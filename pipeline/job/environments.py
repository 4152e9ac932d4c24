"""`env:`."""

import copy
import importlib.util
import os
import pkgutil
import shutil
import socket
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from ...storage.errors import InputError, suggest
from ...storage.extras import require
from ...storage.keys import content_key
from .base import Reference, Section
from .import_scan import find_imports
from .resolver import REFERENCE, Resolver

if TYPE_CHECKING:
    from ...tasks.environments.spec import EnvironmentSpec
    from ...tasks.usercode.code import Code

# The engines that Gymnasium's own environments leave the physics to.
_ENGINES = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "Box2D"}

ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers:AtariWrapper"
# By default that wrapper clips rewards, and ends an episode at each lost life.
WHOLE_GAMES = {"terminal_on_life_loss": False, "clip_reward": False}


class WrapperSection(Section):
    factory: Reference = Field(description="`module:name` of what is called with the environment.")
    kwargs: dict[str, Any] = {}


def _expand_wrapper(value: Any) -> Any:
    return value if isinstance(value, Mapping | WrapperSection) else {"factory": value}


WrapperField = Annotated[WrapperSection, BeforeValidator(_expand_wrapper, json_schema_input_type=WrapperSection | str)]


class EnvironmentSection(Section):
    id: str | None = Field(None, description="A Gymnasium id; `module:id` imports the module that registers it.")
    imports: list[str] = Field([], description="With a `module:id`: other modules to import first, in order.")
    factory: Reference = Field(None, description="`module:name` of a function or class that returns an environment.")
    object: SkipJsonSchema[Any] = None
    kwargs: dict[str, Any] = Field({}, description="The environment's arguments.")
    wrappers: list[WrapperField] = Field([], description="Applied in order, innermost first.")
    python: str | None = Field(None, description="Another Python, 3.8 or later, to run the simulator in.")
    preset: Literal["atari"] | None = Field(
        None, description="`atari`: the standard preprocessing, with whole games and unclipped scores."
    )

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.id, self.factory, self.object)) != 1:
            raise ValueError("an environment needs exactly one of `id` and `factory`.")
        if self.imports and ":" not in (self.id or ""):
            raise ValueError("`imports` go with an `id` that is written as module:id.")
        if self.python is not None and (self.preset or self.imports or not isinstance(self.id or self.factory, str)):
            raise ValueError(
                "`python` needs an `id` or a `factory` written as module:name, and no `preset` or `imports`."
            )
        return self

    @model_validator(mode="after")
    def _preset_fits(self) -> Self:
        if self.preset is None:
            return self
        if self.id is None:
            raise ValueError("`preset: atari` needs a game's `id`, such as ALE/Pong-v5.")
        if self.kwargs.get("obs_type", "rgb") != "rgb":
            raise ValueError("`preset: atari` makes its grey frames from colored ones. Remove `obs_type`.")
        if any(str(wrapper.factory).endswith(("AtariWrapper", "AtariPreprocessing")) for wrapper in self.wrappers):
            raise ValueError(
                "`preset: atari` preprocesses frames, and so does one of the `wrappers`. Keep one of them."
            )
        return self

    def _with_atari_preset(self, where: str) -> "EnvironmentSection":
        """What the preset stands for."""
        import gymnasium

        for package in ("ale_py", "cv2", "stable_baselines3"):
            if importlib.util.find_spec(package) is None:
                require(package, "atari", f"{where}.preset")
        game = str(self.id).removeprefix("ale_py:")
        if ":" not in game:
            require("ale_py", "atari", f"{where}.preset")  # It registers the games.
            if "AtariEnv" not in str(getattr(gymnasium.registry.get(game), "entry_point", "")):
                games = [name for name, spec in gymnasium.registry.items() if "AtariEnv" in str(spec.entry_point)]
                raise InputError(f"{where}: `preset: atari` needs a game, and {game} is none. {suggest(game, games)}")
        keys = {
            "id": game if ":" in game else f"ale_py:{game}",
            "kwargs": {"frameskip": 1, **self.kwargs},
            "imports": self.imports,
            "wrappers": [WrapperSection(factory=ATARI_WRAPPER, kwargs=WHOLE_GAMES), *self.wrappers],
        }
        return EnvironmentSection.model_validate(keys)

    def resolve(
        self, resolver: Resolver, where: str, *, max_steps: int | None, fresh: bool | None
    ) -> "EnvironmentSpec":
        from ...tasks.environments.adapters import adapters_in_use
        from ...tasks.environments.spec import EnvironmentSpec

        if self.preset == "atari":
            return self._with_atari_preset(where).resolve(resolver, where, max_steps=max_steps, fresh=fresh)
        packages = frozenset[str]() if self.python else self._packages(resolver, where)
        if self.python:
            code = self._in_other_python(self.python, resolver, where)
        elif self.id is not None:
            code = self._registered(self.id, resolver, where)
        elif self.object is not None:
            code = resolver.code(self.object, None, where)
        else:
            adapters = adapters_in_use(packages)
            classes = {key: name for adapter in adapters for key, name in adapter.references(self.kwargs).items()}
            for key, name in classes.items():
                if not REFERENCE.fullmatch(name):
                    raise InputError(f"{where}.kwargs.{key}: {name!r} is not a reference. Write module:name.")
            uses = [name.partition(":")[0] for name in classes.values()]
            code = resolver.code(self.factory, self.kwargs, where, simulator=True, uses=uses)
        wrappers = tuple(
            resolver.code(w.factory, w.kwargs, f"{where}.wrappers.{k}") for k, w in enumerate(self.wrappers)
        )
        is_registered = self.id is not None and not self.python
        return EnvironmentSpec(code, wrappers, max_steps, fresh, is_registered, packages, bool(self.python))

    def _in_other_python(self, python: str, resolver: Resolver, where: str) -> "Code":
        """Its key counts the job's own modules, and all that is installed for that Python, wherever that lies."""
        from ...tasks.environments.other_python import OtherPythonEnv, packages_in

        reference = str(self.id or self.factory)
        if self.id is None and not REFERENCE.fullmatch(reference):
            raise InputError(f"{where}: {reference!r} is not a reference. Write module:name, such as suite:make.")
        on_path = None if os.sep in python else shutil.which(python)
        python = on_path or str(resolver.existing(python, f"{where}.python"))
        try:
            packages = packages_in(python, resolver.run)
        except InputError as error:
            raise InputError(f"{where}.python: {error}") from None
        code = resolver.code("builtins:dict", self.kwargs, where)
        if code.is_live:
            raise InputError(f"{where}.kwargs: another Python can be given only numbers, text, lists and mappings.")
        modules = resolver.imports_of(reference.partition(":")[0]).modules.values() if ":" in reference else ()
        sources = {each.name: resolver.file(Path(each.path)) for each in modules if os.path.exists(each.path)}
        key = content_key(code.key, reference, packages, {name: file.digest for name, file in sources.items()})
        kwargs = {"python": python, "packages": packages, "run": resolver.run, "machine": socket.gethostname()}
        return replace(
            code,
            key=key,
            label=f"{where} ({reference})",
            target=f"{OtherPythonEnv.__module__}:{OtherPythonEnv.__name__}",
            kwargs=kwargs | {"factory": self.factory, "name": self.id, "kwargs": code.kwargs},
            files=(*code.files, *sources.values()),
            token=content_key(code.token, key, python),
        )

    def _packages(self, resolver: Resolver, where: str) -> frozenset[str]:
        """The installed packages that a named environment imports, found without importing them."""
        from ...tasks.environments.adapters import ADAPTERS

        reference = self.id or self.factory
        if not (isinstance(reference, str) and ":" in reference):
            return frozenset()
        module = reference.partition(":")[0]
        imports = find_imports(module, resolver.folder)
        top, extras = (
            module.partition(".")[0],
            {adapter.package: adapter.extra for adapter in ADAPTERS if adapter.extra},
        )
        if top in extras and top not in {*imports.packages, *imports.modules}:
            require(top, extras[top], f"{where} ({reference})")
        return frozenset(imports.packages)

    def _registered(self, name: str, resolver: Resolver, where: str) -> "Code":
        import gymnasium

        kwargs, label = {**self.kwargs, "id": name}, f"{where} ({name})"
        if ":" in name:
            uses = [*self.imports, name.partition(":")[0]]
            kwargs |= {"imports first": self.imports} if self.imports else {}  # No argument can have this name.
            return replace(resolver.code("gymnasium:make", kwargs, where, simulator=True, uses=uses), label=label)
        if (spec := gymnasium.registry.get(name)) is None:
            raise InputError(
                f"{where}: unknown environment {name!r}. {suggest(name, gymnasium.registry)} "
                f"If a package registers it, write package:{name}."
            )
        # The registration may be this process's own, so it counts in the key and goes to the workers.
        entry = spec.entry_point
        uses = [entry.partition(":")[0]] if isinstance(entry, str) else []
        uses += [engine for family, engine in _ENGINES.items() if str(entry).startswith(family)]
        registration = {"registration": [entry, spec.kwargs, spec.max_episode_steps, *spec.additional_wrappers]}
        code = resolver.code("gymnasium:make", kwargs | registration, where, simulator=True, uses=uses)
        arguments = {key: value for key, value in (code.kwargs or {}).items() if key not in registration}
        shipped = copy.copy(spec)
        if str(entry).startswith("__main__:"):  # A worker has a `__main__` of its own.
            shipped.entry_point = pkgutil.resolve_name(str(entry))
        return replace(code, label=label, kwargs=arguments | {"id": shipped})


def _expand(value: Any) -> Any:
    if isinstance(value, Mapping | EnvironmentSection):
        return value
    return {"id" if isinstance(value, str) else "factory" if callable(value) else "object": value}


EnvironmentField = Annotated[
    EnvironmentSection, BeforeValidator(_expand, json_schema_input_type=EnvironmentSection | str)
]
