"""A user's function as an estimator. It names the step arrays that it wants, and returns a term for each step."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ....storage.batch import Array, Floats
from ....storage.errors import InputError, RunError, suggest
from ...usercode.code import Code, user_traceback
from ..estimator import Estimator, Sums, term_sums
from ..inputs import Inputs
from ..spec import Plugin


def _ratio(inputs: Inputs) -> Floats:
    assert inputs.log_ratio is not None
    return np.asarray(np.exp(inputs.log_ratio))


# Each array that a function may name, with what it needs.
_ARRAYS: dict[str, tuple[str | None, Callable[[Inputs], Array]]] = {
    "reward": (None, lambda inputs: inputs.reward_with_tail),
    "discount": (None, lambda inputs: inputs.discount),
    "step": (None, lambda inputs: inputs.batch.time),
    "ratio": ("weights", _ratio),
    "weight": ("weights", lambda inputs: np.exp(inputs.log_weight)),
    "q": ("q", lambda inputs: inputs.model.q),
    "v": ("q", lambda inputs: inputs.model.v),
}


def arrays_named(code: Code) -> list[str]:
    """The arrays that the function takes. A parameter of another name must have a default."""
    if not callable(function := code.build()):
        raise InputError(f"{code.label} is a {type(function).__name__}, and an estimator must be a function.")
    names = []
    for name, parameter in inspect.signature(function).parameters.items():
        is_optional = parameter.default is not parameter.empty or parameter.kind == parameter.VAR_KEYWORD
        if name in _ARRAYS and parameter.kind != parameter.POSITIONAL_ONLY:
            names.append(name)
        elif not is_optional:
            raise InputError(f"{code.label} takes {name!r}, which is no keyword for an array. {suggest(name, _ARRAYS)}")
    if not names:
        raise InputError(f"{code.label} names no array. Give it parameters from: {', '.join(_ARRAYS)}.")
    return names


def plugin_estimator(plugin: Plugin) -> Estimator:
    needs = frozenset(filter(None, (_ARRAYS[name][0] for name in plugin.arrays)))
    return Estimator(plugin.name, needs, partial(_chunk, plugin.code, plugin.arrays))


def _chunk(code: Code, arrays: Sequence[str], inputs: Inputs) -> Sums:
    function = code.shared(_as_it_is)
    terms = inputs.episode_sums(_step_terms(function, code.label, arrays, inputs))
    # A term that depends on other episodes would make the estimate depend on how they are cut into shards.
    episodes = len(inputs.batch)
    if episodes > 1:
        some = inputs.within(episodes - min(episodes // 2, 16), episodes)
        again = some.episode_sums(_step_terms(function, code.label, arrays, some))
        finished = some.batch.finished
        if not np.allclose(again[finished], terms[-len(again) :][finished], rtol=1e-5, atol=1e-9, equal_nan=True):
            raise InputError(
                f"{code.label} gives an episode other terms when it is called with other episodes. It is called on "
                "a few episodes at a time, so it cannot use a mean or a sum over them, or anything random."
            )
    return Sums(terms=term_sums(terms, inputs))


def _as_it_is(function: Any) -> Any:
    return function


def _step_terms(function: Callable[..., Any], label: str, arrays: Sequence[str], inputs: Inputs) -> Floats:
    given = {name: _ARRAYS[name][1](inputs).copy() for name in arrays}  # The function may change its own.
    try:
        result = function(**given)
        terms = np.asarray(result)
    except (Exception, SystemExit) as error:
        raise RunError(f"{label} failed. The episodes are stored.\n{user_traceback(error)}") from error
    steps = inputs.batch.steps
    if terms.shape != (steps,) or terms.dtype.kind not in "biuf":
        found = f"an array of {terms.dtype} with shape {terms.shape}" if terms.ndim else f"{result!r:.80}"
        raise InputError(f"{label} must return one number for each of the {steps:,} steps, but it returned {found}.")
    return terms.astype(np.float64)
