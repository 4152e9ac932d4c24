"""What a comparison, a report and a replay return."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..data.result import Answer

if TYPE_CHECKING:
    import pandas
    from rich.console import RenderableType


class Comparison(Answer):
    """How each of some datasets stands to the ones before it."""

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each pair and metric."""
        from ..data.frames import comparison_frame

        return comparison_frame(self._data["comparisons"])

    def _shown(self) -> "RenderableType":
        from .terminal import show_comparison

        return show_comparison(self._data)

    def _sections(self) -> Iterator[tuple[str, "pandas.DataFrame | None"]]:
        yield from ((pair["sentence"], None) for pair in self._data["comparisons"])
        yield "B minus A", self.to_pandas()


class Report(Answer):
    """All that a report's page shows."""

    def _shown(self) -> "RenderableType":
        from .terminal import show_report

        return show_report(self._data)


class Replay(Answer):
    """Whether stored episodes repeat: "matches", and each one's "first_difference" under "episodes"."""

    def _shown(self) -> "RenderableType":
        from .terminal import show_replay

        return show_replay(self._data)
