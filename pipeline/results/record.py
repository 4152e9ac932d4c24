"""What all results have in common."""

from typing import Any, Self, TypeAlias

from pydantic import BaseModel, ConfigDict

# An interval's ends, or None where there is none.
Ends: TypeAlias = tuple[float, float] | None


class Record(BaseModel):
    """A frozen part of a result. Its fields are its keys in the JSON, unless it says otherwise."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def to_json(self) -> dict[str, Any]:
        """For `strict_json`, which goes on with the values. A field that was never given is left out."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
