"""A pipeline of pieces that turns episodes into a batch."""

import inspect
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from ...storage.batch import Batch
from ...storage.errors import InputError, suggest
from ..batches.episode_list import Episodes
from ..batches.nested import map_arrays

Piece: TypeAlias = Callable[..., Any]

STEPS_IN = "learner_connector_sum_episodes_length_in"
STEPS_OUT = "learner_connector_sum_episodes_length_out"
SECONDS = "learner_connector_seconds"


class LearnerConnectorPipeline:
    """Ordered pieces, each a function or other callable, such as those in `rollbook.connectors`.

    A piece is given those of the call's keywords that it names, or all if it takes `**kwargs`. It
    returns the batch, or None to leave it. It changes `episodes` in place, or returns a
    `rollbook.Batch` to take their place. A pipeline is itself a piece.
    """

    def __init__(self, connectors: Iterable[Piece] = ()) -> None:
        self.connectors = [_checked(piece) for piece in connectors]

    def __call__(
        self,
        *,
        episodes: Any,
        rl_module: Any = None,
        batch: Any = None,
        shared_data: dict[str, Any] | None = None,
        explore: bool = False,
        metrics: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Run the pieces, and return the batch.

        Args:
            episodes: A dataset, a Batch or a list of episodes, none of which is changed. To see what
                the pieces made of them, pass a `rollbook.connectors.Episodes`.
            metrics: Anything with `log_value(key, value)`. It is told the steps going in and coming
                out, and each piece's seconds.
        """
        episodes = episodes if isinstance(episodes, Episodes) else Episodes(episodes)
        batch, shared_data = {} if batch is None else batch, {} if shared_data is None else shared_data
        given = {"episodes": episodes, "rl_module": rl_module, "shared_data": shared_data, "explore": explore}
        given |= {"metrics": metrics, **kwargs}
        log = (lambda key, value: None) if metrics is None else metrics.log_value
        log(STEPS_IN, episodes.steps)
        for name, piece in self._leaves(""):
            began = time.perf_counter()
            batch = _run(name, piece, batch, given)
            log(f"{SECONDS}/{name}", time.perf_counter() - began)
        log(STEPS_OUT, episodes.steps)
        return batch

    def _leaves(self, prefix: str) -> Iterator[tuple[str, Piece]]:
        """Pieces under distinct names. Nested pipelines are opened, so that steps are logged once."""
        names = [name_of(piece) for piece in self]
        for place, (name, piece) in enumerate(zip(names, self, strict=True)):
            path = f"{prefix}{name}" + (f"_{before + 1}" if (before := names[:place].count(name)) else "")
            if type(piece) is LearnerConnectorPipeline:
                yield from piece._leaves(f"{path}/")
            else:
                yield path, piece

    def append(self, connector: Piece) -> None:
        self.connectors.append(_checked(connector))

    def prepend(self, connector: Piece) -> None:
        self.connectors.insert(0, _checked(connector))

    def insert_before(self, name_or_class: Any, connector: Piece) -> None:
        """Put `connector` before the first piece of this name or class."""
        self.connectors.insert(self._find(name_or_class), _checked(connector))

    def insert_after(self, name_or_class: Any, connector: Piece) -> None:
        """Put `connector` after the first piece of this name or class."""
        self.connectors.insert(self._find(name_or_class) + 1, _checked(connector))

    def remove(self, name_or_class: Any) -> None:
        """Take out the first piece of this name or class."""
        del self.connectors[self._find(name_or_class)]

    def _find(self, wanted: Any) -> int:
        for place, piece in enumerate(self):
            if wanted in (piece, name_of(piece)) or (inspect.isclass(wanted) and isinstance(piece, wanted)):
                return place
        name = wanted if isinstance(wanted, str) else name_of(wanted)
        raise InputError(f"the pipeline has no piece {name!r}. {suggest(name, map(name_of, self))}")

    def __iter__(self) -> Iterator[Piece]:
        return iter(self.connectors)

    def __len__(self) -> int:
        return len(self.connectors)

    def __getitem__(self, place_or_name: Any) -> Piece:
        return self.connectors[place_or_name if isinstance(place_or_name, int) else self._find(place_or_name)]

    def __repr__(self) -> str:
        return f"{type(self).__name__}([{', '.join(map(name_of, self))}])"


def name_of(piece: Any) -> str:
    """A function's name, or an object's class's."""
    return str(getattr(piece, "__name__", type(piece).__name__))


def _checked(piece: Piece) -> Piece:
    if inspect.isclass(piece):
        raise InputError(f"{piece.__name__} is a class. A piece is an instance of it: {piece.__name__}().")
    if not callable(piece):
        raise InputError(f"a piece must be callable, and this one is a {type(piece).__name__}.")
    return piece


def _run(name: str, piece: Piece, batch: Any, given: Mapping[str, Any]) -> Any:
    episodes, keywords = given["episodes"], {**given, "batch": batch}
    parameters = inspect.signature(piece).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        keywords = {key: value for key, value in keywords.items() if key in parameters}
    steps = episodes.steps
    result = piece(**keywords)
    if isinstance(result, Batch):
        episodes.data, result = result, None
    elif isinstance(result, list | Episodes):
        episodes[:], result = list(result), None
    batch = batch if result is None else result
    if episodes.steps != steps and isinstance(batch, Mapping):
        stale = [key for key, rows in batch.items() if _has_rows(rows, steps)]
        if stale:
            raise InputError(
                f"{name} changed the episodes from {steps:,} steps to {episodes.steps:,}, so the batch's "
                f"{stale[0]!r} no longer matches them. Put it before the pieces that fill the batch."
            )
    return batch


def _has_rows(value: Any, count: int) -> bool:
    """Whether it is, or holds, an array or a tensor of that many rows."""
    sizes: list[Any] = []
    map_arrays(lambda leaf: sizes.extend(getattr(leaf, "shape", ())[:1]), value)
    return count in sizes
