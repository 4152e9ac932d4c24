"""`grid:` and `tags:`."""

import itertools
import math
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from ...tasks.support.placeholders import as_text, fill, placeholders_in
from .base import Keyed, listed

MAX_GRID_POINTS = 1000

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
    used = placeholders_in(section)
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
