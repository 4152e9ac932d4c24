"""An episode's stored pictures, as a few small images that a page can hold."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from ....storage.batch import Array, Batch, dimension, root_of
from ....storage.layout import Column, Layout
from ....storage.manifest import Part
from ....storage.shard import read_steps
from ...results.record import Record

MAX_FRAMES = 48
_FEWEST_FRAMES = 6
_SMALLEST_SIDE, _LONGEST_SIDE = 16, 256  # Pixels.
_MOST_CHANNELS = 12  # As in a stack of four colored frames.
_MARKUP_BYTES = 90  # Around each image.


class Film(Record):
    """`images` are data URLs, one for each of `steps`. The final observation's step is the episode's length."""

    column: str
    steps: list[int]
    images: list[str]

    def to_json(self) -> dict[str, Any]:
        return {"column": self.column, "steps": self.steps}


def picture_columns(layout: Layout) -> list[str]:
    """Observations first."""
    names = [name for name, column in layout.columns.items() if dimension(name) == "step" and _is_picture(column)]
    return sorted((name for name in names if "action" not in root_of(name)), key=lambda name: root_of(name) != "obs")


def _is_picture(column: Column) -> bool:
    """Two sides, perhaps with channels before or after them, perhaps in a stack."""
    shape = column.shape
    sides = [place for place, size in enumerate(shape) if size >= _SMALLEST_SIDE]
    is_flat = len(sides) == 2 and sides[1] == sides[0] + 1 and len(shape) <= 4
    is_real = not column.is_text and column.numpy_dtype.kind in "biuf"
    return is_real and is_flat and all(0 < size <= _MOST_CHANNELS or size >= _SMALLEST_SIDE for size in shape)


def film(part: Part, episode: Batch, column: str, room: int) -> Film | None:
    """As many evenly spaced frames as fit in `room` bytes, with the first and the last.

    `episode` is a batch of one, with the column's mask and its final observation if it has those.
    """
    if column not in part.entry.layout.columns:
        return None
    mask = episode.columns.get(f"has.{column}")
    stored = np.arange(episode.steps) if mask is None else np.flatnonzero(mask)
    steps: list[int] = stored[_spaced(len(stored), MAX_FRAMES - 1)].tolist()
    place = int(episode.index[0]) - part.first
    pictures = [_shrunk(each) for each in read_steps(part.store, part.entry, column, place, steps)]
    if (final := f"final_{column}") in episode and episode.present(final)[0]:
        steps, pictures = [*steps, episode.steps], [*pictures, _shrunk(episode[final][0])]
    if not pictures:
        return None
    images, side = _as_images(pictures), _LONGEST_SIDE
    middle = images[len(images) // 2]
    while side > 2 * _SMALLEST_SIDE and _FEWEST_FRAMES * _size(_encoded(middle, side)) > room:
        side = side * 2 // 3
    count = min(max(room // _size(_encoded(middle, side)), 2), len(images))
    while True:
        kept = _spaced(len(images), count)
        urls = [_encoded(images[place], side) for place in kept]
        if (size := sum(map(_size, urls))) <= room or count <= 2:
            return Film(column=column, steps=[steps[place] for place in kept], images=urls)
        count = max(min(count * room // size, count - 1), 2)


def _spaced(count: int, most: int) -> list[int]:
    return list(np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int)).tolist())


def _size(url: str) -> int:
    return len(url) + _MARKUP_BYTES


def _shrunk(values: Array) -> Array:
    """[height, width, 1 or 3] the newest picture of a stack, at no more than about twice the size that is shown."""
    if values.ndim == 4:
        values = values[-1]
    if values.ndim == 2:
        values = values[..., None]
    elif values.shape[0] < _SMALLEST_SIDE:
        values = np.moveaxis(values, 0, -1)
    if values.shape[2] == 4 and (values[..., 3] == 255).all():  # Opaque RGBA, and no stack of four.
        values = values[..., :3]
    stride = max(max(values.shape[:2]) // (2 * _LONGEST_SIDE), 1)
    return np.array(values[::stride, ::stride, -3:] if values.shape[2] % 3 == 0 else values[::stride, ::stride, -1:])


def _as_images(pictures: list[Array]) -> list[Image.Image]:
    """Bytes are shown as they are. Other values, and small codes, are stretched over the film's own range."""
    if pictures[0].dtype != np.uint8 or max(each.max() for each in pictures) < 16:
        finite = [each[np.isfinite(each)] for each in pictures]
        ends = [float(end) for each in finite if each.size for end in (each.min(), each.max())] or [0.0]
        low, scale = min(ends), 255 / (max(ends) - min(ends) or 1)
        pictures = [
            np.nan_to_num((each.astype(float) - low) * scale).clip(0, 255).astype(np.uint8) for each in pictures
        ]
    return [Image.fromarray(each if each.shape[2] == 3 else each[..., 0]) for each in pictures]


def _encoded(image: Image.Image, side: int) -> str:
    (small := image.copy()).thumbnail((side, side))
    small.save(file := io.BytesIO(), "WEBP", quality=75, method=1)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
