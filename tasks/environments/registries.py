"""Environments named by an id of Gymnasium's or PettingZoo's."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium

from ...storage.errors import InputError, suggest
from ..usercode.code import Code


def make_by_id(code: Code, overrides: Mapping[str, Any]) -> Any:
    """Build `code`, a call of `gymnasium.make`. A `module:id` is first looked for among PettingZoo's."""
    if not isinstance(reference := (code.kwargs or {})["id"], str):
        return code.build(disable_env_checker=True, **overrides)
    module, _, name = reference.partition(":")
    kwargs = dict(code.kwargs or {})
    for each in (*kwargs.pop("imports first", ()), module):
        replace(code, target=f"{each}:__name__", kwargs=None).build()  # Importing it registers its environments.
    code = replace(code, kwargs=kwargs)
    parallel, turns = (getattr(sys.modules.get("pettingzoo"), f"{api}_registry", {}) for api in ("parallel", "aec"))
    if name in parallel or name in turns:
        api = "parallel" if name in parallel else "aec"
        return replace(code, target="pettingzoo:make").build(api, id=name, **overrides)
    try:
        return code.build(disable_env_checker=True, **overrides)
    except InputError as error:
        if not isinstance(error.__cause__, gymnasium.error.UnregisteredEnv):
            raise
    known = {**gymnasium.registry, **parallel, **turns}
    its_own = [key for key, spec in known.items() if _maker(spec.entry_point).startswith(module.partition(".")[0])]
    raise InputError(f"{code.label}: {module} registers no environment {name!r}. {suggest(name, its_own or known)}")


def _maker(entry_point: Any) -> str:
    return str(getattr(entry_point, "__module__", entry_point))
