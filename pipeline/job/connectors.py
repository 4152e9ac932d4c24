"""An estimate's `connectors:`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from ...storage.errors import suggest
from ...storage.keys import content_key
from ...tasks.connectors.spec import NAMED, ConnectorSpec
from ...tasks.usercode.code import Code
from .base import Count, Reference, Section, listed
from .resolver import REFERENCE, Resolver


class ClipRewardsSection(Section):
    low: float = -1.0
    high: float = 1.0


class CutEpisodesSection(Section):
    max_steps: Count


class FilterEpisodesSection(Section):
    min_length: Count | None = None
    max_length: Count | None = None
    min_return: float | None = None
    max_return: float | None = None
    terminated: bool | None = None


class FlattenObservationsSection(Section):
    pass


class NormalizeObservationsSection(Section):
    mean: float | list[Any] | dict[str, Any] | None = None
    std: float | list[Any] | dict[str, Any] | None = None
    clip: Annotated[float, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.mean is None) != (self.std is None):
            raise ValueError("give both mean and std, or neither to use the dataset's.")
        return self


class PieceSection(Section):
    """One piece: a built-in one under its name, or the user's own."""

    clip_rewards: ClipRewardsSection | None = None
    cut_episodes: CutEpisodesSection | None = None
    filter_episodes: FilterEpisodesSection | None = None
    flatten_observations: FlattenObservationsSection | None = None
    normalize_observations: NormalizeObservationsSection | None = None
    factory: Reference = Field(None, description="`module:name` of a function or class that returns the piece.")
    kwargs: dict[str, Any] = Field({}, description="The factory's arguments.")
    object: SkipJsonSchema[Any] = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self.model_fields_set - {"kwargs"}) != 1 or (self.kwargs and self.factory is None):
            raise ValueError("each item of the list is one piece: a name with its options, or `factory` and `kwargs`.")
        if (built_in := self._built_in()) and self.normalize_observations is None:
            NAMED[built_in[0]][0](**built_in[1])  # It checks its own arguments.
        return self

    def _built_in(self) -> tuple[str, dict[str, Any]] | None:
        names = self.model_fields_set & NAMED.keys()
        return next(((name, getattr(self, name).model_dump(exclude_none=True)) for name in names), None)

    def resolve(self, resolver: Resolver, where: str) -> Code | tuple[str, dict[str, Any]]:
        if self.factory is not None:
            return resolver.code(self.factory, self.kwargs, where, is_unchecked=True)
        return self._built_in() or resolver.code(self.object, None, where, is_unchecked=True)


def _expand_piece(value: Any) -> Any:
    """The long form of a bare name, `module:name`, or a live piece."""
    if isinstance(value, Mapping):
        return {key: {} if key in NAMED and options is None else options for key, options in value.items()}
    if isinstance(value, str) and not REFERENCE.fullmatch(value):
        if value not in NAMED:
            raise ValueError(f"{value!r} is neither module:name nor a known piece. {suggest(value, NAMED)}")
        return {value: {}}
    return value if isinstance(value, PieceSection) else {"object": value}


_Piece = Annotated[PieceSection, BeforeValidator(_expand_piece, json_schema_input_type=PieceSection | str)]
ConnectorsField = Annotated[list[_Piece], BeforeValidator(listed, json_schema_input_type=list[_Piece] | _Piece)]


def resolve_connectors(sections: Sequence[PieceSection], resolver: Resolver, where: str) -> ConnectorSpec:
    """Key the pieces without importing the user's code."""
    pieces = tuple(section.resolve(resolver, f"{where}.{place}") for place, section in enumerate(sections))
    return ConnectorSpec(content_key([piece.key if isinstance(piece, Code) else piece for piece in pieces]), pieces)
