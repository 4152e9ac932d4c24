"""What Stable-Baselines3's VecFrameStack does to observations, and how to tell from a model's space that it did."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ....storage.batch import Array
from ....storage.errors import InputError


def parts_of(value: Any) -> dict[str | None, Any]:
    """The parts of a Dict space or observation by key, or else the whole under None."""
    return dict(value.items()) if isinstance(value, Mapping) else {None: value}


def _is_image(value: Any) -> bool:
    return len(value.shape) == 3 and value.dtype == np.uint8


def _stack_axis(stacked: Any, frame: tuple[int, ...], frames: int) -> int | None:
    """The axis along which frames of this shape make an observation of a model's space, if there is one.

    VecFrameStack joins them along the last axis, unless a single frame is an image with its channels first.
    The algorithm may then move the channels of the whole stack to the front.
    """
    is_channels_first = len(frame) == 3 and np.argmin(frame) == 0
    for axis in (0, -1) if is_channels_first else (-1,):
        shape = list(frame)
        shape[axis] *= frames
        if stacked.shape == tuple(shape) or (_is_image(stacked) and stacked.shape == (shape[-1], *shape[:-1])):
            return axis
    return None


def single_frame(stacked: Any, frames: int, given: Any = None) -> Any:
    """The space of one observation, from the space that a model was trained on.

    A stack of small images can be taken apart in several ways. The environment's space, `given`, says which.
    """
    if isinstance(stacked, spaces.Dict):
        known = parts_of(given)
        return spaces.Dict([(key, single_frame(part, frames, known.get(key))) for key, part in stacked.items()])
    shape = stacked.shape if isinstance(stacked, spaces.Box) else ()
    axes = [-1] if shape else []
    if shape and _is_image(stacked):
        if _count(stacked, given) == frames:
            return spaces.Box(stacked.low.min(), stacked.high.max(), given.shape, stacked.dtype.type)
        axes = np.argsort(shape, kind="stable").tolist()  # The channels are usually the fewest.
    if (axis := next((axis for axis in axes if shape[axis] % frames == 0), None)) is None:
        raise InputError(f"frame_stack is {frames}, but its observation space {stacked} is no stack of so many.")
    # VecFrameStack repeats each bound in place, although it lays the frames themselves end to end.
    low, high = (bound.take(range(0, bound.shape[axis], frames), axis) for bound in (stacked.low, stacked.high))
    return spaces.Box(low, high, dtype=stacked.dtype.type)


def stacked_frames(own: Any, given: Any) -> int:
    """How many observations from the space `given` have the shape of one from a model's `own`. Else 1."""
    mine, theirs = parts_of(own), parts_of(given)
    if mine.keys() != theirs.keys():
        return 1
    counts = {_count(mine[key], theirs[key]) for key in mine}
    return counts.pop() if len(counts) == 1 else 1


def _count(own: Any, given: Any) -> int:
    if not (isinstance(own, spaces.Box) and isinstance(given, spaces.Box) and own.shape and given.shape):
        return 1
    frames = own.low.size // max(given.low.size, 1)
    return 1 if _stack_axis(own, given.shape, frames) is None else frames


def shows_stacking(own: Any, frames: int) -> bool:
    """Whether a model's space bears VecFrameStack's mark, which a space that is merely larger does not."""
    return any(_shows_stacking(part, frames) for part in parts_of(own).values())


def _shows_stacking(space: Any, frames: int) -> bool:
    if _is_image(space):
        return not (frames == 3 and min(space.shape) == 3)  # Three grey frames look like one in color.
    bounds = np.stack([space.low, space.high]).reshape(2, -1, frames)
    return bool((bounds == bounds[..., :1]).all() and (bounds != bounds[:, :1]).any())


def with_bounds_end_to_end(own: Any, given: Any) -> Any:
    """A model's space with its bounds in the order of the data, if the environment has stacked the frames itself."""
    if not (isinstance(own, spaces.Box) and isinstance(given, spaces.Box) and own.shape == given.shape and own.shape):
        return own
    size = own.shape[-1]
    for frames in range(size // 2, 1, -1):
        if size % frames == 0 and not _is_image(own) and _shows_stacking(own, frames):
            one = single_frame(own, frames)
            low, high = np.tile(one.low, frames), np.tile(one.high, frames)
            if np.allclose(low, given.low) and np.allclose(high, given.high):
                return spaces.Box(low, high, dtype=own.dtype.type)
    return own


class FrameStack:
    """Joins each observation to those before it, oldest first. Before an episode's start they are zeros.

    The earlier frames are a policy's state: by key, [batch, frames - 1, size of a frame].
    """

    def __init__(self, stacked: Any, frames: int, given: Any = None) -> None:
        self.frames, self.frame_space = frames, single_frame(stacked, frames, given)
        self._stacked = parts_of(stacked)

    def initial_state(self, rows: int) -> dict[str, Array]:
        return {
            str(key): np.zeros((rows, self.frames - 1, math.prod(part.shape)), part.dtype)
            for key, part in parts_of(self.frame_space).items()
        }

    def __call__(self, obs: Any, earlier: Mapping[str, Array]) -> tuple[Any, dict[str, Array]]:
        """The stacked observations, and the next state."""
        stacked, following = {}, {}
        for key, frame in parts_of(obs).items():
            before = earlier[str(key)]
            recent = np.concatenate([before, frame.reshape(len(frame), 1, -1).astype(before.dtype)], axis=1)
            axis = 1 if _stack_axis(self._stacked[key], frame.shape[1:], self.frames) == 0 else -1
            stacked[key] = np.concatenate([recent[:, k].reshape(frame.shape) for k in range(self.frames)], axis)
            following[str(key)] = recent[:, 1:]
        return stacked.get(None, stacked), following
