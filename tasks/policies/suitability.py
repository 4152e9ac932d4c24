"""Whether a policy was made for the spaces that it is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...storage.errors import InputError
from ...storage.spaces import Space, bounds, children, is_continuous, is_text, map_leaves, shape_of, show
from ..batches.spaces import describe

_AS_GOOD_AS_INFINITE = 1e30  # Gym wrote the largest float32 where Gymnasium writes inf.


def declared_spaces(policy: Any) -> dict[str, Space]:
    """The spaces that a policy says it was made for, in `observation_space` and `action_space`."""
    given = {"obs": getattr(policy, "observation_space", None), "action": getattr(policy, "action_space", None)}
    return {name: describe(space) for name, space in given.items() if type(space).__module__.startswith("gymnasium")}


def check_spaces(label: str, own: Mapping[str, Space], given: Mapping[str, Space]) -> None:
    for name, word in (("obs", "observation"), ("action", "action")):
        if name in own and name in given and not _fits(own[name], given[name]):
            raise InputError(
                f"{label} was made for the {word} space {_show(own[name])}, but here it is {_show(given[name])}. "
                "An environment needs the `wrappers` for observations and actions that the policy was trained with, "
                "and its `action_transform`. A log that lacks some actions needs `action_space`."
            )


def check_numbering(label: str, space: Space) -> None:
    """For a policy that numbers its actions from 0, whatever the start of the space that it was trained on."""
    if np.any(space.get("start", 0)):
        raise InputError(
            f"{label} was trained on an action space with start={space['start']}, which Stable-Baselines3 ignores: it "
            "gave the environment actions numbered from 0. To score it as it was trained, give the environment the "
            "same action space with no start, and leave its `step` as it is. If a wrapper added the start to each "
            "action in training, list that wrapper too."
        )


def _fits(own: Space, given: Space) -> bool:
    """Types may differ, as may a bound that only one side states: a log states none."""
    if own["type"] != given["type"]:
        return False
    if (parts := children(own)) is not None:
        others = dict(children(given) or ())
        return others.keys() == dict(parts).keys() and all(_fits(part, others[key]) for key, part in parts)
    if is_text(own):
        return True
    shape = shape_of(given)
    # Stable-Baselines3 records an image's channels first, and moves them there itself.
    if own["dtype"] == given["dtype"] == "uint8" and len(shape) == 3 and shape_of(own) == (shape[2], *shape[:2]):
        return True
    if shape_of(own) != shape:
        return False
    mine, theirs = np.array(bounds(own)), np.array(bounds(given))
    stated = np.maximum(abs(mine), abs(theirs)) < _AS_GOOD_AS_INFINITE
    return np.allclose(mine[stated], theirs[stated], rtol=1e-4 if is_continuous(own) else 0, atol=1e-6)


def _show(space: Space) -> str:
    """As `show`, with bounds."""
    if (parts := children(space)) is not None:
        return f"{space['type']}({', '.join(f'{key}: {_show(part)}' for key, part in parts)})"
    if space["type"] != "Box" or (space["low"] is None and space["high"] is None):
        return show(space)
    flat = (np.unique(bound) if np.unique(bound).size == 1 else bound.ravel() for bound in bounds(space))
    low, high = (", ".join(f"{x:.4g}" for x in values[:8]) + (", ..." if len(values) > 8 else "") for values in flat)
    return f"{show(space)} from [{low}] to [{high}]"


def in_unit_range(space: Space) -> Space:
    """An action space as a policy sees it under `action_transform: rescale`."""
    return map_leaves(space, "", lambda _, leaf: {**leaf, "low": -1.0, "high": 1.0} if is_continuous(leaf) else leaf)
