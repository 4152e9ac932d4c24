"""`grid:` and `tags:`, and the `{name}` placeholders that a sweep fills in."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from ...tasks.support.strict_json import strict_json
from .base import Keyed, listed

MAX_GRID_POINTS = 1000

PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")


def as_text(value: Any) -> str:
    """A value as it stands in a tag, or within a longer string."""
    if isinstance(value, str | Path):
        return str(value)
    if isinstance(value, float):
        return str(float(value))
    return json.dumps(strict_json(value), default=lambda live: getattr(live, "__name__", type(live).__name__))


Tag = Annotated[str, BeforeValidator(as_text, json_schema_input_type=str | float | bool)]
Values = Annotated[list[Any], BeforeValidator(listed, json_schema_input_type=Any)]


class Gridded(Keyed):
    """A section that stands for one section at each point of its grid. Its own fields are those of the first point."""

    grid: dict[str, Values] = Field({}, description="Values for each `{name}`. Every combination is a dataset.")
    tags: dict[str, Tag] = Field({}, description="Labels that go with the results, such as a training step.")
    _template: dict[str, Any] | None = PrivateAttr(None)

    @property
    def template(self) -> dict[str, Any] | None:
        """The section as it was written, if it has a grid."""
        return self._template

    @model_validator(mode="wrap")
    @classmethod
    def _first_point(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        """Fill the grid in before the keys are checked, so that a placeholder can stand for a value of any type."""
        if not (isinstance(data, Mapping) and isinstance(data.get("grid"), Mapping) and data["grid"]):
            return handler(data)
        grid = {str(name): listed(values) for name, values in data["grid"].items()}
        _check_grid(grid, {key: value for key, value in data.items() if key not in ("grid", "tags")})
        first = {name: values[0] for name, values in grid.items()}
        section = handler({**fill(dict(data), first), "grid": grid})
        section._template = {**data, "grid": grid}
        return section

    def points(self) -> Iterator[dict[str, int]]:
        """Each combination, as the position of each name's value. With no grid there is one, which is empty."""
        for positions in itertools.product(*(range(len(values)) for values in self.grid.values())):
            yield dict(zip(self.grid, positions, strict=True))


def _check_grid(grid: Mapping[str, list[Any]], section: Mapping[str, Any]) -> None:
    if (size := math.prod(map(len, grid.values()))) > MAX_GRID_POINTS:
        raise ValueError(f"`grid` has {size:,} combinations, and the limit is {MAX_GRID_POINTS:,}.")
    used = {name for _, text in strings(section) for name in PLACEHOLDER.findall(text)}
    for name, values in grid.items():
        if not values:
            raise ValueError(f"`grid` lists no values for {name!r}.")
        if name not in used:
            alike = get_close_matches(name, used - grid.keys(), n=1)
            near = f" Did you mean {alike[0]!r}?" if alike else ""
            raise ValueError(
                f'nothing uses the grid\'s {name!r}. Write "{{{name}}}", with the quotes, where its values go.{near}'
            )
        plain = [repr(value) for value in values if isinstance(value, str | int | float | list | dict | None)]
        if len(set(plain)) < len(plain):
            raise ValueError(f"`grid` lists a value of {name!r} twice.")


def strings(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Every string and path within a value, each with the key that it stands under."""
    if isinstance(value, BaseModel):
        value = {key: getattr(value, key) for key in value.model_fields_set}
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from strings(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings(item, name)
    elif isinstance(value, str | Path):
        yield name, str(value)


def fill(value: Any, whole: Mapping[str, Any], texts: Mapping[str, str] | None = None) -> Any:
    """Replace placeholders in every string. Braces around any other name stay as they are.

    Args:
        whole: What a string becomes that is one placeholder and nothing else.
        texts: What a placeholder becomes within a longer string; by default, its value as text.
    """
    if texts is None:
        texts = {name: as_text(item) for name, item in whole.items()}
    if isinstance(value, BaseModel):
        return value.model_copy(update={key: fill(getattr(value, key), whole, texts) for key in value.model_fields_set})
    if type(value) is dict:
        return {key: fill(item, whole, texts) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(fill(item, whole, texts) for item in value)
    if not (isinstance(value, str | Path) and PLACEHOLDER.search(str(value))):
        return value
    if isinstance(value, str) and PLACEHOLDER.fullmatch(value) and value[1:-1] in whole:
        return whole[value[1:-1]]
    return type(value)(PLACEHOLDER.sub(lambda match: texts.get(match[1], match[0]), str(value)))
