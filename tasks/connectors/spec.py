"""An estimate's connectors, as they travel to a task."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...storage.batch import Batch, dimension
from ...storage.errors import InputError, RollbookError, RunError
from ...storage.keys import content_key
from ..batches.episode_list import Episodes
from ..usercode.code import Code, user_traceback
from .chain import LearnerConnectorPipeline, Piece
from .observations import FlattenObservations, NormalizeObservations
from .returns import ClipRewards
from .selection import CutEpisodes, FilterEpisodes

# The pieces that a job can name, with the columns that each reads. The others only fill a batch,
# which would leave an estimate as it was.
NAMED: dict[str, tuple[Any, list[str]]] = {
    "clip_rewards": (ClipRewards, ["reward"]),
    "cut_episodes": (CutEpisodes, ["obs", "final_obs"]),
    "filter_episodes": (FilterEpisodes, ["reward"]),
    "flatten_observations": (FlattenObservations, ["obs", "final_obs"]),
    "normalize_observations": (NormalizeObservations, ["obs", "final_obs"]),
}


@dataclass(frozen=True)
class Connected:
    """A shard's episodes after the pieces, of which there may be none, and its steps before and after."""

    batch: Batch
    steps_in: int
    steps_out: int


@dataclass(frozen=True)
class ConnectorSpec:
    """Each piece is the user's code, or the name of a built-in one with its arguments. False if there are none."""

    key: str = ""
    pieces: tuple[Code | tuple[str, dict[str, Any]], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.pieces)

    def unfitted(self) -> int | None:
        """The place of the first piece that still needs the dataset's statistics."""
        names = [not isinstance(p, Code) and "mean" not in p[1] and p[0] for p in self.pieces]
        return names.index("normalize_observations") if "normalize_observations" in names else None

    def before(self, place: int) -> "ConnectorSpec":
        return ConnectorSpec(content_key(self.key, place), self.pieces[:place])

    def fitted(self, place: int, arguments: dict[str, Any]) -> "ConnectorSpec":
        """With more arguments, which must be JSON, for the built-in piece at `place`."""
        piece = self.pieces[place]
        assert not isinstance(piece, Code)
        pieces = (*self.pieces[:place], (piece[0], piece[1] | arguments), *self.pieces[place + 1 :])
        return replace(self, key=content_key(self.key, arguments), pieces=pieces)

    def columns(self, wanted: Iterable[str]) -> list[str] | None:
        """What to read so that `wanted` are there afterwards. None means all, for the user's own pieces."""
        named = [piece for piece in self.pieces if not isinstance(piece, Code)]
        if len(named) < len(self.pieces):
            return None
        return list(dict.fromkeys([*wanted, *(column for name, _ in named for column in NAMED[name][1])]))

    def apply(self, batch: Batch) -> Connected:
        """Run the pieces. What they leave in their batch under a step column's name replaces that column."""
        if not self.pieces or not len(batch):
            return Connected(batch, batch.steps, batch.steps)
        episodes, pipeline = Episodes(batch), LearnerConnectorPipeline(map(_build, self.pieces))
        try:
            filled = pipeline(episodes=episodes)
            result = episodes.data
        except RollbookError:
            raise
        except Exception as error:
            where = f"episodes {batch.index[0]} to {batch.index[-1]}"
            raise RunError(f"the connectors failed on {where}.\n{user_traceback(error)}") from error
        changed = {key: np.asarray(rows) for key, rows in filled.items() if key in result and dimension(key) == "step"}
        for key, rows in changed.items():
            if rows.shape != result[key].shape:
                raise InputError(
                    f"the connectors gave {key!r} the shape {rows.shape}, but an estimate needs {result[key].shape}. "
                    "To show a target several steps at once, give it `views`."
                )
        return Connected(result.with_columns(changed), batch.steps, result.steps)


def _build(piece: Code | tuple[str, dict[str, Any]]) -> Piece:
    built: Piece = piece.shared(_instance) if isinstance(piece, Code) else NAMED[piece[0]][0](**piece[1])
    return built


def _instance(piece: Any) -> Any:
    return piece() if isinstance(piece, type) else piece
