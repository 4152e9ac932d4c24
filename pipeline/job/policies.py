"""`policy:` and `target:`."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema, WithJsonSchema

from ...storage.errors import InputError, suggest
from ...storage.keys import content_key
from ...tasks.policies import files
from ...tasks.policies.loaders.table import CLASSIFIER, LOADERS, PolicyLoader, loader_for
from ...tasks.policies.meanings import OutputNames
from ...tasks.policies.policy import PolicySpec
from ...tasks.usercode.code import Code
from .base import Count, Section, Share, Strings
from .normalization import find_statistics
from .resolver import REFERENCE, Resolver
from .zoo_runs import ZooRun

PADDED_ROWS = 32

_FILE_KINDS = " or ".join(f"{loader.kind} ({loader.suffix or 'a folder'})" for loader in LOADERS)
PolicyFactory = Annotated[Any, WithJsonSchema({"type": "string", "pattern": r"^([^:]+:[^:]+|random)$"})]


class PolicySection(Section):
    factory: PolicyFactory = Field(
        None, description="`module:name` of a function or class that returns the policy, or `random`."
    )
    kwargs: dict[str, Any] = Field({}, description="The factory's arguments.")
    object: SkipJsonSchema[Any] = None
    path: Path | None = Field(None, description=f"A policy file: {_FILE_KINDS}.")
    normalize: Literal[False, "auto"] | Path | None = Field(
        None, description="The VecNormalize file that it was trained with; auto to find it, or false if there was none."
    )
    frame_stack: Count | None = Field(None, description="How many observations its VecFrameStack joined.")
    outputs: Strings = Field(
        [], description="What a bare network returns, in order: logits, probs, q_values, actions, mean, (log_)std."
    )
    epsilon: Share = Field(0.0, description="The chance of a uniform action in place of the policy's.")
    deterministic: bool = Field(False, description="Take the most likely action.")
    action_mask: str | None = Field(None, description="Where the allowed actions are: info.<key> or obs.<key>.")
    device: str | None = Field(None, description="Where a policy file or a torch module runs, such as cuda.")
    chunk: Count | None = Field(None, description="It returns several steps' actions, of which this many are taken.")
    pad_batch: bool = Field(False, description="Give every call the same number of rows, for a compiled policy.")

    @model_validator(mode="before")
    @classmethod
    def _misplaced(cls, data: Any) -> Any:
        for key, home in (("action_transform", "beside `policy`"), ("wrappers", "under `env`")):
            if isinstance(data, Mapping) and key in data:
                raise ValueError(f"`{key}` belongs {home}.")
        return data

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(given is not None for given in (self.factory, self.object, self.path)) != 1:
            raise ValueError("a policy needs either `factory` or `path`, or is the word random.")
        if self.kwargs and self.factory in (None, "random"):
            raise ValueError("`kwargs` are a factory's arguments, and there is no factory here.")
        if self.chunk and self.factory == "random":
            raise ValueError("`chunk` describes what a policy returns, and the random policy returns nothing.")
        if self.frame_stack and self.path is None:
            raise ValueError(
                "`frame_stack` describes a Stable-Baselines3 file's `path`. A factory's policy has `views`."
            )
        if self.path is None and self.normalize:
            raise ValueError("`normalize` describes a policy file's `path`.")
        if self.action_mask is not None and not re.fullmatch(r"(info|obs)\..+", self.action_mask):
            raise ValueError(f"action_mask is {self.action_mask!r}, but must be info.<key> or obs.<key>.")
        return self

    @model_validator(mode="after")
    def _outputs_fit(self) -> Self:
        if not self.outputs:
            return self
        if self.factory == "random":
            raise ValueError("`outputs` describes a network, and the random policy has none.")
        if self.path is None:
            OutputNames(self.outputs).require_meaning()
        return self

    def resolve(self, resolver: Resolver, where: str, *, rows: int | None = None) -> PolicySpec:
        """`rows` is the batch's size under `pad_batch`, if it is not the default."""
        if self.path is not None and (run := ZooRun.find(resolver.path(self.path))):
            return self.from_run(run, names_model=False).resolve(resolver, where, rows=rows)
        code, device, outputs = None, self.device, tuple(self.outputs)
        if self.path is not None:
            code, device, outputs = self._file(self.path, resolver, where), None, ()
        elif self.object is not None:
            code = resolver.code(self.object, None, where)
        elif self.factory != "random":
            code = resolver.code(self.factory, self.kwargs, where)
        batch_size = (rows or PADDED_ROWS) if self.pad_batch else None
        return PolicySpec(
            code, self.epsilon, self.deterministic, self.action_mask, device, outputs, self.chunk, batch_size
        )

    def from_run(self, run: ZooRun, *, names_model: bool) -> "PolicySection":
        """With all that an RL Zoo run recorded. `path` is the run's folder, or with `names_model` a file in it."""
        assert self.path is not None
        given = {key: getattr(self, key) for key in self.model_fields_set if names_model or key != "path"}
        return self.model_copy(update=run.policy_keys(self.path.parent if names_model else self.path, given))

    def _statistics(self, model: Path, resolver: Resolver, where: str) -> Path | None:
        if self.normalize == "auto":
            return find_statistics(model, resolver, where)
        return _existing_file(Path(self.normalize), resolver, where) if self.normalize else None

    def _file(self, given: Path, resolver: Resolver, where: str) -> Code:
        path = resolver.existing(given, f"{where}.path")
        if (inner := path / "pretrained_model").is_dir():  # LeRobot's checkpoints hold their optimizer's state too.
            path = inner
        loader = self._loader(path, where)
        if (
            loader.takes_normalize
            and self.normalize is None
            and (near := files.statistics_in(path.parent, resolver.run))
        ):
            resolver.warn(
                f"{where}: {near[0].relative_to(path.parent)} lies beside the model, but is not used. If the model "
                "was trained with VecNormalize, name that file under `normalize:`; if not, say `normalize: false`."
            )
        options = {
            "normalize": self._statistics(path, resolver, f"{where}.normalize"),
            "frame_stack": self.frame_stack,
            "outputs": self.outputs,
            "device": self.device != "cpu" and self.device,
            "parts": files.external_parts(path),
            "predicts": loader is CLASSIFIER and self.deterministic and not self.action_mask,
        }
        code = resolver.code(files.LOADER, {"path": path} | {k: v for k, v in options.items() if v}, where)
        key = content_key(code.key, loader.revision) if loader.revision else code.key
        return replace(code, key=key, label=f"{where} ({path.name})")

    def _loader(self, path: Path, where: str) -> PolicyLoader:
        if (loader := loader_for(path)) is None:
            raise InputError(
                f"{where}: {path} is not {_FILE_KINDS}. For other files, such as a state dict, write a factory that "
                "loads them, and name the file in its `kwargs`."
            )
        if self.outputs and not loader.takes_outputs:
            networks = " or ".join(other.suffix for other in LOADERS if other.takes_outputs)
            raise InputError(
                f"{where}: `outputs` describes a factory or an {networks} file, and {loader.kind} needs none."
            )
        if self.normalize and not loader.takes_normalize:
            raise InputError(f"{where}: `normalize` names VecNormalize statistics, and {loader.kind} takes none.")
        if self.frame_stack and loader.suffix != ".zip":
            raise InputError(f"{where}: `frame_stack` describes a Stable-Baselines3 model, and this is {loader.kind}.")
        return loader


def _existing_file(given: Path, resolver: Resolver, where: str) -> Path:
    if not (path := resolver.existing(given, where)).is_file():
        raise InputError(f"{where}: {path} is a folder, where a file is needed.")
    return path


def _is_like_path(text: str) -> bool:
    suffix = Path(text).suffix
    return ":" not in suffix and bool(suffix or "/" in text)


def expand_policy(value: Any) -> Any:
    """The long form of `random`, `module:name`, a file's name, a class, or a live policy."""
    if isinstance(value, Mapping | PolicySection):
        return value
    if inspect.isclass(value) or (isinstance(value, str) and (value == "random" or REFERENCE.fullmatch(value))):
        return {"factory": value}
    if isinstance(value, Path) or (isinstance(value, str) and _is_like_path(value)):
        return {"path": value}
    if isinstance(value, str):
        raise ValueError(f"{value!r} is not module:name, a policy file or a known policy. {suggest(value, ['random'])}")
    return {"object": value}


PolicyField = Annotated[PolicySection, BeforeValidator(expand_policy, json_schema_input_type=PolicySection | str)]
